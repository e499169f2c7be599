"""Finds the robot's own body in its images. Left in, a bonnet would be painted along the whole of the robot's path."""

from __future__ import annotations

import math

import cv2
import numpy as np

from crossview_ros.ground.sampling import shrink
from crossview_ros.ground.tracking import Tracker
from crossview_ros.ground.visual_odometry import MotionHypothesis

CELL_PX = 4
MIN_TRAVEL = 0.08  # camera heights; any less, and the ground hardly moves either
MIN_SAMPLES = 8
MEMORY = 40  # samples
LATER_EVERY = 4  # frames; once known, the body is only checked now and then
MIN_INVERSE_DEPTH = 0.17  # what keeps its place further out is traffic
STILL_RATIO, STILL_MARGIN = 1.3, 4.0  # how much worse the ground's motion explains a cell than no motion does
GROUND_RATIO, GROUND_MARGIN = 1.5, 1.0
MAX_MISMATCH = 30  # grey levels; one bright passer-by must not outvote the other frames
BEARINGS = 180
OUTLINE_GAP = 15  # bearings; paint as grey as the road leaves gaps
FIRST_CHANGE, MIN_CHANGE = 0.03, 0.005  # of the image


class BodyFinder:
    """The body stays put while the ground streams past.

    Paint is smooth and mirrors the sky, so often only its outline shows that. All that lies between the outline and
    the point below the camera is body too, unless it moves as the ground does.
    """

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        centres = (np.arange(side // CELL_PX) * CELL_PX + (CELL_PX - 1) / 2 for side in tracker.usable.shape[::-1])
        self._rays = np.nan_to_num(tracker.camera.rays(np.stack(np.meshgrid(*centres), axis=-1)))
        self._sums = np.zeros((3, *self._rays.shape[:2]), np.float32)  # weight; mismatch if still; mismatch if ground
        self._frames = 0
        self._found = self._body = np.zeros(self._rays.shape[:2], bool)
        self.mask: np.ndarray | None = None  # at the working size, 0 on the body; a new array whenever it changes

    def add(self, hypothesis: MotionHypothesis, base_T_optical: np.ndarray) -> None:
        if hypothesis.travel < MIN_TRAVEL:
            return
        self._frames += 1
        if self._frames > 2 * MIN_SAMPLES and self._frames % LATER_EVERY:
            return
        before, after = hypothesis.before.smooth, hypothesis.after.smooth
        warped, known = self._tracker.warp(before, after, hypothesis.expected_rays)
        ratio = np.median((after[::8, ::8] + 1.0) / (before[::8, ::8] + 1.0))
        self._sums *= 1 - 1 / MEMORY
        weight = _cells(known.view(np.uint8)) > 0
        self._sums[0] += weight
        for total, image in zip(self._sums[1:], (cv2.convertScaleAbs(before, alpha=ratio), warped), strict=True):
            total += weight * np.minimum(_cells(cv2.absdiff(image, after)), MAX_MISMATCH)
        if self._frames >= MIN_SAMPLES and self._frames % LATER_EVERY == 0:
            self._decide(self._rays @ base_T_optical[:3, :3].T)

    def _decide(self, rays: np.ndarray) -> None:
        weight, if_still, if_ground = (cv2.blur(total, (3, 3)) for total in self._sums)
        inverse_depth, sure = -rays[..., 2], weight > MIN_SAMPLES / 2
        still = (
            sure & (inverse_depth > MIN_INVERSE_DEPTH) & (if_ground > STILL_RATIO * if_still + STILL_MARGIN * weight)
        )
        still = cv2.morphologyEx(still.view(np.uint8), cv2.MORPH_OPEN, np.ones((1, 3))).view(bool)
        ground = sure & (if_still > GROUND_RATIO * if_ground + GROUND_MARGIN * weight)

        bearings = (np.arctan2(rays[..., 1], rays[..., 0]) / math.tau % 1 * BEARINGS).astype(int) % BEARINGS
        outline = np.full(BEARINGS, 2.0)  # nearer than anything can be
        np.minimum.at(outline, bearings[still], inverse_depth[still])
        outline = cv2.morphologyEx(np.tile(outline, (1, 3)), cv2.MORPH_OPEN, np.ones((1, OUTLINE_GAP)))[0, BEARINGS:]
        self._found = (self._found | (inverse_depth >= outline[bearings])) & ~ground
        whole = cv2.morphologyEx(self._found.view(np.uint8), cv2.MORPH_CLOSE, np.ones((7, 7)))
        body = cv2.dilate(whole, np.ones((5, 5))) > 0
        if np.mean(body != self._body) > (FIRST_CHANGE if self.mask is None else MIN_CHANGE):
            self._body, size = body, self._tracker.usable.shape[::-1]
            self.mask = cv2.resize(np.uint8(255) * ~body, size, interpolation=cv2.INTER_NEAREST) if body.any() else None
            self._tracker.avoid(self.mask)


def _cells(image: np.ndarray) -> np.ndarray:
    return shrink(shrink(image, 2, 2), CELL_PX // 2, CELL_PX // 2)
