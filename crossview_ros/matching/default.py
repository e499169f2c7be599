"""The default matcher: the network on a device, between NumPy and NumPy."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch
from torch import Tensor

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2, wrap_rad
from crossview_ros.ground.view import GroundView
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.matching.interface import (
    MAX_RADIUS_M,
    RADII_M,
    YAW_RANGES_DEG,
    Match,
    PoseScores,
    Query,
    SearchWindow,
)
from crossview_ros.matching.map_cache import MapCache, Square, blended
from crossview_ros.matching.replaying import GPU_LOCK, Function, Replayed
from crossview_ros.matching.resampling import resample
from crossview_ros.matching.search import Found, search
from crossview_ros.matching.uncertainty import Calibration
from crossview_ros.model.encoder import Encoder
from crossview_ros.model.hardware import pick_device, pick_dtype
from crossview_ros.model.layout import BLOCK_PX, CELL_M, CELL_PX, FINE_PX, VIEW_PX, YAW_STEPS
from crossview_ros.model.network import (
    COVERAGE_CHANNEL,
    VIEW_TOKENS,
    Architecture,
    MapFeatures,
    Network,
    ground_picture,
    map_picture,
)
from crossview_ros.model.packing import pack_linears
from crossview_ros.model.weights import Weights
from crossview_ros.settings.model import ModelSettings

if TYPE_CHECKING:
    from crossview_ros.geometry.local_frame import LocalFrame

RECIPE = "default"
_LEAST_SEEN = 0.005  # of the view: 10 m²
_LEAST_IMAGED = 0.1  # of the ground that the view shows
_LOOK_WEIGHT = 0.7  # of each of two looks at one image, which share most of their errors
_FINE_RADIUS_M = 36.0  # the fine lattice has eight times the poses, which a wider search has no memory for
_ENCODER_PREFIX = "encoder."

# A search's raw result on the host, the yaws and places that it tried, and which of those poses have imagery.
Located = tuple[Found, np.ndarray, Grid, np.ndarray | None]


def pack(network: Network, calibration: Calibration, tuned_encoder: Encoder | None = None) -> Weights:
    """What a weights file holds. The encoder is in it only if training changed it."""
    tensors = network.state_dict() | (tuned_encoder.state_dict(prefix=_ENCODER_PREFIX) if tuned_encoder else {})
    config = {"architecture": asdict(network.architecture), "calibration": asdict(calibration)}
    return Weights(RECIPE, config, {name: tensor.half() for name, tensor in tensors.items()})


def unpack(weights: Weights, encoder_path: str = "") -> tuple[Encoder, Network, Calibration]:
    fields = weights.config["architecture"]
    network = Network(Architecture(**fields | {"taps": tuple(fields["taps"])}))
    encoder = Encoder(network.architecture.taps, encoder_path)
    tuned = {name: tensor for name, tensor in weights.tensors.items() if name.startswith(_ENCODER_PREFIX)}
    network.load_state_dict({name: tensor for name, tensor in weights.tensors.items() if name not in tuned})
    if tuned:
        encoder.load_state_dict({name.removeprefix(_ENCODER_PREFIX): tensor for name, tensor in tuned.items()})
    return encoder, network, Calibration(**weights.config["calibration"])


class DefaultMatcher:
    needs_heading = False
    needs_calibration = True
    takes_second_look = True

    def __init__(self, weights: Weights, settings: ModelSettings, refine: bool = True) -> None:
        encoder, network, self.calibration = unpack(weights, settings.encoder)
        self.device = pick_device(settings)
        self.dtype = pick_dtype(settings, self.device)
        self.encoder = encoder.to(self.device, self.dtype).eval()
        self.network = network.to(self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network.eval().requires_grad_(False)
        for part in (self.encoder, *self.network.children()):
            if part is not self.network.pose_query:  # refinement takes its gradients
                pack_linears(part)
        self._samples, self._refine = settings.dropout_samples, refine
        self.on_stage: Callable[[str], object] = lambda stage: None  # called as each ends, except in a CUDA graph
        self._exclusive: AbstractContextManager = nullcontext()
        self._update: Function = self._search
        if self.device.type == "cuda":
            self._exclusive, self._update = GPU_LOCK, Replayed(self._search, self.device)

    def on(self, imagery: ImagerySource, frame: LocalFrame) -> BoundMatcher:
        return BoundMatcher(self, MapCache(imagery, frame, self.encode_block))

    @torch.no_grad()
    def encode_block(self, rgb: np.ndarray, valid: np.ndarray) -> MapFeatures:
        with self._exclusive:
            colours, imaged = (torch.from_numpy(array).to(self.device) for array in (rgb, valid))
            return self.network.encode_map(map_picture(self.encoder, _colours(colours), imaged[None, None]))

    @torch.no_grad()
    def locate(self, query: Query, features: Callable[[Square], MapFeatures | None]) -> Located | None:
        window, square = query.window, Square.around(query.window)
        gains = self.calibration.gains()
        has_fine_stage = self.network.architecture.fine_stage and gains[1:].any()
        split = 2 if has_fine_stage and window.radius_m <= _FINE_RADIUS_M else 1
        yaws_rad = _yaws(window, split)
        reach = math.ceil(window.radius_m / CELL_M)
        # The search is centred on the cell corner nearest the window's centre.
        shift = np.rint((window.centre.xy - square.centre_m) / CELL_M).astype(int)
        origin_m = square.centre_m + shift * CELL_M
        numbers = [*(window.centre.xy - origin_m), max(window.sigma_m, CELL_M / 2), *(shift * CELL_M)]
        normal = np.random.default_rng(abs(query.stamp_ns)).standard_normal(
            (self._samples, 1, VIEW_TOKENS, VIEW_TOKENS)
        )
        grid = Grid.around(origin_m[0], origin_m[1], CELL_M / split, 2 * split * reach + 1)
        given = np.zeros((len(yaws_rad), 1), np.float32)
        if query.second_look:
            gains *= _LOOK_WEIGHT
            given = _LOOK_WEIGHT * resample(query.second_look, yaws_rad, grid).reshape(len(yaws_rad), -1)
        with self._exclusive:
            if (aerial := features(square)) is None:
                return None
            side = VIEW_PX // CELL_PX + 2 * reach
            cells, rasters = _crop(aerial.cells, shift, side), (aerial.fine, aerial.ridges)[:split]
            fine = [_crop(each, shift * (CELL_PX // FINE_PX), 2 * side) for each in rasters if each is not None]
            small = (torch.tensor(each).float() for each in (normal, yaws_rad, numbers, gains, given))
            outputs = self._update(*_tensors(query.view), *small, aerial.tokens, cells, *fine)
            found, coverage = Found(*(tensor.cpu() for tensor in outputs)), cells[0, COVERAGE_CHANNEL].float().cpu()
        imaged = _imaged(query.view.seen, coverage.numpy(), yaws_rad[::split])
        if imaged is not None:
            imaged = imaged[np.ix_(*(np.arange(count) // split for count in found.log_ratio.shape))]
            if self.calibration.cautious_scores:  # which lifted the poses without imagery, too
                found.log_ratio.masked_fill_(torch.from_numpy(~imaged), 0)
        return found, yaws_rad, grid, imaged

    def warm_up(self) -> None:
        """Plan a drive's kernels now, so that no frame waits for that. A GPU captures a graph for each window."""
        noise = np.random.default_rng(0).integers(0, 256, (BLOCK_PX, BLOCK_PX, 3), np.uint8)
        block = self.encode_block(noise, np.ones(noise.shape[:2], bool))
        radii_m = RADII_M if self.device.type == "cuda" else RADII_M[:-1]
        windows = list(itertools.product(radii_m, YAW_RANGES_DEG))
        for (radius_m, yaw_range_deg), rows in zip(windows, np.linspace(1, VIEW_PX, len(windows)), strict=True):
            range_m = np.ones((VIEW_PX, VIEW_PX), np.float32)
            range_m[round(rows) :] = np.inf  # a CPU plans for each number of seen tokens
            view = GroundView(noise[:VIEW_PX, :VIEW_PX], range_m, np.zeros_like(range_m))
            self.locate(
                Query(0, view, SearchWindow(Pose2(), radius_m, math.radians(yaw_range_deg))),
                lambda square: blended(square, {(0, 0): block}),
            )

    def _search(self, rgb: Tensor, range_m: Tensor, movable: Tensor, *rest: Tensor) -> Found:
        normal, yaws_rad, numbers, gains, given, *rasters = rest
        aerial = MapFeatures(*rasters)
        picture = ground_picture(self.encoder, _colours(rgb), range_m[None, None])
        self.on_stage("encoder")
        ground = self.network.encode_ground(picture, movable[None, None], normal, aerial.tokens)
        self.on_stage("attention and dropout")
        cautious = self.calibration.cautious_scores
        return search(self.network, ground, aerial, yaws_rad, numbers, gains, given, self._refine, cautious)


