"""CameraInfo to the camera of the image that really arrives."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.calibration import camera_from_info
from crossview_ros.geometry.cameras import Camera
from crossview_ros.messages.fields import Message

RECTIFIED_TOPIC = re.compile(r"(?<![a-z])(rect|rectified|undistorted)(?![a-z])", re.IGNORECASE)
RIGHT = re.compile(r"(?<![a-z])right(?![a-z])", re.IGNORECASE)
MAX_BASELINE_M = 2.0  # a longer one was calibrated in other units


@dataclass(frozen=True, eq=False)
class Calibration:
    camera: Camera
    frame: str = ""
    optical_T_image: np.ndarray = field(default_factory=lambda: np.eye(4))  # rectification turns the camera
    baseline_m: float = 0.0  # how far it is to the right of a stereo pair's left camera


def is_rectified(topic: str, setting: str) -> bool:
    return bool(RECTIFIED_TOPIC.search(topic)) if setting == "auto" else setting == "rectified"


def in_left_frame(topic: str, frame: str) -> bool:
    """By ROS's convention, both images of a stereo pair bear the left camera's frame, and P holds the baseline.

    Many drivers fill in P but give the right camera a frame of its own, to which the baseline must not be added again.
    """
    return bool(RIGHT.search(topic)) and not RIGHT.search(frame)


def read_camera_info(info: Message, rectified: bool) -> Calibration:
    """K and D describe the raw image, P and R the rectified one."""
    d, k, r, p = (np.asarray(getattr(info, name if hasattr(info, name) else name.upper())) for name in "dkrp")
    model, optical_T_image = info.distortion_model, np.eye(4)
    if rectified and model != "equirectangular":
        k, model, d = p.reshape(3, 4)[:, :3] if p[0] else k, "plumb_bob", np.zeros(0)
        rotation = r.reshape(3, 3)
        if rotation.any():
            if not np.abs(rotation @ rotation.T - np.eye(3)).max() < 1e-2:
                raise CrossviewError("the calibration's R is no rotation; calibrate the camera again")
            optical_T_image[:3, :3] = rotation.T
    roi = info.roi.x_offset, info.roi.y_offset, info.roi.width, info.roi.height
    camera = camera_from_info(info.width, info.height, k, model, d, (info.binning_x, info.binning_y), roi)
    baseline_m = -float(p[3]) / float(p[0]) if p[0] else 0.0
    return Calibration(
        camera, info.header.frame_id, optical_T_image, baseline_m if 0 < baseline_m < MAX_BASELINE_M else 0.0
    )


def fitted(camera: Camera, width: int, height: int) -> Camera:
    """The camera of an image that was resized after calibration. Another shape means a crop, which cannot be known."""
    if (width, height) == (camera.width, camera.height):
        return camera
    if abs(camera.height * width / camera.width - height) > 1:
        raise CrossviewError(
            f"the image is {width}×{height} but its calibration is for {camera.width}×{camera.height}; "
            "calibrate at this size, or set binning and roi in camera_info"
        )
    return camera.resized(width, height)
