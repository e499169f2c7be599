"""The pixel encodings of sensor_msgs/Image, as RGB."""

from __future__ import annotations

import cv2
import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.messages.fields import Message

# Channels, and the conversion to RGB. OpenCV names a Bayer pattern by its second row's second and third pixels.
_FAMILIES = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}
# Bytes a channel, channels, conversion.
PACKED = {f"{name}{8 * size}": (size, *family) for name, family in _FAMILIES.items() for size in (1, 2)} | {
    "uyvy": (1, 2, cv2.COLOR_YUV2RGB_UYVY),
    "yuyv": (1, 2, cv2.COLOR_YUV2RGB_YUY2),
}
PLANAR_ROWS = {"nv12": 1.5, "nv21": 1.5, "nv24": 3.0}  # rows of bytes for each row of pixels
ALIASES = {
    "yuv422": "uyvy",
    "yuv422_yuy2": "yuyv",
    "8uc1": "mono8",
    "8uc3": "bgr8",
    "8uc4": "bgra8",
    "16uc3": "bgr16",
    "16uc4": "bgra16",
}
# ITU-R BT.601 in video range, as OpenCV takes the other YUV encodings.
_RGB_FROM_YUV = np.array([[1.164, 0.0, 1.596], [1.164, -0.392, -0.813], [1.164, 2.017, 0.0]])
_RGB_FROM_YUV = np.column_stack([_RGB_FROM_YUV, -_RGB_FROM_YUV @ [16, 128, 128]])


def encoding_name(text: str) -> str:
    name = text.strip().lower()
    return ALIASES.get(name, name)


def raw_rows(image: Message) -> np.ndarray:
    """The message's bytes as rows without padding, not copied. Refuses a layout that cannot be right."""
    name, width, height, step = encoding_name(image.encoding), int(image.width), int(image.height), int(image.step)
    if name not in PACKED and name not in PLANAR_ROWS:
        what = "is depth, not a picture" if name in ("16uc1", "32fc1", "64fc1") else "is no camera encoding"
        raise CrossviewError(f"the encoding {image.encoding!r} {what}; use a colour, mono, Bayer or YUV topic")
    data = np.frombuffer(image.data, np.uint8)
    described = f"a {width}×{height} {image.encoding} image"
    if not width or not height:
        raise CrossviewError(f"{described} is empty; check the camera's driver")
    if (name in ("uyvy", "yuyv") and width % 2) or (name in ("nv12", "nv21") and (width % 2 or height % 2)):
        raise CrossviewError(f"{described} must have an even size; check the camera's driver")
    if name in PLANAR_ROWS:
        rows, row_bytes = int(height * PLANAR_ROWS[name]), width
        if len(data) == step * height:  # some drivers count every plane into the step
            step = len(data) // rows
    else:
        rows, row_bytes = height, width * PACKED[name][0] * PACKED[name][1]
    if step < row_bytes:
        raise CrossviewError(f"{described} needs a step of {row_bytes} or more, not {step}; check the camera's driver")
    if len(data) < rows * step:
        raise CrossviewError(
            f"{described} with step {step} needs {rows * step} bytes, not {len(data)}; check the camera's driver"
        )
    if name == "nv24":  # a row of colours is twice as long, padding and all
        return data[: rows * step].reshape(rows, step)
    return data[: rows * step].reshape(rows, step)[:, :row_bytes]


def raw_to_rgb(image: Message) -> np.ndarray:
    """(height, width, 3), in 8 or 16 bits as the encoding has them."""
    name, rows, height, width = encoding_name(image.encoding), raw_rows(image), image.height, image.width
    if name == "nv24":
        colours = rows[height:].reshape(height, -1, 2)[:, :width]
        return cv2.transform(np.dstack([rows[:height, :width], colours]), _RGB_FROM_YUV)
    if name in PLANAR_ROWS:
        return cv2.cvtColor(rows, cv2.COLOR_YUV2RGB_NV12 if name == "nv12" else cv2.COLOR_YUV2RGB_NV21)
    if PACKED[name][0] == 2:
        rows = np.ascontiguousarray(rows).view(">u2" if image.is_bigendian else "<u2").astype(np.uint16)
    return to_rgb(rows.reshape(height, width, -1), name)


def to_rgb(pixels: np.ndarray, name: str) -> np.ndarray:
    conversion = PACKED[name][2]
    return pixels.copy() if conversion is None else cv2.cvtColor(pixels, conversion)
