"""One camera's messages to frames."""

from __future__ import annotations

import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.calibration import read_calibration
from crossview_ros.measurements import Frame
from crossview_ros.messages.camera_info import Calibration, fitted, in_left_frame, is_rectified, read_camera_info
from crossview_ros.messages.fields import Message
from crossview_ros.messages.images import Decoder, image_size, reduction
from crossview_ros.messages.mounting import Mounting
from crossview_ros.problems import Problems
from crossview_ros.settings.robot import RobotSettings


class CorruptImageError(CrossviewError):
    """One image cannot be decoded. It has been reported, and the drive goes on."""


class CameraInput:
    def __init__(self, topic: str, index: int, settings: RobotSettings, mounting: Mounting, problems: Problems) -> None:
        self._topic, self._index, self._mounting, self._problems = topic, index, mounting, problems
        self._rectified = is_rectified(topic, settings.rectified)
        self._decoder = Decoder()
        self._mount_from_tf = not settings.camera_mount
        self._from_file = bool(settings.calibration)
        self._calibration: Calibration | None = None
        self._why_uncalibrated = "no camera_info yet; publish it, or set robot.calibration to a calibration file"
        if self._from_file:
            self._calibration = Calibration(read_calibration(settings.calibration[index]))
            if self._rectified and any(self._calibration.camera.distortion):
                raise CrossviewError(
                    f"{topic} is taken as rectified, but {settings.calibration[index]} describes the raw image; "
                    "use the raw topic or camera_info, or set robot.rectified to raw"
                )

    def calibrate(self, info: Message) -> None:
        if self._from_file:
            return
        try:
            self._calibration = read_camera_info(info, self._rectified)
        except CrossviewError as error:
            self._why_uncalibrated = f"camera_info: {error}, or set robot.calibration to a calibration file"

    def frame(self, image: Message, stamp_ns: int) -> Frame:
        width, height = image_size(image)
        if self._calibration is None:
            raise CrossviewError(self._why_uncalibrated)
        calibrated = self._calibration.camera
        camera = fitted(calibrated, width, height)
        if camera is not calibrated:
            text = f"the calibration is for {calibrated.width}×{calibrated.height}, and is scaled to {width}×{height}"
            self._problems.report(self._topic, "size", text)
        optical_frame = image.header.frame_id or self._calibration.frame
        base_T_optical = self._mounting.camera(self._index, optical_frame) @ self._calibration.optical_T_image
        if self._mount_from_tf and in_left_frame(self._topic, optical_frame):
            base_T_optical[:3, 3] += self._calibration.baseline_m * base_T_optical[:3, 0]
        factor = reduction(camera, base_T_optical[2, 3])
        if factor > 1:
            camera = camera.resized(width // factor, height // factor)
        return Frame(stamp_ns, camera, base_T_optical, lambda: self._decode(image, factor), self._topic)

    def _decode(self, image: Message, factor: int) -> np.ndarray:
        try:
            rgb = self._decoder.decode(image, factor)
        except CrossviewError as error:
            self._problems.report(self._topic, "decoding", str(error))
            raise CorruptImageError(str(error)) from error
        self._problems.clear(self._topic, "decoding")
        return rgb
