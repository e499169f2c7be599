"""Photos of procedural worlds, rendered as they are asked for."""

from __future__ import annotations

import math
import threading
from collections.abc import Collection
from functools import cache

import numpy as np

from crossview_ros.geometry.cameras import Camera, pinhole_camera
from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.poses import Pose2
from crossview_ros.simulation.scene import Scene
from crossview_ros.simulation.sensors import wheel_odometry
from crossview_ros.training.datasets.panoramas import panorama_camera, with_unknown_heading
from crossview_ros.training.datasets.sample import Dataset, Sample, Traversal, random_prior

KINDS = ("town", "suburb", "country", "car_park", "park")
TRAINING_SEEDS, TEST_SEEDS = range(7_000_000, 7_000_010), range(8_000_000, 8_000_005)
PRIOR_HALF_SIDE_M = 12.0
YAW_RANGE_RAD = math.radians(10)
FORWARD, PANORAMA = pinhole_camera(384, 256, math.pi / 2), panorama_camera(512, 256)
MOUNT = mount(0.0, 0.0, 2.0, 0.0, 0.0, 0.0)
WEAVE = np.array([0.5, 0.5, 0.05])  # about the lane: metres along and across it, and radians


class Simulated(Dataset):
    """Forward photos, or panoramas, along the roads of several worlds. Training and test share no world."""

    VARIANTS = ("forward", "panorama", "known-heading", "one-site")
    aerial_m = 64.0

    def __init__(self, training: bool, variants: Collection[str] = ()) -> None:
        self._seeds = TRAINING_SEEDS if training else TEST_SEEDS
        self._variants = variants

    def __len__(self) -> int:
        return 100 * len(self._seeds)

    def sample(self, index: int, rng: np.random.Generator) -> Sample:
        site = _site(self._seeds[index % len(self._seeds)])
        truth = site.pose(rng.uniform(0, site.length_m), rng)
        known_heading = "known-heading" in self._variants
        if "forward" in self._variants or "panorama" not in self._variants:
            return site.sample(truth, FORWARD, 0.0 if known_heading else YAW_RANGE_RAD, rng)
        sample = site.sample(truth, PANORAMA, 0.0, rng)
        return sample if known_heading else with_unknown_heading(sample, rng)


class SimulatedSite(Dataset):
    """Forward photos, a metre apart, of passes along one road. The test is one more pass."""

    aerial_m = Simulated.aerial_m

    def __init__(self, training: bool) -> None:
        self._site = site = _site(TEST_SEEDS[0])
        self._poses: list[Pose2] = []
        self._traversals = []
        for seed in (1, 2, 3, 4) if training else (0,):
            rng = np.random.default_rng(seed)
            poses = [site.pose(along_m, rng) for along_m in np.arange(0, site.length_m)]
            rows = np.array([[pose.x, pose.y, pose.yaw_rad] for pose in poses])
            rows[:, 2] = np.unwrap(rows[:, 2])
            odometry = list(wheel_odometry(np.arange(len(poses)) / 4, rows, "wheels", rng))
            self._traversals.append(Traversal(list(range(len(self), len(self) + len(poses))), odometry))
            self._poses += poses

    def __len__(self) -> int:
        return len(self._poses)

    def sample(self, index: int, rng: np.random.Generator) -> Sample:
        return self._site.sample(self._poses[index], FORWARD, YAW_RANGE_RAD, rng)

    def traversals(self) -> list[Traversal]:
        return self._traversals


class _Site:
    def __init__(self, seed: int) -> None:
        self._scene = Scene(seed, KINDS[seed % len(KINDS)])
        self._aerial = self._scene.aerial()
        self._scene.photo(FORWARD, MOUNT, Pose2())  # the first photo builds the land
        self._along_m = np.append(0, np.linalg.norm(np.diff(self._scene.route, axis=0), axis=1).cumsum())
        self.length_m = float(self._along_m[-1])

    def pose(self, along_m: float, rng: np.random.Generator) -> Pose2:
        xs, ys = (np.interp(along_m + np.array([-1, 0, 1]), self._along_m, axis) for axis in self._scene.route.T)
        return Pose2(xs[1], ys[1], math.atan2(ys[2] - ys[0], xs[2] - xs[0])) @ Pose2(*rng.uniform(-WEAVE, WEAVE))

    def sample(self, truth: Pose2, camera: Camera, yaw_range_rad: float, rng: np.random.Generator) -> Sample:
        photo = self._scene.photo(camera, MOUNT, truth)
        prior = random_prior(truth, PRIOR_HALF_SIDE_M, yaw_range_rad, rng)
        return Sample(photo, camera, MOUNT, truth, *self._aerial, prior)


_built, _building = cache(_Site), threading.Lock()


def _site(seed: int) -> _Site:
    with _building:  # a world takes seconds, so no two threads should build the same one
        return _built(seed)