class BoundMatcher:
    def __init__(self, matcher: DefaultMatcher, cache: MapCache) -> None:
        self._matcher, self._cache = matcher, cache

    @property
    def problem(self) -> str:
        return self._cache.problem

    def prepare(self, window: SearchWindow) -> None:
        if not window.radius_m <= MAX_RADIUS_M:
            raise CrossviewError(f"a search radius of {window.radius_m:g} m is over the limit of {MAX_RADIUS_M:g} m")
        self._cache.prepare(Square.around(window))

    def match(self, query: Query) -> Match | None:
        if query.view.seen.mean() < _LEAST_SEEN or not (result := self._matcher.locate(query, self._cache.features)):
            return None
        found, yaws_rad, grid, imaged = result
        if imaged is not None and not imaged.any():  # the imagery ends before the search begins
            return None
        calibration = self._matcher.calibration
        east, north, yaw_rad = found.pose.tolist()
        evidence = float(found.evidence) / (2 * _LOOK_WEIGHT if query.second_look else 1)  # as it was calibrated
        probability = calibration.probability(evidence)
        return Match(
            query,
            PoseScores(found.log_ratio.numpy(), yaws_rad, grid, imaged),
            Pose2(grid.xs.mean() + east, grid.ys.mean() + north, wrap_rad(yaw_rad)),
            calibration.covariance(found.covariance.double().numpy(), probability, query.window, grid.m_per_px),
            probability,
            float(found.sample_poses[:, :2].var(0, correction=0).sum().sqrt()),
            evidence,
        )


