"""KITTI raw with the aerial images and splits of Shi and Li (2022)."""

from __future__ import annotations

import math
from collections.abc import Collection
from pathlib import Path, PurePosixPath

import numpy as np

from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.poses import Pose2
from crossview_ros.geometry.resampling import resample
from crossview_ros.training.datasets.layout import Layout
from crossview_ros.training.datasets.sample import Dataset, Sample, uniform_prior

# These are the benchmark's own constants, which every published figure assumes.
M_PER_PX = 156543.03392 * math.cos(math.radians(49.015)) / 2**19
CROP = Grid.around(0.0, 0.0, M_PER_PX, 512)
GNSS_T_CAMERA = Pose2(1.08, -0.26)
CAMERA_HEIGHT_M = 1.65
MAX_SHIFT_M = 20.0
MAX_TURN_RAD = math.radians(10)
EXPECTED = (
    "train_files.txt, test1_files.txt, test2_files.txt, satmap/DAY/DRIVE/*.png, raw_data/DAY/calib_cam_to_cam.txt, "
    "raw_data/DAY/DRIVE/image_02/data/*.png and raw_data/DAY/DRIVE/oxts/data/*.txt"
)


class Kitti(Dataset):
    """The aerial crop is centred on a prior within ±20 m and ±10°, and turned so that the prior heads along +x."""

    VARIANTS = ("cross-area", "unknown-heading")
    MARKERS = ("satmap", "raw_data", "train_files.txt", "test1_files.txt")
    aerial_m = CROP.width * M_PER_PX

    def __init__(self, root: Path, training: bool, variants: Collection[str] = ()) -> None:
        self._layout = Layout(root, EXPECTED)
        self._max_turn_rad = math.pi if "unknown-heading" in variants else MAX_TURN_RAD
        name = "train" if training else "test2" if "cross-area" in variants else "test1"
        self._frames = self._layout.parse(
            self._layout.file(f"{name}_files.txt"),
            lambda words: (PurePosixPath(words[0]), None if training else [float(words[i]) for i in (1, 2, 3)]),
        )

    def __len__(self) -> int:
        return len(self._frames)

    def sample(self, index: int, rng: np.random.Generator) -> Sample:
        name, listed = self._frames[index]
        forward, left, turn = listed or rng.uniform(-1, 1, 3)
        photo = self._layout.image(f"raw_data/{name.parent}/image_02/data/{name.name}")
        oxts = self._layout.file(f"raw_data/{name.parent}/oxts/data/{name.stem}.txt")
        tile_T_camera = Pose2(yaw_rad=self._layout.parse(oxts, lambda words: float(words[5]))[0]) @ GNSS_T_CAMERA
        crop_T_camera = Pose2(yaw_rad=turn * self._max_turn_rad) @ Pose2(forward * MAX_SHIFT_M, left * MAX_SHIFT_M)
        tile = self._layout.image(f"satmap/{name}")
        return Sample(
            photo,
            self._camera(name.parts[0], photo),
            mount(0.0, 0.0, CAMERA_HEIGHT_M, 0.0, 0.0, 0.0),
            crop_T_camera,
            resample(tile, Grid.around(0.0, 0.0, M_PER_PX, len(tile)), CROP, tile_T_camera @ crop_T_camera.inverse()),
            CROP,
            uniform_prior(Pose2(), MAX_SHIFT_M, self._max_turn_rad),
        )

    def _camera(self, day: str, photo: np.ndarray) -> Camera:
        def parse(words: list[str]) -> list[float]:
            return [float(words[i]) for i in (1, 6, 3, 7)] if words[0] == "P_rect_02:" else []

        path = self._layout.file(f"raw_data/{day}/calib_cam_to_cam.txt")
        for fx, fy, cx, cy in filter(None, self._layout.parse(path, parse)):
            return Camera(photo.shape[1], photo.shape[0], fx, fy, cx, cy)
        raise self._layout.error(f"{path} has no P_rect_02")
