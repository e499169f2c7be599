"""How measurements are weighed."""

from __future__ import annotations

from dataclasses import dataclass

from crossview_ros.settings.fields import setting


@dataclass(frozen=True)
class FusionSettings:
    gnss_sigma_m: float = setting(5.0, "Assumed for a fix without a usable covariance.", limits=(0.01, 100.0))
