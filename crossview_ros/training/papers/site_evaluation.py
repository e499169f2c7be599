"""Poses from AD-PoseNet or AD-MapNet: several dropout masks give a mean and a variance, which weighs it in a graph."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch

from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.poses import Pose2, wrap_rad
from crossview_ros.matching.papers import resized
from crossview_ros.model.hardware import pick_device
from crossview_ros.model.papers.ad_posenet import AdPoseNet, SiteDesign
from crossview_ros.model.weights import Weights
from crossview_ros.settings.model import ModelSettings
from crossview_ros.training.datasets.sample import Dataset
from crossview_ros.training.papers.regression import from_outputs, traversals_of
from crossview_ros.training.pose_graph import optimize
from crossview_ros.training.scoring import Answer

# The paper does not say how the variance enters. We weigh by its inverse, with a floor for masks that agree by chance.
_FLOOR = np.diag([1.0, 1.0, np.radians(2.0)]) ** 2


def regress(weights: Weights, settings: ModelSettings, data: Dataset, limit: int | None, seed: int) -> Iterator[Answer]:
    """A limit thins each traversal evenly, and odometry bridges the gaps."""
    network = AdPoseNet(SiteDesign(**weights.config))
    network.load_state_dict(weights.tensors)
    network.to(pick_device(settings)).eval()
    origin = np.zeros(2)
    if network.design.datum and data.datum:
        origin = LocalFrame(*data.datum).to_xy(*network.design.datum)
    chosen = set(data.spread(limit))
    for traversal in traversals_of(data):
        places = [at for at, index in enumerate(traversal.indices) if index in chosen]
        if not places:
            continue
        truths, poses, covariances = [], [], []
        for index in (traversal.indices[at] for at in places):
            rng = np.random.default_rng([seed, index])
            shot = data.shot(index, rng)
            samples = _dropout_samples(network, shot.photo, settings.dropout_samples, rng)
            x, y, yaw_rad = (samples.mean(axis=0) + np.append(origin, 0)).tolist()
            truths.append(shot.map_T_base)
            poses.append(Pose2(x, y, wrap_rad(yaw_rad)))
            covariances.append(np.diag(samples.var(axis=0)) + _FLOOR)
        odometry = traversal.odom_T_base
        optimized = odometry and optimize(poses, np.array(covariances), [odometry[at] for at in places])
        for at, (truth, pose, covariance) in enumerate(zip(truths, poses, covariances, strict=True)):
            spread_m = float(np.sqrt(np.trace((covariance - _FLOOR)[:2, :2])))
            yield Answer(truth, pose, covariance, spread_m, optimized=optimized[at] if optimized else None)


@torch.no_grad()
def _dropout_samples(network: AdPoseNet, rgb: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    design, device = network.design, network.movable.device
    photo = torch.from_numpy(resized(rgb, design.photo_width, design.photo_height)).to(device)
    normal = torch.from_numpy(rng.standard_normal((count, *photo.shape[:2]), np.float32)).to(device)
    return from_outputs(network(photo[None], normal).cpu().numpy(), design)
