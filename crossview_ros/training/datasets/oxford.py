"""Oxford RobotCar with the stitched aerial map and splits of Xia et al. (2022)."""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

import numpy as np

from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.poses import Pose2, rotation, wrap_rad
from crossview_ros.geometry.resampling import resample
from crossview_ros.training.datasets.layout import Layout
from crossview_ros.training.datasets.sample import Dataset, Sample, Shot, Traversal, uniform_prior

MAP = "satellite_map_new.png"
M_PER_PX = 0.09240351462361521
TILE_PX = 800
# The authors' control points: UTM easting and northing, then the map's column and row.
CONTROL_POINTS = np.array(
    [
        [619400, 5736195, 900, 900],
        [619400, 5734600, 492, 18168],
        [620795, 5736195, 15966, 1260],
        [620795, 5734600, 15553, 18528],
        [620100, 5735400, 8255, 9688],
    ]
)
# Nominal: the centre camera after the benchmark's crop, whose images keep their slight distortion.
CAMERA = Camera(1200, 800, 964.83, 964.83, 603.79, 484.41)
CAMERA_HEIGHT_M = 1.52
TESTS = ("test1", "test2", "test3")
EXPECTED = (
    f"{MAP}, TRAVERSAL/ground/*.png (1200×800), training.txt, train_yaw.npy, test1_j.txt, test2_j.txt, test3_j.txt, "
    "test_yaw.npy and, for the pose regressors, lookup_training.txt and lookup_test.txt"
)


class Oxford(Dataset):
    """The heading is given. Training tiles lie at random around the camera; test tiles on a half-overlapping grid."""

    VARIANTS = TESTS
    MARKERS = (MAP, "training.txt", "test1_j.txt")
    aerial_m = TILE_PX * M_PER_PX

    def __init__(self, root: Path, training: bool, variants: Collection[str] = ()) -> None:
        self._layout = layout = Layout(root, EXPECTED)
        self._training = training
        lists = {"training": "training.txt"} if training else {test: f"{test}_j.txt" for test in TESTS}
        rows = [
            (part, *row)
            for part, name in lists.items()
            for row in layout.parse(layout.file(name), lambda words: (words[0], float(words[2]), float(words[3])))
        ]
        yaws_path = layout.file("train_yaw.npy" if training else "test_yaw.npy")
        try:
            labelled = list(zip(rows, np.load(yaws_path), strict=True))
        except (ValueError, EOFError):
            raise layout.error(f"{yaws_path} does not hold one yaw for each of the {len(rows)} photos") from None
        origin = CONTROL_POINTS[0, :2]
        surveyed = np.c_[CONTROL_POINTS[:, :2] - origin, np.ones(len(CONTROL_POINTS))]
        affine = np.linalg.lstsq(surveyed, CONTROL_POINTS[:, 2:], rcond=None)[0]
        self._photos, self._poses = [], []
        for (part, photo, *utm), clockwise_from_west_rad in labelled:
            if training or not variants or part in variants:
                column, row = np.append(utm - origin, 1) @ affine
                self._photos.append(photo)
                self._poses.append(
                    Pose2(column * M_PER_PX, -row * M_PER_PX, wrap_rad(math.pi - clockwise_from_west_rad))
                )

    def __len__(self) -> int:
        return len(self._photos)

    @cached_property
    def _map(self) -> np.ndarray:
        return self._layout.image(MAP)

    def sample(self, index: int, rng: np.random.Generator) -> Sample:
        truth = self._poses[index]
        quarter_m = self.aerial_m / 4
        if self._training:
            centre = truth.xy + rotation(rng.uniform(0, math.tau))[0] * rng.uniform(0, quarter_m * math.sqrt(2))
        else:
            centre = np.round(truth.xy / (2 * quarter_m)) * 2 * quarter_m
        x, y = np.round(centre / M_PER_PX) * M_PER_PX
        grid = Grid.around(x, y, M_PER_PX, TILE_PX)
        aerial = resample(self._map, Grid(0.0, 0.0, M_PER_PX, self._map.shape[1], self._map.shape[0]), grid)
        prior = uniform_prior(Pose2(x, y, truth.yaw_rad), quarter_m, 0.0)
        return Sample(**vars(self.shot(index, rng)), aerial=aerial, grid=grid, prior=prior)

    def shot(self, index: int, rng: np.random.Generator) -> Shot:
        photo = self._layout.image(self._photos[index])
        if photo.shape[:2] != (CAMERA.height, CAMERA.width):
            raise self._layout.error(f"{self._photos[index]} is {photo.shape[1]}×{photo.shape[0]}")
        return Shot(photo, CAMERA, mount(0.0, 0.0, CAMERA_HEIGHT_M, 0.0, 0.0, 0.0), self._poses[index])

    def traversals(self) -> list[Traversal]:
        """The lists are shuffled; the look-up table has each photo's time stamp."""
        lookup = self._layout.file("lookup_training.txt" if self._training else "lookup_test.txt")
        stamps = dict(self._layout.parse(lookup, lambda words: (words[1], int(Path(words[0]).stem))))
        if unlisted := set(self._photos) - set(stamps):
            raise self._layout.error(f"{lookup} does not list {min(unlisted)}")
        days: dict[str, list[int]] = {}
        for index in sorted(range(len(self)), key=lambda index: stamps[self._photos[index]]):
            days.setdefault(self._photos[index].split("/")[0], []).append(index)
        return [Traversal(indices) for indices in days.values()]
