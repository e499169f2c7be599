"""Tells images that show nothing from those worth using."""

from __future__ import annotations

import cv2
import numpy as np

from crossview_ros.ground.sampling import shrink

DARK = "the image is dark"
SATURATED = "the image is overexposed"
COVERED = "the image shows no detail: the lens may be covered"
FROZEN = "the image is frozen"

DARK_BELOW = 20  # grey levels; even the brightest parts of a dark image stay under it
SATURATED_ABOVE = 248
MIN_EDGE = 2.5  # grey levels, after shrinking has averaged sensor noise away
NOISE_SHARE = 0.3  # of the difference between neighbouring pixels: more than shrinking leaves of any noise
MIN_DETAIL_SHARE = 0.01


def image_problem(grey: np.ndarray, usable: np.ndarray) -> str:
    """Why this image is useless, or nothing. `usable` is 255 where the camera sees the world and 0 elsewhere."""
    small, inside = shrink(grey, 4, 4), shrink(usable, 4, 4) == 255
    if not inside.any():
        return COVERED
    darkest, brightest = np.percentile(small[inside], [5, 95])
    if brightest < DARK_BELOW:
        return DARK
    if darkest > SATURATED_ABOVE:
        return SATURATED
    smooth = cv2.GaussianBlur(small.astype(np.float32), (0, 0), 1.0)
    edges = np.abs(smooth - cv2.blur(smooth, (7, 7)))[inside]
    noise = np.median(cv2.absdiff(grey[::8, 1:], grey[::8, :-1]))
    return COVERED if np.mean(edges > max(MIN_EDGE, NOISE_SHARE * noise)) < MIN_DETAIL_SHARE else ""
