"""Camera calibration files, as camera_calibration, `ros2 topic echo` and OpenCV write them."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.cameras import Camera

MAX_FILE_BYTES = 1 << 20
MODEL_ALIASES = {"": "plumb_bob", "fisheye": "equidistant"}


def camera_from_info(
    width: int,
    height: int,
    matrix: Any,
    model: str,
    distortion: Any,
    binning: tuple[int, int] = (0, 0),
    roi: tuple[int, int, int, int] = (0, 0, 0, 0),
) -> Camera:
    """The camera of the published image, from CameraInfo's fields. `roi` is x offset, y offset, width and height."""
    fx, _, cx, _, fy, cy = map(float, np.ravel(matrix)[:6])
    left, top = roi[:2]
    across, down = (max(1, int(factor)) for factor in binning)
    model = model.strip().lower()
    return Camera(
        int(roi[2] or width) // across,
        int(roi[3] or height) // down,
        fx / across,
        fy / down,
        (cx - left + 0.5) / across - 0.5,
        (cy - top + 0.5) / down - 0.5,
        MODEL_ALIASES.get(model, model),
        tuple(map(float, distortion)),
    )


def read_calibration(path: Path | str) -> Camera:
    """The camera of the raw image that a calibration YAML describes."""
    try:
        fields = _fields(Path(path).expanduser())
        roi = fields.get("roi") or {}
        x_offset, y_offset, width, height = (_whole(roi, key, 0) for key in ("x_offset", "y_offset", "width", "height"))
        matrix = _numbers(fields, "camera_matrix", "k")
        if len(matrix) != 9 or any(matrix[6:8]):
            raise CrossviewError("camera_matrix must be the 9 numbers fx, 0, cx, 0, fy, cy, 0, 0, 1")
        return camera_from_info(
            _whole(fields, "width" if "width" in fields else "image_width"),
            _whole(fields, "height" if "height" in fields else "image_height"),
            matrix,
            str(fields.get("distortion_model", "")),
            _numbers(fields, "distortion_coefficients", "d"),
            (_whole(fields, "binning_x", 0), _whole(fields, "binning_y", 0)),
            (x_offset, y_offset, width, height),
        )
    except OSError as error:
        raise CrossviewError(f"cannot read the calibration {path}: {error.strerror}") from error
    except (CrossviewError, yaml.YAMLError, UnicodeError) as error:
        raise CrossviewError(f"calibration {path}: {' '.join(str(error).split())}") from error


def _fields(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise CrossviewError("the file is over 1 MB; give the camera's calibration YAML")
    # OpenCV's `%YAML:1.0` is not YAML. The base loader leaves values as text, so 1e-05 and 0480 keep their meaning.
    text = re.sub(r"\A%YAML:.*", "", path.read_text(encoding="utf-8-sig")).expandtabs(2).replace("\xa0", " ")
    document = next(filter(None, yaml.load_all(text, yaml.BaseLoader)), None)
    if not isinstance(document, dict):
        raise CrossviewError("it holds no camera_matrix; give the YAML that camera_calibration saves")
    return {key.lower(): value for key, value in document.items()}


def _numbers(fields: dict[str, Any], name: str, message_name: str) -> list[float]:
    entry = fields.get(name, fields.get(message_name))
    shape = entry if isinstance(entry, dict) else {}
    values = shape.get("data", entry)
    if not isinstance(values, list):
        raise CrossviewError(
            f"{name} is missing or has no list of numbers; give the YAML that camera_calibration saves"
        )
    try:
        numbers = np.array(values, float).ravel().tolist()
    except (TypeError, ValueError) as error:
        raise CrossviewError(f"{name} must be a list of numbers ({error})") from error
    # Decimal commas turn each number of a list into two.
    if "cols" in shape and len(numbers) > (count := _whole(shape, "rows", 1) * _whole(shape, "cols")):
        raise CrossviewError(f"{name} has {len(numbers)} numbers, but rows and cols say {count}; use decimal points")
    return numbers


def _whole(fields: Any, name: str, default: int | None = None) -> int:
    value = fields.get(name, default) if isinstance(fields, dict) else default
    if value is None:
        raise CrossviewError(f"{name} is missing; give the YAML that camera_calibration saves")
    if not re.fullmatch(r"\+?\d{1,9}(\.0{0,2})?", str(value).strip()):
        raise CrossviewError(f"{name} must be a whole number, not {str(value)[:40]!r}")
    return int(float(value))
