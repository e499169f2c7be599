"""Labels from votes that are made up here, so that the right answer is known."""

import numpy as np
import pytest

from crossview_ros.errors import CrossviewError
from crossview_ros.estimate import Estimate
from crossview_ros.geometry.poses import Pose2
from crossview_ros.matching.interface import PoseScores
from crossview_ros.training.adaptation.adapting import split
from crossview_ros.training.adaptation.labelling import OFFSETS, label, sharpened
from crossview_ros.training.datasets.keyframes import Keyframe

# East, then north: each leg shows only where it lies across the road.
TRUTH = [Pose2(2.0 * i, 0) for i in range(30)] + [Pose2(60, 2.0 * i, np.pi / 2) for i in range(30)]


def drive(bias, sigma_m):
    coarse = [Pose2(*(pose.xy + bias), pose.yaw_rad) for pose in TRUTH]
    covariance = np.diag([sigma_m, sigma_m, 0.03]) ** 2
    estimates = [Estimate(0, pose, covariance, truth, None) for pose, truth in zip(coarse, TRUTH, strict=True)]
    return [Keyframe(None, None, None, None, estimate) for estimate in estimates], coarse


def ridge(index, offset):
    across = OFFSETS.ys[:, None] - offset[1] if index < 30 else OFFSETS.xs[None] - offset[0]
    return np.broadcast_to(3 - 0.5 * (across / 0.5) ** 2, (OFFSETS.height, OFFSETS.width))


def errors_m(poses):
    return np.array([np.linalg.norm(pose.xy - truth.xy) for pose, truth in zip(poses, TRUTH, strict=True)])


def test_weak_and_partly_wrong_votes_find_the_whole_drive():
    rng, bias = np.random.default_rng(0), np.array([4.0, -3.0])
    votes = np.array([ridge(i, -bias if rng.random() < 0.6 else rng.uniform(-12, 12, 2)) for i in range(60)])
    poses, sigmas_m = label(*drive(bias, 4.0), votes)
    assert errors_m(poses).max() < 0.3
    assert np.median(sigmas_m) < 1


def test_a_narrow_peak_outvotes_a_higher_but_broad_one():
    def bump(x, y, sigma_m):
        return np.exp(-0.5 * ((OFFSETS.xs - x) ** 2 + (OFFSETS.ys[:, None] - y) ** 2) / sigma_m**2)

    log_ratio = 6 * bump(-4, 2, 0.8) + 9 * bump(6, -4, 5.0) - 5
    row, column = np.divmod(sharpened(PoseScores(log_ratio[None], np.zeros(1), OFFSETS)).argmax(), OFFSETS.width)
    assert [OFFSETS.xs[column], OFFSETS.ys[row]] == pytest.approx([-4, 2], abs=0.4)


def test_without_votes_the_labels_stay_on_gnss_and_say_so():
    poses, sigmas_m = label(*drive([4.0, -3.0], 4.0), np.zeros((60, OFFSETS.height, OFFSETS.width)))
    assert errors_m(poses) == pytest.approx(5, abs=0.1)
    assert sigmas_m.min() > 3


def test_rtk_overrules_the_votes():
    poses, _ = label(*drive([0.0, 0.0], 0.03), np.array([ridge(i, [2.0, 2.0]) for i in range(60)]))
    assert errors_m(poses).max() < 0.01


def test_ground_near_the_held_back_stretch_is_not_trained_on():
    there_and_back = [Pose2(x) for x in [*range(150), *range(150, 100, -1)]]
    trainable, held_back = split(there_and_back)
    assert held_back == list(range(160, 200))
    assert trainable == list(range(81))
    with pytest.raises(CrossviewError, match="record at least 120 m"):
        split(there_and_back[:100])
