"""Drawing in map metres on a north-up picture."""

from __future__ import annotations

import cv2
import numpy as np

from crossview_ros.drawing.pictures import BACKGROUND, EMPTY, WHITE, Colour, blank, colour_map, put_text
from crossview_ros.geometry.confidence import CHI2_95
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2
from crossview_ros.imagery.source import Patch

_SUBPIXEL_BITS = 4
_ARROW_PX = np.array([[11.0, 0.0], [-7.0, 6.0], [-3.0, 0.0], [-7.0, -6.0]])


def ellipse_95(centre_xy: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The outline that holds 95% of a position's distribution, of shape (65, 2)."""
    variances, axes = np.linalg.eigh(covariance[:2, :2])
    angles = np.linspace(0, 2 * np.pi, 65)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return centre_xy + circle * np.sqrt(CHI2_95[2] * np.maximum(variances, 0)) @ axes.T


def round_step(at_most: float) -> float:
    """The largest of 1, 2 or 5 times a power of ten that fits."""
    power = 10.0 ** np.floor(np.log10(at_most))
    return float(max(factor for factor in (1, 2, 5) if factor * power <= at_most * (1 + 1e-9)) * power)


class Canvas:
    def __init__(self, grid: Grid, patch: Patch | None = None, width: int | None = None) -> None:
        """With `width`, the same ground is shown on that many pixels."""
        self.grid = grid
        self.rgb = blank(grid.width, grid.height, EMPTY)
        if patch is not None:
            cv2.copyTo(np.ascontiguousarray(patch.rgb), patch.valid.astype(np.uint8), self.rgb)
        if width:
            scale = width / grid.width
            self.grid = Grid(grid.left_m, grid.top_m, grid.m_per_px / scale, width, round(grid.height * scale))
            smoothing = cv2.INTER_CUBIC if scale > 1 else cv2.INTER_AREA
            self.rgb = np.asarray(cv2.resize(self.rgb, (width, self.grid.height), interpolation=smoothing))

    def raster(self, rgb: np.ndarray, opacity: np.ndarray, grid: Grid, map_T_raster: Pose2) -> None:
        """Lay over the picture a raster whose grid is in a frame of its own."""
        alpha = self._warp(opacity.astype(np.float32), grid, map_T_raster, cv2.BORDER_CONSTANT)
        colours = self._warp(np.ascontiguousarray(rgb), grid, map_T_raster, cv2.BORDER_REPLICATE)
        self.rgb = cv2.blendLinear(colours, self.rgb, alpha, 1 - alpha)

    def heat(self, values: np.ndarray, grid: Grid) -> None:
        smooth = self._warp(values, grid, Pose2(), cv2.BORDER_CONSTANT)
        alpha = np.minimum(smooth, 0.6)
        self.rgb = cv2.blendLinear(colour_map(0.3 + 0.65 * smooth), self.rgb, alpha, 1 - alpha)

    def line(self, xy: np.ndarray, colour: Colour, thickness: int = 2) -> None:
        """A thick line gets a dark edge, as imagery comes in every colour. A thin one would drown in it."""
        for shade, width in [(BACKGROUND, thickness + 1)] * (thickness > 1) + [(colour, thickness)]:
            cv2.polylines(self.rgb, [self._points(xy)], False, shade, width, cv2.LINE_AA, _SUBPIXEL_BITS)

    def dashed_circle(self, centre_xy: np.ndarray, radius_m: float, colour: Colour) -> None:
        angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
        ends = self._points(centre_xy + radius_m * np.column_stack([np.cos(angles), np.sin(angles)]))
        cv2.polylines(self.rgb, list(ends.reshape(-1, 2, 2)), False, colour, 1, cv2.LINE_AA, _SUBPIXEL_BITS)

    def cross(self, xy: np.ndarray, colour: Colour) -> None:
        for arm in np.eye(2) * 5 * self.grid.m_per_px:
            self.line(np.array([xy - arm, xy + arm]), colour)

    def arrow(self, pose: Pose2, colour: Colour) -> None:
        points = [self._points(pose.apply(_ARROW_PX * self.grid.m_per_px))]
        cv2.fillPoly(self.rgb, points, colour, cv2.LINE_AA, _SUBPIXEL_BITS)
        cv2.polylines(self.rgb, points, True, BACKGROUND, 1, cv2.LINE_AA, _SUBPIXEL_BITS)

    def scale_bar(self) -> None:
        length_m = round_step(self.grid.width * self.grid.m_per_px / 4)
        left, right, bottom = 14, 14 + round(length_m / self.grid.m_per_px), self.grid.height - 14
        self.rgb[bottom - 22 : bottom + 8, left - 8 : right + 8] //= 3
        self.rgb[bottom : bottom + 2, left:right] = WHITE
        put_text(self.rgb, f"{length_m:g} m", (left + right) / 2, bottom - 6, align=0.5, scale=0.45)

    def _points(self, xy: np.ndarray) -> np.ndarray:
        return np.round(np.clip(self.grid.to_uv(xy), -3e4, 3e4) * 2**_SUBPIXEL_BITS).astype(np.int32)

    def _warp(self, values: np.ndarray, grid: Grid, map_T_raster: Pose2, border: int) -> np.ndarray:
        origin, right, down = self.grid.to_uv(map_T_raster.apply(grid.to_xy(np.array([[0, 0], [1, 0], [0, 1]]))))
        affine = np.column_stack([right - origin, down - origin, origin])
        return cv2.warpAffine(values, affine, (self.grid.width, self.grid.height), borderMode=border)
