"""Photo files, turned the way their calibration sees them."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.cameras import MAX_SIDE_PX, Camera
from crossview_ros.geometry.mounts import body_rotation
from crossview_ros.measurements import Frame
from crossview_ros.messages.jpeg import ends_in_filler, is_cut_short

_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "PPM")
_ORIENTATION_TAG, _GPS_TAG = 0x0112, 0x8825
# What each EXIF orientation asks of a viewer: whether to mirror, then how many quarter turns counter-clockwise.
_TO_UPRIGHT = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, -1), 7: (True, -1), 8: (False, 1)}


@dataclass(frozen=True)
class Photo:
    """What a file's header says. The pixels stay on disk until they are needed."""

    path: Path
    stored_size: tuple[int, int]
    mirrored: bool = False
    quarter_turns: int = 0
    lat_lon: tuple[float, float] | None = None

    @property
    def size(self) -> tuple[int, int]:
        """Width and height when upright."""
        width, height = self.stored_size
        return (height, width) if self.quarter_turns % 2 else (width, height)

    def frame(self, camera: Camera, base_T_upright: np.ndarray, stamp_ns: int = 0) -> Frame:
        """`base_T_upright` is the mount of the picture as a viewer shows it.

        A phone held on end stores its sensor's pixels and a note to turn them. Its calibration may describe either
        picture, and the proportions say which.
        """
        if _same_shape(self.size, camera):
            return Frame(stamp_ns, _sized(camera, self.size), base_T_upright, partial(self._decode, turn=True))
        if self.quarter_turns % 2 and not self.mirrored and _same_shape(self.stored_size, camera):
            upright_T_stored = np.eye(4)
            upright_T_stored[:3, :3] = body_rotation(yaw_rad=-self.quarter_turns * math.pi / 2)
            base_T_stored = base_T_upright @ upright_T_stored
            return Frame(stamp_ns, _sized(camera, self.stored_size), base_T_stored, partial(self._decode, turn=False))
        raise CrossviewError(
            f"{self.path} is {self.size[0]}×{self.size[1]} pixels, but its calibration is for "
            f"{camera.width}×{camera.height}; give the calibration of this camera, and an uncropped photo"
        )

    def _decode(self, turn: bool) -> np.ndarray:
        with _opened(self.path) as image:
            if image.mode.startswith("I"):  # more than 8 bits of grey, which `convert` would clip to white
                grey = np.asarray(image, np.float32)
                rgb = np.dstack([(grey * (255 / max(grey.max(), 255))).astype(np.uint8)] * 3)
            else:
                rgb = np.array(image if image.mode == "RGB" else image.convert("RGB"))
        if ends_in_filler(rgb) and is_cut_short(self.path.read_bytes()):
            raise CrossviewError(f"{self.path} lacks its lower rows; copy it again")
        if not turn:
            return rgb
        return np.ascontiguousarray(np.rot90(rgb[:, ::-1] if self.mirrored else rgb, self.quarter_turns))


def open_photo(path: Path) -> Photo:
    with _opened(path) as image:
        if max(image.size) > MAX_SIDE_PX:
            raise CrossviewError(f"{path} is over {MAX_SIDE_PX} pixels on a side; scale it down")
        exif = Image.Image.getexif(image)  # a PNG's own method would decode the whole picture
        orientation = 1 if image.format == "TIFF" else exif.get(_ORIENTATION_TAG, 1)  # Pillow turns a TIFF itself
        mirrored, quarter_turns = _TO_UPRIGHT.get(orientation, (False, 0))
        return Photo(path, image.size, mirrored, quarter_turns, _lat_lon(exif.get_ifd(_GPS_TAG)))


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # its error is our limit
    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except Image.DecompressionBombError as error:
        raise CrossviewError(f"{path} has over 178 million pixels; scale it down") from error
    except Image.UnidentifiedImageError as error:
        raise CrossviewError(f"{path} is not a picture that can be read; save it as JPEG or PNG") from error
    except FileNotFoundError as error:
        raise CrossviewError(f"{path} does not exist; check the path") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise CrossviewError(f"cannot read {path} ({error}); copy it again, or save it as JPEG or PNG") from error


def _lat_lon(gps: dict) -> tuple[float, float] | None:
    """None also for the zeros and void status that cameras write when they have no fix."""
    try:
        latitude, longitude = (
            {plus: 1, minus: -1}[gps[tag - 1][0]] * float(np.array(gps[tag], float) @ [1, 1 / 60, 1 / 3600])
            for tag, plus, minus in ((2, "N", "S"), (4, "E", "W"))
        )
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        return None
    valid = gps.get(9) != "V" and abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude, longitude) != (0, 0)
    return (latitude, longitude) if valid else None


def _same_shape(size: tuple[int, int], camera: Camera) -> bool:
    """Whether the photo is the calibrated picture, scaled and rounded to whole pixels."""
    return abs(size[0] * camera.height - size[1] * camera.width) <= max(camera.width, camera.height) / 2


def _sized(camera: Camera, size: tuple[int, int]) -> Camera:
    return camera if size == (camera.width, camera.height) else camera.resized(*size)
