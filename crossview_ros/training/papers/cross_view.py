"""The recipes `cross-attention` (Yuan et al.) and `unconstrained` (Wollam et al.)."""

from __future__ import annotations

import math
from dataclasses import asdict, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from crossview_ros.geometry.poses import Pose2
from crossview_ros.geometry.resampling import resample
from crossview_ros.matching.papers import NETWORKS, camera_pose, crop_grid, crop_pose, resized
from crossview_ros.model.papers.cross_attention import CrossAttention
from crossview_ros.model.papers.two_views import Design
from crossview_ros.model.papers.unconstrained import Unconstrained
from crossview_ros.model.weights import Weights
from crossview_ros.training.datasets.panoramas import random_gnomonic
from crossview_ros.training.datasets.sample import Dataset, Sample, half_side_m
from crossview_ros.training.papers.feeding import Example, ExampleDropout, Feed

INFORMED = 64
UNIFORM = 2 * INFORMED
GNOMONIC_SIZE = (384, 256)


def design_for(name: str, data: Dataset, small: bool) -> Design:
    """The published sizes: those of VIGOR for panoramas, and of Oxford RobotCar for other photos."""
    sample = data.sample(0, np.random.default_rng(0))
    design = Design(data.aerial_m, min(half_side_m(sample.prior.radius_m), data.aerial_m / 2))
    if name == "unconstrained":
        design = replace(design, panoramic=False, photo_width=GNOMONIC_SIZE[0], cells=16)
    elif not _is_panorama(sample):
        design = replace(design, panoramic=False, photo_width=240, photo_height=160)
        if data.aerial_m / sample.grid.m_per_px > 500:  # coarser imagery would only be enlarged
            design = replace(design, aerial_px=512)
    if not small:
        return design
    return replace(
        design,
        aerial_px=128,
        photo_width=128 if design.panoramic else 96,
        photo_height=64,
        encoder="resnet-small",
        imagenet=False,
        cells=design.cells // 2,
        width=64,
        layers=2,
    )


def as_seen_by(name: str, sample: Sample, rng: np.random.Generator) -> Sample:
    """`unconstrained` is trained and tested on random views of panoramas; `cross-attention` is given the heading."""
    if name == "unconstrained" and _is_panorama(sample):
        return random_gnomonic(sample, *GNOMONIC_SIZE, rng)
    if name == "cross-attention" and sample.prior.yaw_range_rad >= math.pi:
        centre = replace(sample.prior.centre, yaw_rad=sample.map_T_base.yaw_rad)
        return replace(sample, prior=replace(sample.prior, centre=centre, yaw_range_rad=0.0))
    return sample


class CrossViewRecipe:
    def __init__(
        self, name: str, design: Design, data: Dataset, batch_size: int, seed: int, device: torch.device
    ) -> None:
        torch.manual_seed(seed)
        self._name, self._data, self._device = name, data, device
        self._network = network = NETWORKS[name](design)
        if design.imagenet:
            network.views.ground.load_imagenet()
            network.views.aerial.load_imagenet()
        self._dropout = ExampleDropout(design.dropout)
        self._dropout.install(network)
        self._feed = Feed(self._example, len(data), batch_size, seed)
        self.model: nn.Module = network.to(device)
        self.batch_size, self.asam_rho = batch_size, 2.0 if name == "cross-attention" else 0.0

    def optimizer(self) -> torch.optim.Optimizer:
        """The published rates are for encoders that start from ImageNet."""
        encoders = [each for name, each in self.model.named_parameters() if ".resnet." in name]
        rest = [each for name, each in self.model.named_parameters() if ".resnet." not in name]
        rate, encoder_rate = (1e-4, 1e-5) if self._network.design.imagenet else (1e-3, 1e-3)
        groups: list[dict] = [{"params": rest}, {"params": encoders, "lr": encoder_rate}]
        return torch.optim.AdamW(groups, rate, weight_decay=1e-4)

    def batch(self, step: int, slots: range) -> list[Tensor]:
        return self._feed.batch(step, slots, self._device)

    def losses(self, batch: list[Tensor]) -> dict[str, Tensor]:
        photo, aerial, pose, luck, seeds = batch
        self._dropout.seed(seeds)
        if isinstance(self._network, CrossAttention):
            return _cell_losses(self._network, photo, aerial, pose)
        return _pose_losses(self._network, photo, aerial, pose, luck)

    def weights(self) -> Weights:
        return Weights(self._name, asdict(self._network.design), self.model.state_dict())

    def _example(self, index: int, rng: np.random.Generator) -> Example:
        design, sample = self._network.design, as_seen_by(self._name, self._data.sample(index, rng), rng)
        base_T_camera = camera_pose(sample.base_T_optical)
        map_T_crop = crop_pose(sample.prior.centre @ base_T_camera, self._network.needs_heading)
        if not self._network.needs_heading:  # or roads that all run one way would give the heading away
            map_T_crop = map_T_crop @ Pose2(yaw_rad=rng.integers(4) * math.pi / 2)
        crop_T_camera = map_T_crop.inverse() @ sample.map_T_base @ base_T_camera
        uv = crop_grid(design, design.cells).to_uv(crop_T_camera.xy).clip(-0.499, design.cells - 0.501)
        return (
            resized(sample.photo, design.photo_width, design.photo_height),
            resample(sample.aerial, sample.grid, crop_grid(design, design.aerial_px), map_T_crop),
            np.array([*uv, crop_T_camera.yaw_rad], np.float32),
            rng.random((UNIFORM + INFORMED, 4), np.float32),
            np.array(rng.integers(2**62)),
        )


def _is_panorama(sample: Sample) -> bool:
    return sample.camera is not None and sample.camera.wraps


def _cell_losses(network: CrossAttention, photo: Tensor, aerial: Tensor, pose: Tensor) -> dict[str, Tensor]:
    logits, offsets = network(photo, aerial)
    corner = (pose[:, :2] + 0.5).floor()
    cell = (corner[:, 1] * network.design.cells + corner[:, 0]).long()
    offset = offsets[torch.arange(len(cell)), cell]
    return {"cell": F.cross_entropy(logits, cell), "offset": F.mse_loss(offset, pose[:, :2] + 0.5 - corner)}


def _pose_losses(
    network: Unconstrained, photo: Tensor, aerial: Tensor, pose: Tensor, luck: Tensor
) -> dict[str, Tensor]:
    """The query predictor tells the true pose from negatives, two uniform ones for each that the regions suggest."""
    encoded = network(photo, aerial)
    logits, true_region = encoded.regions.flatten(1), network.region_of(pose)
    suggested, count = logits.detach().softmax(1), logits.shape[1]
    uniform, informed = luck[..., 0].split([UNIFORM, INFORMED], 1)
    drawn = [(uniform * count).long(), torch.searchsorted(suggested.cumsum(1), informed.contiguous())]
    regions = torch.cat(drawn, 1).clamp_max(count - 1)
    poses = torch.cat([pose[:, None], network.poses_in(regions, luck[..., 1:])], 1)
    # Without dividing by the density of the draws, the score would learn only what the regions have missed.
    density = (UNIFORM + INFORMED * count * suggested).gather(1, torch.cat([true_region[:, None], regions], 1))
    scores = network.score(encoded, poses) - density.log()
    return {"region": F.cross_entropy(logits, true_region), "query": -scores.log_softmax(1)[:, 0].mean()}
