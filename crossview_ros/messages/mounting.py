"""Where the sensors sit on the robot, from TF or from the settings."""

from __future__ import annotations

import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.transforms import TransformTree, frame_name
from crossview_ros.settings.robot import MOUNT_FIELDS, RobotSettings

FOOTPRINT = "base_footprint"
MAX_ARM_M = 30.0  # what is further off is not on the robot
HEIGHTS_M = (0.05, 20.0)
OVERRIDE = f"set robot.camera_mount to [{', '.join(MOUNT_FIELDS)}]"


class Mounting:
    def __init__(self, settings: RobotSettings) -> None:
        self.tree = TransformTree()
        self.base = frame_name(settings.base_frame)
        self._camera_height_m = settings.camera_height_m
        self._given = [
            mount(*row[:3], *np.radians(row[3:])) for row in np.reshape(settings.camera_mount, (-1, len(MOUNT_FIELDS)))
        ]
        self._first_camera: np.ndarray | None = None

    def sensor(self, frame: str) -> np.ndarray | None:
        """`base_T_frame`, if TF has the frame on the robot."""
        base_T_frame = self.tree.mount(self.base, frame)
        return None if base_T_frame is None or np.abs(base_T_frame[:3, 3]).max() > MAX_ARM_M else base_T_frame

    def camera(self, index: int, frame: str) -> np.ndarray:
        """`base_T_optical` with z above the ground. A mount is never guessed."""
        base_T_optical = self._given[index].copy() if self._given else self._optical(frame_name(frame))
        if index == 0:
            self._first_camera = base_T_optical.copy()
        base_T_optical[2, 3] += self._base_height_m()
        if not HEIGHTS_M[0] <= base_T_optical[2, 3] <= HEIGHTS_M[1]:
            raise CrossviewError(
                f"the mount puts the camera {base_T_optical[2, 3]:.2f} m above the ground, not {HEIGHTS_M[0]:g} to "
                f"{HEIGHTS_M[1]:g} m; correct it, or set robot.camera_height_m if {self.base} is not on the ground"
            )
        return base_T_optical

    def _base_height_m(self) -> float:
        if self._camera_height_m:
            if self._first_camera is None:
                raise CrossviewError("waiting for the first camera, whose height robot.camera_height_m gives")
            return self._camera_height_m - self._first_camera[2, 3]
        prefix, slash, _ = self.base.rpartition("/")
        footprint = None if self._given else self.sensor(f"{prefix}{slash}{FOOTPRINT}")
        return 0.0 if footprint is None else -footprint[2, 3]

    def _optical(self, frame: str) -> np.ndarray:
        base_T_optical = self.sensor(frame)
        if base_T_optical is None:
            frames = self.tree.frames
            if frames and self.base not in frames:
                top, _ = self.tree.top(frame)
                likely = f", such as {top}" if top != frame else f" among {', '.join(frames[:12])}"
                raise CrossviewError(
                    f"no transform {self.base} → {frame!r}, as TF has no {self.base}; set robot.base_frame to the "
                    f"robot's frame{likely}, or {OVERRIDE}"
                )
            raise CrossviewError(f"no transform {self.base} → {frame!r}; publish it on /tf_static, or {OVERRIDE}")
        # Taken as optical, a body frame looks at the sky, or lies on its side and looks up, or, hung upside down,
        # looks straight at the ground.
        y_up, z_up = base_T_optical[2, 1:3]
        if z_up > 0.7 or (z_up > 0.25 and abs(y_up) < 0.35) or (z_up < -0.95 and "optical" not in frame):
            raise CrossviewError(
                f"{self.base} → {frame} is a body frame (x forward) where an optical one (z forward, y down) belongs; "
                f"stamp the images with the optical frame, or {OVERRIDE}"
            )
        return base_T_optical
