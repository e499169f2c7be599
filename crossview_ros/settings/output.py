"""What the node publishes."""

from __future__ import annotations

from dataclasses import dataclass

from crossview_ros.errors import CrossviewError
from crossview_ros.settings.fields import setting


@dataclass(frozen=True)
class OutputSettings:
    publish_tf: bool = setting(True, "Broadcast map→odom. Turn it off beside robot_localization.")
    map_frame: str = setting("map", "The east/north frame whose origin is the datum.")
    odom_frame: str = setting("odom", "The frame between map and the robot, where no odometry names its own.")
    transform_tolerance_s: float = setting(
        0.2, "How far map→odom is post-dated, so that a look-up at the present time succeeds.", limits=(0.0, 10.0)
    )

    def __post_init__(self) -> None:
        frames = {self.map_frame, self.odom_frame}
        if len(frames) < 2 or not all(frames) or any(frame.startswith("/") for frame in frames):
            raise CrossviewError("output.map_frame and output.odom_frame must be two names without a leading slash")
