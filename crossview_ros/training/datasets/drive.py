"""Your own bag as a data set."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.poses import Pose2
from crossview_ros.imagery.opening import open_imagery
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.messages.bags import Bag
from crossview_ros.messages.topics import TopicChoice, choose_topics
from crossview_ros.replay.recording import Recording
from crossview_ros.settings import Settings
from crossview_ros.training.datasets.keyframes import Keyframe, read_keyframes
from crossview_ros.training.datasets.sample import Dataset, Sample, Shot, Traversal, aerial_around, random_prior
from crossview_ros.training.pose_graph import optimize

RTK_SIGMA_M = 0.3
PRIOR_HALF_SIDE_M = 7.0
YAW_RANGE_RAD = math.radians(10)


class Drive(Dataset):
    aerial_m = 64.0

    def __init__(
        self, keyframes: Sequence[Keyframe], poses: Sequence[Pose2], imagery: ImagerySource, frame: LocalFrame
    ) -> None:
        self._keyframes, self._poses, self._imagery, self._frame = keyframes, poses, imagery, frame
        self.datum = frame.latitude, frame.longitude

    def __len__(self) -> int:
        return len(self._keyframes)

    def sample(self, index: int, rng: np.random.Generator) -> Sample:
        key, truth = self._keyframes[index], self._poses[index]
        prior = random_prior(truth, PRIOR_HALF_SIDE_M, YAW_RANGE_RAD, rng)
        aerial, grid = aerial_around(self._imagery, self._frame, truth.xy)
        return Sample(**vars(self.shot(index, rng)), aerial=aerial, grid=grid, prior=prior, view=key.view)

    def shot(self, index: int, rng: np.random.Generator) -> Shot:
        key = self._keyframes[index]
        return Shot(key.photo, key.camera, key.base_T_optical, self._poses[index])

    def traversals(self) -> list[Traversal]:
        return [Traversal(list(range(len(self))), [key.estimate.odom_T_base for key in self._keyframes])]


def sigma_m(covariance: np.ndarray) -> float:
    """Along the direction that is known least."""
    return math.sqrt(np.linalg.eigvalsh(covariance[:2, :2])[-1])


def smoothed(keyframes: Sequence[Keyframe]) -> list[Pose2]:
    """The trajectory that GNSS and odometry give with hindsight."""
    estimates = [key.estimate for key in keyframes]
    covariances = np.array([estimate.covariance for estimate in estimates])
    return optimize([each.map_T_base for each in estimates], covariances, [each.odom_T_base for each in estimates])


def open_drive(path: Path, settings: Settings) -> Drive:
    """The keyframes whose position RTK gives. Coarser fixes are no labels."""
    imagery = open_imagery(settings.imagery)
    with Bag(path) as bag:
        topics = choose_topics(bag.kinds, TopicChoice(), needs_camera_info=not settings.robot.calibration)
        keyframes, frame = read_keyframes(Recording(bag, topics), settings, imagery)
    poses = smoothed(keyframes)
    exact = [index for index, key in enumerate(keyframes) if sigma_m(key.estimate.covariance) < RTK_SIGMA_M]
    if not exact:
        raise CrossviewError(f"{path} has no fixes good to {RTK_SIGMA_M} m, so it has no labels; use `crossview adapt`")
    return Drive([keyframes[index] for index in exact], [poses[index] for index in exact], imagery, frame)
