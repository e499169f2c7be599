"""The damage that JPEG decoders let pass."""

from __future__ import annotations

import io

import cv2
import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

JPEG_MAGIC, _END_MARKER = b"\xff\xd8", b"\xff\xd9"
_READ_AHEAD = bytes(16)


def ends_in_filler(pixels: np.ndarray) -> bool:
    """A JPEG that lost data but kept its end marker decodes without an error, and its missing rows are mid-grey."""
    return bool((pixels[-1] == 128).all())


def is_cut_short(data: bytes) -> bool:
    """Whether such rows are missing, and not really grey. This costs a second decoding.

    Without the end marker, the decoder fills nothing in. A progressive JPEG cannot be read so, and passes.
    """
    if not data.startswith(JPEG_MAGIC) or JpegImageFile(io.BytesIO(data)).info.get("progressive"):
        return False
    unmarked = np.frombuffer(data.rsplit(_END_MARKER, 1)[0] + _READ_AHEAD, np.uint8)
    pixels = cv2.imdecode(unmarked, cv2.IMREAD_GRAYSCALE | cv2.IMREAD_IGNORE_ORIENTATION)
    return pixels is None or not ends_in_filler(pixels)
