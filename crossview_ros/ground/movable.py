"""How often each pixel shows something that moves: the prior that guides dropout."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.cameras import Camera

BASE_RATE = 0.03  # bare ground beside the robot: feet, leaves and moving shadows
PEAK_RATE = 0.15  # the row just below the horizon, where all distant traffic gathers
TRAFFIC_HEIGHT_M = 1.7
CLEARANCE_M = 2.0  # traffic keeps about this far from the camera
FREE_PATH_M = 10.0
MAX_SHAPE_ERROR = 0.03


@dataclass(frozen=True, eq=False)
class PixelPriors:
    """What a user knows of one camera's pixels, as grey images of any size with the camera's proportions."""

    mask: np.ndarray | None = None  # black where the camera sees the robot itself
    movable: np.ndarray | None = None  # white where something that moves is always seen

    def sized(self, camera: Camera) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The mask and the prior at the camera's size."""
        return _sized(self.mask, camera, "ground.mask"), _sized(self.movable, camera, "ground.movable")


NO_PRIORS = PixelPriors()


class PriorFiles:
    """Each path is empty, one image for every camera, or a folder of images named by `file_name`."""

    def __init__(self, mask_path: str, movable_path: str) -> None:
        self._masks = {name: _binary(mask, mask_path) for name, mask in _read_all(mask_path).items()}
        self._movable = _read_all(movable_path)

    def of(self, camera_name: str) -> PixelPriors:
        name = file_name(camera_name)
        for setting, images in (("ground.mask", self._masks), ("ground.movable", self._movable)):
            if images and not images.keys() & {name, ""}:
                logging.getLogger(__name__).warning("%s has no %s, so that camera goes without", setting, name)
        return PixelPriors(*(images.get(name, images.get("")) for images in (self._masks, self._movable)))


def file_name(camera_name: str) -> str:
    """What a camera's image is called in a folder of masks or priors."""
    return camera_name.strip("/").replace("/", "_") + ".png"


def default_prior(rays: np.ndarray, height_m: float) -> np.ndarray:
    """The prior of rays (..., 3) of any length, in level axes with z up, from a camera at this height.

    It grows with the stretch that a ray runs at the height of vehicles and people. For the ground at a range r, the
    ray is (r, 0, -height_m).
    """
    slope = rays[..., 2] / np.maximum(np.hypot(rays[..., 0], rays[..., 1]), 1e-6)
    slope = np.where(np.abs(slope) < 1e-6, -1e-6, slope)
    to_ground_m, to_roofs_m = -height_m / slope, (TRAFFIC_HEIGHT_M - height_m) / slope
    enters_m = np.maximum(np.minimum(to_ground_m, to_roofs_m), CLEARANCE_M)
    stretch_m = np.maximum(np.maximum(to_ground_m, to_roofs_m) - enters_m, 0)
    floor = np.where(slope < 0, BASE_RATE, 0.0)
    return (floor + (PEAK_RATE - floor) * -np.expm1(-stretch_m / FREE_PATH_M)).astype(np.float32)


def _read_all(text: str) -> dict[str, np.ndarray]:
    path = Path(text).expanduser()
    if not (text and path.is_dir()):
        return {"": _read_grey(path)} if text else {}
    if not (images := {file.name: _read_grey(file) for file in path.glob("[!.]*.png")}):
        raise CrossviewError(f"{path} holds no PNG; give an image, or a folder with one for each camera")
    return images


def _binary(mask: np.ndarray, path: str) -> np.ndarray:
    """Halfway to the brightest value suits masks of 0 and 1, and those that JPEG has smudged."""
    if not mask.any():
        raise CrossviewError(f"the mask {path} hides everything; paint white what the camera should use")
    return (mask > mask.max() / 2).astype(np.uint8) * 255


def _read_grey(path: Path) -> np.ndarray:
    """Transparent pixels count as white: a mask is often black paint on an empty layer."""
    try:
        data = np.fromfile(path, np.uint8)
    except OSError as error:
        raise CrossviewError(f"cannot read {path}: {error.strerror}") from error
    image = cv2.imdecode(data, cv2.IMREAD_UNCHANGED) if data.size else None
    if image is None or image.dtype.kind != "u":
        raise CrossviewError(f"{path} is not an 8- or 16-bit image; save it as a PNG")
    layers = np.atleast_3d(image).astype(np.float32) / (256**image.itemsize - 1)
    grey = layers[..., :3].mean(axis=-1)
    if layers.shape[-1] == 4:
        grey = 1 - (1 - grey) * layers[..., 3]
    return np.ceil(grey * 255 - 1e-3).astype(np.uint8)


def _sized(image: np.ndarray | None, camera: Camera, setting: str) -> np.ndarray | None:
    if image is None:
        return None
    height, width = image.shape
    if abs(width * camera.height / (height * camera.width) - 1) > MAX_SHAPE_ERROR:
        raise CrossviewError(
            f"{setting} is {width}×{height}, which does not fit images of {camera.width}×{camera.height}; "
            "draw it over a frame of this camera"
        )
    return cv2.resize(image, (camera.width, camera.height), interpolation=cv2.INTER_LINEAR)
