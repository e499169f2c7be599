"""A calibrated camera is a set of rays in the optical frame: z forward, x right, y down."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.lenses import Equidistant, Equirectangular, Lens, Pinhole

BODY_R_OPTICAL = np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]])
MAX_SIDE_PX = 16384
LENSES: dict[str, type[Lens]] = {
    "plumb_bob": Pinhole,
    "rational_polynomial": Pinhole,
    "equidistant": Equidistant,
    "equirectangular": Equirectangular,
}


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

    def __post_init__(self) -> None:
        if self.model not in LENSES:
            raise CrossviewError(f"the distortion model {self.model!r} is unknown; use one of {', '.join(LENSES)}")
        if not (0 < self.width <= MAX_SIDE_PX and 0 < self.height <= MAX_SIDE_PX):
            raise CrossviewError(
                f"the calibration is for {self.width}×{self.height} pixels; each side must be 1 to {MAX_SIDE_PX}"
            )
        if not all(map(math.isfinite, (self.fx, self.fy, self.cx, self.cy, *self.distortion))):
            raise CrossviewError("the calibration holds a value that is not finite; calibrate the camera again")
        if min(self.fx, self.fy) <= 0:
            raise CrossviewError(
                f"the camera is uncalibrated (fx = {self.fx:g}, fy = {self.fy:g}); calibrate it with camera_calibration"
            )
        if any(self.distortion[(count := LENSES[self.model].COEFFICIENTS) :]):
            raise CrossviewError(
                f"{self.model} takes at most {count} distortion coefficients, not {len(self.distortion)}; "
                "check the calibration's distortion_model"
            )

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0.0, self.cx], [0.0, self.fy, self.cy], [0.0, 0.0, 1.0]])

    @property
    def wraps(self) -> bool:
        """Whether the last column is next to the first."""
        return self.model == "equirectangular" and self.width > math.tau * self.fx - 1

    def project(self, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pixel (..., 2) of each ray (..., 3) of any length, and whether the image shows it.

        Pixels are always finite, and float32 if the rays are.
        """
        x, y, valid = self._lens.project(rays[..., 0], rays[..., 1], rays[..., 2])
        u, v = x * float(self.fx) + float(self.cx), y * float(self.fy) + float(self.cy)
        if self.model == "equirectangular":
            turn_px = math.tau * float(self.fx)
            u = u - turn_px * np.round((u - (self.width - 1) / 2) / turn_px)
        if not self.wraps:
            valid = valid & (u >= -0.5) & (u <= self.width - 0.5)
        return np.stack([u, v], axis=-1), valid & (v >= -0.5) & (v <= self.height - 0.5)

    def rays(self, uv: np.ndarray) -> np.ndarray:
        """The unit ray (..., 3) of each pixel (..., 2); NaN where no ray lands, as in a fisheye's corners."""
        uv = np.asarray(uv, float)
        return self._lens.rays((uv[..., 0] - self.cx) / self.fx, (uv[..., 1] - self.cy) / self.fy)

    def pixels(self) -> np.ndarray:
        """Every pixel's coordinates, of shape (height, width, 2)."""
        return np.stack(np.meshgrid(np.arange(float(self.width)), np.arange(float(self.height))), axis=-1)

    def resized(self, width: int, height: int) -> Camera:
        """The camera of the same picture at another size."""
        across, down = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * across - 0.5, (self.cy + 0.5) * down - 0.5
        return replace(self, width=width, height=height, fx=self.fx * across, fy=self.fy * down, cx=cx, cy=cy)

    @cached_property
    def _lens(self) -> Lens:
        corner = math.hypot(
            max(self.cx + 1, self.width - self.cx) / self.fx, max(self.cy + 1, self.height - self.cy) / self.fy
        )
        lens = LENSES[self.model]
        return lens([*map(float, self.distortion), *[0.0] * lens.COEFFICIENTS][: lens.COEFFICIENTS], corner)


def pinhole_camera(width: int, height: int, field_of_view_rad: float = math.pi / 2) -> Camera:
    """An ideal one. At 90° it stands in where a photo has no calibration and the matcher reads none."""
    focal = width / 2 / math.tan(field_of_view_rad / 2)
    return Camera(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)
