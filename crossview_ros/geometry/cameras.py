"""A calibrated camera is a set of rays in the optical frame: z forward, x right, y down."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

BODY_R_OPTICAL = np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]])


@dataclass(frozen=True)
class Camera:
    """Intrinsics of the image as it arrives. Whole pixel coordinates are pixel centres."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    model: str = "plumb_bob"  # or rational_polynomial, equidistant, equirectangular
    distortion: tuple[float, ...] = ()
