"""Where the map's origin is, and how measurements are weighed."""

from __future__ import annotations

from dataclasses import dataclass

from crossview_ros.errors import CrossviewError
from crossview_ros.settings.fields import setting


@dataclass(frozen=True)
class FusionSettings:
    datum: tuple[float, ...] = setting(
        (), "Latitude and longitude of the map's origin. Empty takes the first fix.", limits=(-180.0, 180.0)
    )
    gnss_sigma_m: float = setting(5.0, "Assumed for a fix without a usable covariance.", limits=(0.01, 100.0))
    imagery_sigma_m: float = setting(
        0.2, "How far the imagery itself may lie from where it claims to be.", limits=(0.01, 5.0)
    )
    lock_log_odds: float = setting(
        6.6, "What a place must reach to become the lock. `crossview fit-lock` fits it.", limits=(0.1, 1000.0)
    )
    lock_inconsistency_weight: float = setting(
        0.5, "How much views that favour different places count against a lock. Fitted likewise.", limits=(0.0, 10.0)
    )

    def __post_init__(self) -> None:
        if self.datum and (len(self.datum) != 2 or abs(self.datum[0]) > 90):
            raise CrossviewError(f"fusion.datum is {self.datum}: give 'latitude, longitude' in degrees, as 47.5, 19.1")
