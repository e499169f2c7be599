"""Image and CompressedImage messages to RGB, no larger than is needed."""

from __future__ import annotations

import io
import re
from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin, TiffImagePlugin, WebPImagePlugin

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.cameras import MAX_SIDE_PX, Camera
from crossview_ros.messages.encodings import PACKED, encoding_name, raw_rows, raw_to_rgb, to_rgb
from crossview_ros.messages.fields import Message
from crossview_ros.messages.jpeg import JPEG_MAGIC, ends_in_filler, is_cut_short

MAX_PIXELS = 80_000_000  # above an 11K panorama
_TOO_LARGE = f"is past the limit of {MAX_PIXELS // 10**6} megapixels and {MAX_SIDE_PX} px a side; publish a smaller one"
# One image row to each 0.2 m of ground out to here; beyond it the ground is foreshortened past use at any size.
SHARP_RANGE_M, GROUND_M_PER_PX = 12.0, 0.2
MIN_FOCAL_PX, MIN_WIDTH_PX = 400.0, 640  # what visual odometry needs, however high the camera
REDUCED = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}
HEADER_READERS: dict[bytes, Callable[[io.BytesIO], ImageFile.ImageFile]] = {
    JPEG_MAGIC: JpegImagePlugin.JpegImageFile,
    b"\x89P": PngImagePlugin.PngImageFile,
    b"II": TiffImagePlugin.TiffImageFile,
    b"MM": TiffImagePlugin.TiffImageFile,
    b"RI": WebPImagePlugin.WebPImageFile,
}
DEPTH = re.compile(r"compresseddepth|16uc1|32fc1|\brvl\b", re.IGNORECASE)
VIDEO = re.compile(r"[hx]\.?26[456]|hevc|avc|av1|vp[89]|theora|mpeg|ffmpeg", re.IGNORECASE)


def image_size(image: Message) -> tuple[int, int]:
    """Width and height, with every check that needs no decoding."""
    if hasattr(image, "encoding"):
        raw_rows(image)
        width, height = int(image.width), int(image.height)
    else:
        width, height = _compressed_size(image)
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE_PX:
        raise CrossviewError(f"a {width}×{height} image {_TOO_LARGE}")
    return width, height


def reduction(camera: Camera, height_m: float) -> int:
    """By how much an image can shrink and still show all that the ground view can hold."""
    needed_px = max(MIN_FOCAL_PX, SHARP_RANGE_M**2 / (GROUND_M_PER_PX * height_m))
    exact = (factor for factor in REDUCED if camera.width % factor == 0 and camera.height % factor == 0)
    most = min(min(camera.fx, camera.fy) / needed_px, camera.width / MIN_WIDTH_PX)
    return max((factor for factor in exact if factor <= most), default=1)


class Decoder:
    """For one camera. It remembers how many of 16 bits the sensor fills, so that a dark frame stays dark."""

    def __init__(self) -> None:
        self._bits = 8

    def decode(self, image: Message, factor: int = 1) -> np.ndarray:
        """(height / factor, width / factor, 3) uint8."""
        try:
            rgb, left = (raw_to_rgb(image), factor) if hasattr(image, "encoding") else _decompress(image, factor)
        except cv2.error as error:
            raise CrossviewError(f"the image cannot be decoded ({error.err}); check the camera's driver") from error
        for _ in range(left.bit_length() - 1):  # OpenCV has a quick path for halving alone
            rgb = cv2.resize(rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        if rgb.dtype == np.uint16:
            used = int(rgb.max()).bit_length()
            self._bits = max(self._bits, used + used % 2)
            rgb = cv2.convertScaleAbs(rgb, alpha=255 / (2**self._bits - 1))
        return rgb


def _compressed_size(image: Message) -> tuple[int, int]:
    for pattern, what in ((DEPTH, "depth"), (VIDEO, "a video codec")):
        if pattern.search(image.format):
            raise CrossviewError(f"the format {image.format!r} is {what}; use a raw, JPEG or PNG colour topic")
    try:
        return HEADER_READERS[bytes(image.data[:2])](io.BytesIO(image.data)).size
    except Image.DecompressionBombError:  # Pillow's own, higher limit
        raise CrossviewError(f"an image {_TOO_LARGE}") from None
    except (KeyError, SyntaxError, OSError, ValueError):
        raise CrossviewError(
            f"the {len(image.data)} bytes of format {image.format!r} are no JPEG, PNG, TIFF or WebP picture; "
            "check the camera's driver"
        ) from None


def _decompress(image: Message, factor: int) -> tuple[np.ndarray, int]:
    """RGB, and the reduction that is still to do: JPEG shrinks as it decodes, at a fraction of the cost."""
    original, _, compressed = image.format.lower().partition(";")
    original = encoding_name(original)
    bayer = original.startswith("bayer") and original in PACKED
    if bytes(image.data[:2]) == JPEG_MAGIC and not bayer:
        flags, factor = REDUCED[factor], 1
    else:
        flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
    pixels = cv2.imdecode(np.frombuffer(image.data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None or pixels.dtype not in (np.uint8, np.uint16):
        raise CrossviewError(f"an image of format {image.format!r} is corrupt; check the camera's driver and link")
    if ends_in_filler(pixels) and is_cut_short(bytes(image.data)):
        raise CrossviewError("a JPEG is corrupt, as it lacks its lower rows; check the camera's driver and link")
    if pixels.ndim == 2:
        return to_rgb(pixels, original if bayer else "mono8"), factor
    # image_transport names the order in which it handed the channels to OpenCV.
    return to_rgb(pixels, "rgb8" if "compressed rgb" in compressed else "bgr8"), factor
