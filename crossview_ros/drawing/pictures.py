"""Colours, text and files, shared by every picture."""

from __future__ import annotations

import unicodedata
from pathlib import Path

import cv2
import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.estimate import State
from crossview_ros.saving import save_bytes

Colour = tuple[int, int, int]
BACKGROUND: Colour = (17, 21, 28)
EMPTY: Colour = (44, 50, 60)
WHITE: Colour = (240, 243, 247)
MUTED: Colour = (160, 170, 184)
ESTIMATE: Colour = (34, 211, 238)
GNSS: Colour = (251, 146, 60)
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def blank(width: int, height: int, colour: Colour = BACKGROUND) -> np.ndarray:
    return np.repeat(np.full((1, width, 3), colour, np.uint8), height, axis=0)


def fit(rgb: np.ndarray, width: int, height: int) -> np.ndarray:
    """The largest copy that fits a box, in its own proportions."""
    scale = min(width / rgb.shape[1], height / rgb.shape[0])
    size = max(1, round(rgb.shape[1] * scale)), max(1, round(rgb.shape[0] * scale))
    while rgb.shape[1] >= 2 * size[0] and rgb.shape[0] >= 2 * size[1]:  # OpenCV has a quick path for halving alone
        rgb = cv2.resize(rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.resize(rgb, size))


def put_text(
    rgb: np.ndarray, text: str, u: float, v: float, colour: Colour = WHITE, *, align: float = 0.0, scale: float = 0.5
) -> None:
    """Text on the baseline `v`. `align` is 0 to start at `u`, 0.5 to centre on it and 1 to end at it."""
    # OpenCV 4 draws ASCII only.
    plain = unicodedata.normalize("NFKD", text.replace("©", "(c)").replace("°", " deg").replace("±", "+/-"))
    plain = plain.encode("ascii", "ignore").decode()
    width = cv2.getTextSize(plain, _FONT, scale, 1)[0][0]
    cv2.putText(rgb, plain, (round(u - align * width), round(v)), _FONT, scale, colour, 1, cv2.LINE_AA)


def state_name(state: State) -> str:
    return state.value.replace("_", " ").capitalize().replace("Gnss", "GNSS")


def colour_map(values: np.ndarray, colours: int = cv2.COLORMAP_INFERNO) -> np.ndarray:
    """Colours for a raster of values from 0 to 1."""
    return cv2.cvtColor(cv2.applyColorMap(np.round(values * 255).astype(np.uint8), colours), cv2.COLOR_BGR2RGB)


def encode(rgb: np.ndarray, suffix: str) -> bytes:
    options = [] if suffix.lower() == ".png" else [cv2.IMWRITE_JPEG_QUALITY, 85]
    return cv2.imencode(suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise CrossviewError(f"{path} is no name for a picture; end it in .png or .jpg")


def save_picture(path: Path, rgb: np.ndarray) -> None:
    check_picture_name(path)
    save_bytes(path, encode(rgb, path.suffix))
