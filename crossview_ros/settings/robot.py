"""The robot's frames, mounts and clocks."""

from __future__ import annotations

from dataclasses import dataclass

from crossview_ros.errors import CrossviewError
from crossview_ros.settings.fields import setting

MOUNT_FIELDS = ("x_m", "y_m", "height_m", "roll_deg", "pitch_deg", "yaw_deg")


@dataclass(frozen=True)
class RobotSettings:
    base_frame: str = setting("base_link", "The frame whose pose is estimated.")
    camera_mount: tuple[float, ...] = setting(
        (),
        "In place of TF: x and y in the base frame and height above the ground in metres, then roll, pitch (positive "
        "down) and yaw in degrees. Six numbers for each camera.",
        limits=(-360.0, 360.0),
    )
    camera_height_m: float = setting(
        0.0,
        "The first camera's height above the ground, for a base frame that is not on it. 0 takes it from TF.",
        limits=(0.0, 20.0),
    )
    calibration: tuple[str, ...] = setting((), "In place of camera_info: a ROS calibration file for each camera.")
    rectified: str = setting(
        "auto",
        "Whether the images are raw or rectified. auto takes topics with 'rect' in their name as rectified.",
        choices=("auto", "raw", "rectified"),
    )
    camera_time_offset_s: float = setting(0.0, "Added to every image's stamp.", limits=(-1e10, 1e10))
    antenna_xy_m: tuple[float, ...] = setting(
        (), "In place of TF: the GNSS antenna's x and y in the base frame.", limits=(-30.0, 30.0)
    )

    def __post_init__(self) -> None:
        if not self.base_frame.strip("/"):
            raise CrossviewError("robot.base_frame is empty; name the robot's frame, such as base_link")
        if len(self.camera_mount) % len(MOUNT_FIELDS):
            raise CrossviewError(
                f"robot.camera_mount has {len(self.camera_mount)} numbers; give {', '.join(MOUNT_FIELDS)} "
                "for each camera"
            )
        if len(self.antenna_xy_m) not in (0, 2):
            raise CrossviewError(f"robot.antenna_xy_m has {len(self.antenna_xy_m)} numbers; give x and y")