def _yaws(window: SearchWindow, split: int) -> np.ndarray:
    """The coarse stage's yaws, with each step split into so many."""
    step_rad = math.tau / YAW_STEPS
    reach = max(math.ceil(window.yaw_range_rad / step_rad), 1)
    count = min(2 * reach + 1, YAW_STEPS)
    steps = np.arange(split * count if count == YAW_STEPS else split * (count - 1) + 1) / split
    return window.centre.yaw_rad + step_rad * (steps - count // 2)


def _imaged(seen: np.ndarray, coverage: np.ndarray, yaws_rad: np.ndarray) -> np.ndarray | None:
    """The poses at which the view overlaps imagery. The scores cannot tell, as an FFT leaves no exact zeros."""
    if coverage.min() > 0.5:
        return None
    side = VIEW_PX // CELL_PX
    footprint = cv2.resize(seen.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)
    turns = (cv2.getRotationMatrix2D(((side - 1) / 2,) * 2, math.degrees(yaw_rad), 1) for yaw_rad in yaws_rad)
    overlaps = [cv2.matchTemplate(coverage, cv2.warpAffine(footprint, m, (side, side)), cv2.TM_CCORR) for m in turns]
    return np.array(overlaps) > _LEAST_IMAGED * footprint.sum()


def _crop(raster: Tensor, shift: np.ndarray, side: int) -> Tensor:
    """The square of `side` pixels whose centre is `shift` pixels east and north of the raster's."""
    margin = (raster.shape[-1] - side) // 2
    east, north = shift.tolist()
    return torch.nn.functional.pad(raster, (-margin - east, east - margin, north - margin, -margin - north))


def _tensors(view: GroundView) -> list[Tensor]:
    return [torch.tensor(array) for array in (view.rgb, view.range_m, view.movable)]


def _colours(rgb: Tensor) -> Tensor:
    return rgb.permute(2, 0, 1)[None] / 255
