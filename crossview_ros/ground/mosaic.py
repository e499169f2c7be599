"""Stitches images into one picture of the ground around the robot."""

from __future__ import annotations

import math

import cv2
import numpy as np

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.movable import NO_PRIORS, PixelPriors
from crossview_ros.ground.projection import FINE_M_PER_PX, Footprint, Projector, checked_rgb, ground_view, xy_from_uv
from crossview_ros.ground.view import VIEW_GRID, GroundView
from crossview_ros.measurements import Frame

SIZE_PX = 736
SLACK_M = SIZE_PX * FINE_M_PER_PX / 2 - math.hypot(VIEW_GRID.left_m, VIEW_GRID.top_m) - FINE_M_PER_PX
UNSEEN_M = 1e12  # finite, so that it can be interpolated, and so large that any share of it is out of range
TIE_M = 0.05

# Odometry drifts with distance and, through its gyro, with time. Wear counts both, in metres.
MAX_WEAR_M = 70.0
WEAR_M_PER_S = 0.5
SWEEP_EVERY_M = 2.0

EXPOSURE_MATCH = 0.8  # below 1, so that brightness cannot drift away from the camera's own
MAX_GAIN = 1.5


class Mosaic:
    """Each pixel comes from the frame that saw it nearest, or the newest on a tie.

    The canvas is fixed in the odometry's frame and scrolls by whole pixels, so what is on it is never resampled.
    """

    def __init__(self) -> None:
        self._projectors: dict[str, Projector] = {}
        self.clear()

    def clear(self) -> None:
        self._grid = Grid.around(0.0, 0.0, FINE_M_PER_PX, SIZE_PX)
        self._rgb = np.zeros((SIZE_PX, SIZE_PX, 3), np.uint8)
        self._prior = np.zeros((SIZE_PX, SIZE_PX), np.uint8)
        self._range_m = np.full((SIZE_PX, SIZE_PX), UNSEEN_M, np.float32)
        self._laid_at_m = np.zeros((SIZE_PX, SIZE_PX), np.float32)  # the wear when each pixel was laid
        self._wear_m = self._swept_at_m = 0.0
        self._last: tuple[int, Pose2] | None = None

    def add(
        self,
        frame: Frame,
        odom_T_base: Pose2,
        base_T_optical: np.ndarray | None = None,
        priors: PixelPriors = NO_PRIORS,
    ) -> None:
        """Lay a frame from any camera. `base_T_optical` overrides its mount, as when the body sways."""
        mount = frame.base_T_optical if base_T_optical is None else base_T_optical
        rgb, projector = checked_rgb(frame), self._projectors.get(frame.camera_name)
        if projector is None or projector.priors is not priors or not projector.suits(frame.camera, mount):
            projector = self._projectors[frame.camera_name] = Projector(frame.camera, mount, priors)
        self._age(frame.stamp_ns, odom_T_base)
        self._follow(odom_T_base)

        footprint = projector.lay(rgb, mount, self._grid, odom_T_base)
        window = footprint.window
        wins = footprint.seen & (footprint.range_m - TIE_M <= self._range_m[window])
        colour = cv2.convertScaleAbs(footprint.rgb, alpha=self._gain(footprint, wins))
        cv2.copyTo(colour, wins.view(np.uint8), self._rgb[window])
        cv2.copyTo(footprint.prior, wins.view(np.uint8), self._prior[window])
        cv2.copyTo(footprint.range_m, wins.view(np.uint8), self._range_m[window])
        np.copyto(self._laid_at_m[window], np.float32(self._wear_m), where=wins)

    def snapshot(self, odom_T_base: Pose2) -> GroundView:
        """The ground around this pose. It shares no memory with the mosaic."""
        to_canvas = (np.linalg.inv(xy_from_uv(self._grid)) @ odom_T_base.matrix() @ xy_from_uv(VIEW_GRID))[:2]

        def read(layer: np.ndarray, method: int, outside: float = 0.0) -> np.ndarray:
            size = (VIEW_GRID.width, VIEW_GRID.height)
            return cv2.warpAffine(layer, to_canvas, size, flags=method | cv2.WARP_INVERSE_MAP, borderValue=outside)

        range_m = read(self._range_m, cv2.INTER_LINEAR, UNSEEN_M)
        return ground_view(read(self._rgb, cv2.INTER_LINEAR), range_m, read(self._prior, cv2.INTER_NEAREST))

    def _age(self, stamp_ns: int, odom_T_base: Pose2) -> None:
        last_ns, last_pose = self._last or (stamp_ns, odom_T_base)
        if stamp_ns >= last_ns:  # another camera's late frame is no further travel
            self._wear_m += math.dist(odom_T_base.xy, last_pose.xy) + WEAR_M_PER_S * (stamp_ns - last_ns) / 1e9
            self._last = stamp_ns, odom_T_base
        if self._wear_m > self._swept_at_m + SWEEP_EVERY_M:
            self._swept_at_m = self._wear_m
            np.copyto(self._range_m, np.float32(UNSEEN_M), where=self._laid_at_m < self._wear_m - MAX_WEAR_M)

    def _follow(self, odom_T_base: Pose2) -> None:
        """Scroll when the view around this pose would reach past the canvas."""
        offset_px = self._grid.to_uv(odom_T_base.xy) - (SIZE_PX - 1) / 2
        if np.abs(offset_px).max() * FINE_M_PER_PX < SLACK_M:
            return
        across, down = (round(offset) for offset in offset_px.tolist())
        left_m, top_m = self._grid.left_m + across * FINE_M_PER_PX, self._grid.top_m - down * FINE_M_PER_PX
        self._grid = Grid(left_m, top_m, FINE_M_PER_PX, SIZE_PX, SIZE_PX)
        self._rgb, self._prior, self._laid_at_m = (
            _scrolled(layer, across, down, 0) for layer in (self._rgb, self._prior, self._laid_at_m)
        )
        self._range_m = _scrolled(self._range_m, across, down, UNSEEN_M)

    def _gain(self, footprint: Footprint, wins: np.ndarray) -> float:
        """What evens out the camera's changing exposure, whose steps would look like edges on the ground."""
        sparse = np.s_[::6, ::6]
        shared = wins[sparse] & (self._range_m[footprint.window][sparse] < UNSEEN_M)
        if np.count_nonzero(shared) < 20:
            return 1.0
        old, new = (rgb[sparse][..., 1][shared] + 4.0 for rgb in (self._rgb[footprint.window], footprint.rgb))
        return float(np.clip(np.median(old / new) ** EXPOSURE_MATCH, 1 / MAX_GAIN, MAX_GAIN))


def _scrolled(layer: np.ndarray, across: int, down: int, blank: float) -> np.ndarray:
    def kept(shift: int) -> slice:
        return slice(max(shift, 0), max(SIZE_PX + min(shift, 0), 0))

    moved = np.full_like(layer, blank)
    moved[kept(-down), kept(-across)] = layer[kept(down), kept(across)]
    return moved
