"""The two cross-view papers' networks behind the matcher interface. They read the photo as it is, unprojected."""

from __future__ import annotations

import logging
import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch

from crossview_ros.geometry.cameras import Camera, pinhole_camera
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.mounts import mount_angles
from crossview_ros.geometry.poses import Pose2
from crossview_ros.geometry.resampling import resample
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.matching.interface import Match, Query, SearchWindow
from crossview_ros.matching.papers_scores import Belief, sigma_m, to_match, touched
from crossview_ros.measurements import Frame
from crossview_ros.model.hardware import pick_device
from crossview_ros.model.papers.crop_window import CropWindow
from crossview_ros.model.papers.cross_attention import CrossAttention
from crossview_ros.model.papers.two_views import Design
from crossview_ros.model.papers.unconstrained import Unconstrained
from crossview_ros.model.weights import Weights
from crossview_ros.settings.model import ModelSettings

if TYPE_CHECKING:
    from crossview_ros.geometry.local_frame import LocalFrame

NETWORKS: dict[str, type[CrossAttention | Unconstrained]] = {
    "cross-attention": CrossAttention,
    "unconstrained": Unconstrained,
}
_BLOCK_M = 32.0  # one read of the imagery serves every window centred in a square of this side
_BLOCKS_KEPT = 12
_RETRY_S = 5.0

log = logging.getLogger(__name__)


def camera_pose(base_T_optical: np.ndarray | None) -> Pose2:
    """`base_T_camera` on the ground plane. The networks locate the camera, and know nothing of the robot."""
    if base_T_optical is None:
        return Pose2()
    return Pose2(base_T_optical[0, 3], base_T_optical[1, 3], mount_angles(base_T_optical)[2])


def crop_pose(map_T_camera: Pose2, needs_heading: bool) -> Pose2:
    """`map_T_crop` for a prior: north-up, or turned so that the camera faces up."""
    return Pose2(map_T_camera.x, map_T_camera.y, map_T_camera.yaw_rad - math.pi / 2 if needs_heading else 0.0)


def crop_grid(design: Design, size: int) -> Grid:
    return Grid.around(0.0, 0.0, design.aerial_m / size, size)


def resized(photo: np.ndarray, width: int, height: int) -> np.ndarray:
    return cv2.resize(photo, (width, height), interpolation=cv2.INTER_AREA)


class PaperMatcher:
    needs_calibration = takes_second_look = False

    def __init__(self, weights: Weights, settings: ModelSettings) -> None:
        self.design, self._device = Design(**weights.config), pick_device(settings)
        self._network = NETWORKS[weights.recipe](self.design)
        self._network.load_state_dict(weights.tensors)
        self._network.to(self._device).eval().requires_grad_(False)
        self.needs_heading = self._network.needs_heading
        self._warned = False

    def on(self, imagery: ImagerySource, frame: LocalFrame) -> BoundPaperMatcher:
        return BoundPaperMatcher(self, imagery, frame)

    @torch.no_grad()
    def locate(self, query: Query, frame: Frame, rgb: np.ndarray, grid: Grid) -> Match | None:
        design, window = self.design, query.window
        base_T_camera = camera_pose(frame.base_T_optical)
        map_T_crop = crop_pose(window.centre @ base_T_camera, self.needs_heading)
        aerial = resample(rgb, grid, crop_grid(design, design.aerial_px), map_T_crop)
        if aerial.any(axis=-1).mean() < 0.25 or not np.ptp(aerial, axis=(0, 1)).any():
            return None
        cells, bins = crop_grid(design, design.cells), self._network.heading_bins
        middle, expected = (design.cells - 1) / 2, map_T_crop.inverse() @ window.centre @ base_T_camera
        centre = np.array([middle, middle, expected.yaw_rad], np.float32)
        inputs = self._photo(frame)[None], aerial[None], touched(window, base_T_camera, cells, bins), centre
        photos, aerials, regions, prior = (torch.from_numpy(array).to(self._device) for array in inputs)
        in_crop = CropWindow(regions, prior, sigma_m(window) / cells.m_per_px, window.yaw_range_rad)
        log_probability, best = (tensor.cpu().numpy() for tensor in self._network.locate(photos, aerials, in_crop))
        x, y = cells.to_xy(best[:2].astype(float))
        belief = Belief(log_probability, crop_grid(design, log_probability.shape[-1]), map_T_crop, design.reach_m)
        map_T_base = map_T_crop @ Pose2(x, y, float(best[2])) @ base_T_camera.inverse()
        return to_match(query, belief, base_T_camera, map_T_base, self._was_trained_for(frame.camera))

    def _photo(self, frame: Frame) -> np.ndarray:
        """A network that knows only ordinary photos is shown the 90° ahead of a panorama."""
        width, height, rgb = self.design.photo_width, self.design.photo_height, frame.rgb
        if frame.camera.wraps and not self.design.panoramic:
            ahead = pinhole_camera(width, height)
            uv = frame.camera.project(ahead.rays(ahead.pixels()))[0].astype(np.float32)
            return cv2.remap(rgb, uv[..., 0], uv[..., 1], cv2.INTER_LINEAR)
        return resized(rgb, width, height)

    def _was_trained_for(self, camera: Camera) -> bool:
        if camera.wraps or not self.design.panoramic:
            return True
        if not self._warned:
            log.warning("These weights know only panoramas, so no match is accepted; train on this camera's photos")
            self._warned = True
        return False


@dataclass(frozen=True, eq=False)
class _Block:
    rgb: np.ndarray
    grid: Grid
    problem: str
    read_at_s: float


class BoundPaperMatcher:
    def __init__(self, matcher: PaperMatcher, imagery: ImagerySource, frame: LocalFrame) -> None:
        self._matcher, self._imagery, self._frame = matcher, imagery, frame
        self._blocks: dict[tuple[int, int], _Block] = {}
        self.problem = ""

    def prepare(self, window: SearchWindow) -> None:
        key = _key(window)
        block = self._blocks.get(key)
        if block is None or (block.problem and time.monotonic() - block.read_at_s > _RETRY_S):
            design = self._matcher.design
            m_per_px = design.aerial_m / design.aerial_px / 2  # so that cropping blurs it no further
            size = math.ceil((math.sqrt(2) * design.aerial_m + _BLOCK_M) / m_per_px)
            grid = Grid.around(key[0] * _BLOCK_M, key[1] * _BLOCK_M, m_per_px, size)
            patch = self._imagery.read(self._frame, grid)
            block = _Block(patch.rgb * patch.valid[..., None], grid, patch.problem, time.monotonic())
        others = [item for item in self._blocks.items() if item[0] != key]
        self._blocks = dict([*others[1 - _BLOCKS_KEPT :], (key, block)])  # replaced whole, as another thread reads it
        self.problem = block.problem

    def match(self, query: Query) -> Match | None:
        block = self._blocks.get(_key(query.window))
        if block is None or query.frame is None:
            return None
        return self._matcher.locate(query, query.frame, block.rgb, block.grid)


def _key(window: SearchWindow) -> tuple[int, int]:
    return round(window.centre.x / _BLOCK_M), round(window.centre.y / _BLOCK_M)
