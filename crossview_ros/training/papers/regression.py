"""The recipes `ad-posenet` and `ad-mapnet` (Huang et al.), which learn one site by heart."""

from __future__ import annotations

from dataclasses import asdict, replace

import numpy as np
import torch
from torch import Tensor, nn

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.poses import Pose2, wrap_rad
from crossview_ros.ground.movable import PriorFiles, default_prior
from crossview_ros.matching.papers import resized
from crossview_ros.model.papers.ad_posenet import AdPoseNet, SiteDesign
from crossview_ros.model.weights import Weights
from crossview_ros.settings.ground import GroundSettings
from crossview_ros.training.datasets.sample import Dataset, Shot, Traversal
from crossview_ros.training.papers.feeding import Example, Feed

PAIR_GAP = 10
JITTER = 0.1
_SURVEYED = 64  # photos from which the site's middle and size are taken


def traversals_of(data: Dataset) -> list[Traversal]:
    if not (traversals := data.traversals()):
        raise CrossviewError(
            "ad-posenet and ad-mapnet learn a single site; give simulated, oxford, a bag, or a CSV of one site's photos"
        )
    return traversals


class RegressionRecipe:
    asam_rho = 0.0

    def __init__(
        self,
        name: str,
        data: Dataset,
        small: bool,
        ground: GroundSettings,
        batch_size: int,
        seed: int,
        device: torch.device,
    ) -> None:
        self._name, self._data, self._device, self.batch_size = name, data, device, batch_size
        # Each photo, then for AD-MapNet the one that is ten frames on, or back at a traversal's end.
        self._groups = [
            (index, order[at + PAIR_GAP if at + PAIR_GAP < len(order) else max(at - PAIR_GAP, 0)])
            for order in (traversal.indices for traversal in traversals_of(data))
            for at, index in enumerate(order)
        ]
        rng = np.random.default_rng(0)
        xy = np.array([data.shot(index, rng).map_T_base.xy for index in data.spread(_SURVEYED)])
        (east_m, north_m), scale_m = xy.mean(axis=0).tolist(), max(float(np.sqrt(xy.var(axis=0).mean())), 1.0)
        design = SiteDesign(east_m, north_m, scale_m, data.datum)
        if small:
            design = replace(design, photo_width=96, photo_height=64, encoder="resnet-small", imagenet=False)
        torch.manual_seed(seed)
        self._network = network = AdPoseNet(design)
        if design.imagenet:
            network.encoder.load_imagenet()
        prior = _movable(data.shot(0, rng), ground)
        network.movable.copy_(torch.from_numpy(resized(prior, design.photo_width, design.photo_height)))
        self.model: nn.Module = network.to(device)
        self._feed = Feed(self._example, len(self._groups), batch_size, seed)

    def optimizer(self) -> torch.optim.Optimizer:
        learned = self._network.loss_weights
        rest = [each for each in self.model.parameters() if each is not learned]
        groups: list[dict] = [{"params": rest, "weight_decay": 5e-4}, {"params": [learned]}]
        return torch.optim.Adam(groups, 1e-4 if self._network.design.imagenet else 1e-3)

    def batch(self, step: int, slots: range) -> list[Tensor]:
        return self._feed.batch(step, slots, self._device)

    def losses(self, batch: list[Tensor]) -> dict[str, Tensor]:
        photos, normal, truth = batch
        error = self._network(photos.flatten(0, 1), normal.flatten(0, 1)).view_as(truth) - truth
        errors = {"absolute": error} | ({"relative": error.diff(dim=1)} if self._name == "ad-mapnet" else {})
        return {
            name: (each.abs().reshape(-1, 2, 3).mean((0, 2)) * (-weights).exp() + weights).sum()
            for (name, each), weights in zip(errors.items(), self._network.loss_weights, strict=False)
        }

    def weights(self) -> Weights:
        return Weights(self._name, asdict(self._network.design), self.model.state_dict())

    def _example(self, index: int, rng: np.random.Generator) -> Example:
        design = self._network.design
        shots = [self._data.shot(each, rng) for each in self._groups[index][: 1 + (self._name == "ad-mapnet")]]
        photos = np.stack([_jittered(resized(s.photo, design.photo_width, design.photo_height), rng) for s in shots])
        truth = np.array([to_output(shot.map_T_base, design) for shot in shots], np.float32)
        return photos, rng.standard_normal(photos.shape[:3], np.float32), truth


def to_output(pose: Pose2, design: SiteDesign) -> list[float]:
    """The labels are planar, so height, and the log-quaternion's parts for roll and pitch, are 0."""
    x, y = (pose.xy - [design.east_m, design.north_m]) / design.scale_m
    return [x, y, 0.0, 0.0, 0.0, wrap_rad(pose.yaw_rad) / 2]


def from_outputs(outputs: np.ndarray, design: SiteDesign) -> np.ndarray:
    """(..., 6) → east, north and yaw."""
    return outputs[..., [0, 1, 5]] * [design.scale_m, design.scale_m, 2] + [design.east_m, design.north_m, 0]


def _movable(shot: Shot, ground: GroundSettings) -> np.ndarray:
    """`ground.movable` if it is set, else what the camera's geometry suggests."""
    if (given := PriorFiles("", ground.movable).of("").movable) is not None:
        return given.astype(np.float32) / 255
    if shot.camera is None or shot.base_T_optical is None:
        raise CrossviewError("dropout needs a prior: give the photos a camera, or --set ground.movable=IMAGE")
    rays = shot.camera.rays(shot.camera.pixels()) @ shot.base_T_optical[:3, :3].T
    return np.nan_to_num(default_prior(rays, shot.base_T_optical[2, 3]))


def _jittered(photo: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    brightness, contrast, saturation = rng.uniform(1 - JITTER, 1 + JITTER, 3).tolist()
    rgb = photo.astype(np.float32)
    grey = rgb.mean(axis=-1, keepdims=True)
    return (brightness * (grey.mean() + contrast * (grey - grey.mean() + saturation * (rgb - grey)))).clip(0, 255)
