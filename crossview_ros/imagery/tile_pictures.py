"""Decodes a tile, and tells imagery from what providers send in its place."""

from __future__ import annotations

import io
import re

import cv2
import numpy as np
from PIL import Image

from crossview_ros.imagery.warping import JPEG_RINGING

MAX_TILE_PX = 2048
FLAT_SHARE = 0.6  # Sensor noise keeps a photograph from having so much of one exact colour.
LETTERING_PX = 25  # at 256 px: no stroke of a notice or an icon is this thick


class BadTile(Exception):
    """The message completes "the tile is ...", and quotes nothing in which a server could echo a key."""


def decode_tile(content: bytes) -> np.ndarray | None:
    """RGBA, or None for a picture that only stands for missing imagery."""
    try:
        with Image.open(io.BytesIO(content), formats=("JPEG", "PNG", "WEBP")) as image:
            if image.width != image.height or image.width > MAX_TILE_PX:
                raise BadTile(f"{image.width}×{image.height} px, not a square of at most {MAX_TILE_PX} px")
            rgba = np.asarray(image.convert("RGBA"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        if report := re.search(rb'Exception [^>]*?code="((?:[A-Z][a-z]*){2,5})"', content[:2000]):
            raise BadTile(f"the error report {report[1].decode()}") from None
        raise BadTile("no whole JPEG, PNG or WebP picture") from None
    return None if _is_placeholder(rgba) else rgba


def _is_placeholder(rgba: np.ndarray) -> bool:
    """One flat colour, or none, with at most lettering on it. A tile at the edge of coverage is not one."""
    sample = rgba[::8, ::8].reshape(-1, 4).astype(np.int16)
    colour = np.sort(sample, axis=0)[len(sample) // 2]
    if colour[3] == 0:
        content = rgba[..., 3]
    elif (np.abs(sample - colour) <= 1).all(1).mean() >= FLAT_SHARE:
        content = cv2.bitwise_not(cv2.inRange(rgba, colour - float(JPEG_RINGING), colour + float(JPEG_RINGING)))
    else:
        return False
    side = max(3, LETTERING_PX * len(rgba) // 256)
    return not cv2.erode(content, np.ones((side, side), np.uint8)).any()
