"""Resamples a raster in any projection on to a grid, without aliasing and without shifting it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.imagery.source import Patch

PIECE_PX = 1024  # bounds the memory that a large read takes
SMALLEST_PIECE_PX = 16
TOLERANCE_PX = 0.02  # how far a piece's affine map may stray from the true projection
MARGIN_PX = 5  # the reach of the blur and of the cubic kernel
LEAST_COVER = 0.2  # under a quarter, so that no hole opens where four files meet
FILL_SIDE_M = 12.0  # pure black or white over such a square is a provider's fill, not a shadow or a roof
JPEG_RINGING = 16  # grey levels by which a flat colour may ripple beside an edge


@dataclass(frozen=True)
class Box:
    """A raster's pixels from `left` and `top` up to, but without, `right` and `bottom`."""

    left: int
    top: int
    right: int
    bottom: int


@dataclass(frozen=True, eq=False)
class Cutout:
    """Part of a raster, at any resolution."""

    box: Box
    rgb: np.ndarray
    valid: np.ndarray | None  # None where all of it is


Locate = Callable[[np.ndarray], np.ndarray]  # east/north (n, 2) to pixels from the raster's outer corner
Cut = Callable[[Box, int], Cutout | None]  # what there is of a box, shrunk by at most the given factor


def blank(grid: Grid, problem: str = "") -> Patch:
    return Patch(np.zeros((grid.height, grid.width, 3), np.uint8), np.zeros((grid.height, grid.width), bool), problem)


def centre_of(frame: LocalFrame, grid: Grid) -> np.ndarray:
    """Latitude and longitude."""
    return frame.to_lat_lon(grid.to_xy(np.array([grid.width - 1, grid.height - 1]) / 2))


def overlay(grid: Grid, layers: Iterable[Patch]) -> Patch:
    """Each layer fills the gaps of those before it. Layers are only drawn from the iterable while gaps remain."""
    top = None
    for layer in layers:
        if top is None:
            top = layer
        else:
            cv2.copyTo(layer.rgb, (layer.valid & ~top.valid).view(np.uint8), top.rgb)
            top = Patch(top.rgb, top.valid | layer.valid, top.problem or layer.problem)
        if top.valid.all():
            return replace(top, problem="")
    return top or blank(grid)


def warp(grid: Grid, locate: Locate, cut: Cut) -> Patch:
    patch = blank(grid)
    pieces = [(0, 0, grid.width, grid.height)]
    while pieces:
        left, top, width, height = pieces.pop()
        lattice = np.array([(u * width - 0.5, v * height - 0.5) for v in (0, 0.5, 1) for u in (0, 0.5, 1)])
        pixels = locate(grid.to_xy(lattice + np.array([left, top])))
        if not np.isfinite(pixels).all():
            continue
        terms = np.column_stack([lattice, np.ones(len(lattice))])
        raster_T_piece = np.linalg.lstsq(terms, pixels, rcond=None)[0].T
        bent = np.abs(terms @ raster_T_piece.T - pixels).max() > TOLERANCE_PX * np.abs(raster_T_piece[:, :2]).max()
        if not bent and max(width, height) <= PIECE_PX:
            area = np.s_[top : top + height, left : left + width]
            _draw(patch.rgb[area], patch.valid[area], raster_T_piece, pixels, cut)
        elif width >= max(height, SMALLEST_PIECE_PX):
            pieces += [(left, top, width // 2, height), (left + width // 2, top, width - width // 2, height)]
        elif height >= SMALLEST_PIECE_PX:
            pieces += [(left, top, width, height // 2), (left, top + height // 2, width, height - height // 2)]
    patch.valid[_fill(patch, grid)] = False
    return patch


def _draw(rgb: np.ndarray, valid: np.ndarray, raster_T_piece: np.ndarray, outline: np.ndarray, cut: Cut) -> None:
    stride = np.linalg.norm(raster_T_piece[:, :2], axis=1)  # raster columns, and rows, to a pixel of the grid
    step = max(1, int(stride.min() / 1.5))
    margin = MARGIN_PX * max(1.0, stride.max())
    # Boxes start on multiples of the step, so that overlapping reads average the same pixels.
    low = np.floor((outline.min(0) - margin) / step).astype(int) * step
    high = np.ceil((outline.max(0) + margin) / step).astype(int) * step
    cutout = cut(Box(*low.tolist(), *high.tolist()), step)
    if cutout is None:
        return
    box, image = cutout.box, cutout.rgb
    shrink = np.array([(box.right - box.left) / image.shape[1], (box.bottom - box.top) / image.shape[0]])
    image_T_piece = raster_T_piece / shrink[:, None]
    image_T_piece[:, 2] -= np.array([box.left, box.top]) / shrink + 0.5

    whole = cutout.valid is None and (low >= [box.left, box.top]).all() and (high <= [box.right, box.bottom]).all()
    if not whole:  # Colours are weighted by their cover, so that no-data does not bleed into its neighbours.
        image = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA).astype(np.float32)
        if cutout.valid is not None:
            image *= cutout.valid[..., None]
    sigma_x, sigma_y = 0.45 * np.sqrt(np.maximum((stride / shrink) ** 2 - 1, 1e-4))
    if max(sigma_x, sigma_y) > 0.3:
        image = cv2.GaussianBlur(image, (0, 0), sigmaX=sigma_x, sigmaY=sigma_y, borderType=cv2.BORDER_REPLICATE)
    image = cv2.warpAffine(image, image_T_piece, valid.shape[::-1], flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
    if whole:
        rgb[:], valid[:] = image, True
    else:
        cover = image[..., 3] / 255
        valid[:] = cover > LEAST_COVER
        gain = valid / np.maximum(cover, LEAST_COVER)
        rgb[:] = np.clip(image[..., :3] * gain[..., None] + 0.5, 0, 255)


def _fill(patch: Patch, grid: Grid) -> np.ndarray:
    """Black or white that stands for missing imagery, though nothing declares it so."""
    side = max(5, round(FILL_SIDE_M / grid.m_per_px)) | 1
    fill, outside = np.zeros_like(patch.valid), (~patch.valid).view(np.uint8)
    for level in (0, 255):
        exact = _near(patch, level, 2)
        if not exact.any() or cv2.countNonZero(exact | outside) < side**2 / 4:
            continue
        cores = cv2.erode(exact | outside, np.ones((side, side), np.uint8)).view(bool)
        close = _near(patch, level, JPEG_RINGING)
        count, labels = cv2.connectedComponents(close | outside)
        regions = close & (np.bincount(labels[cores], minlength=count) > 0)[labels]
        fill |= cv2.dilate(regions, np.ones((7, 7), np.uint8)).view(bool)  # and its blurred rim
    return fill


def _near(patch: Patch, level: int, tolerance: int) -> np.ndarray:
    grey = np.full(3, float(level))
    return cv2.inRange(patch.rgb, grey - tolerance, grey + tolerance) & patch.valid.view(np.uint8)
