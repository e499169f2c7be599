"""The joint recall over distance and angle, as a heat map."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from crossview_ros.drawing.pictures import BACKGROUND, MUTED, WHITE, blank, colour_map, put_text

_CELL_WIDTH_PX, _CELL_HEIGHT_PX = 56, 36
_MARGIN_PX = 64


def draw_recall(
    recall: np.ndarray, distances_m: Sequence[float] | np.ndarray, angles_deg: Sequence[float] | np.ndarray
) -> np.ndarray:
    """`recall[d, a]`, from 0 to 1, is the share of answers within both `distances_m[d]` and `angles_deg[a]`."""
    width, height = len(angles_deg) * _CELL_WIDTH_PX, len(distances_m) * _CELL_HEIGHT_PX
    rgb = blank(max(width, 300) + _MARGIN_PX + 24, height + _MARGIN_PX + 24)
    put_text(rgb, "Recall (%) within a distance and an angle", _MARGIN_PX, 24)
    colours = colour_map(np.clip(recall, 0, 1), cv2.COLORMAP_VIRIDIS)
    lefts = _MARGIN_PX + _CELL_WIDTH_PX * np.arange(len(angles_deg))
    tops = _MARGIN_PX + _CELL_HEIGHT_PX * np.arange(len(distances_m))
    for left, angle_deg in zip(lefts, angles_deg, strict=True):
        put_text(rgb, f"{angle_deg:g}°", left + _CELL_WIDTH_PX / 2, _MARGIN_PX - 9, MUTED, align=0.5, scale=0.42)
    for top, distance_m, shares, shades in zip(tops, distances_m, recall, colours, strict=True):
        baseline = top + _CELL_HEIGHT_PX / 2 + 5
        put_text(rgb, f"{distance_m:g} m", _MARGIN_PX - 8, baseline, MUTED, align=1, scale=0.42)
        for left, share, shade in zip(lefts, shares, shades, strict=True):
            rgb[top : top + _CELL_HEIGHT_PX - 1, left : left + _CELL_WIDTH_PX - 1] = shade
            ink = BACKGROUND if share > 0.55 else WHITE
            put_text(rgb, f"{100 * share:.0f}", left + _CELL_WIDTH_PX / 2, baseline, ink, align=0.5)
    return rgb
