"""A few fixed pictures of noise with arbitrary poses, which a network can only learn by heart."""

import math
import signal
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch

from crossview_ros.geometry.cameras import pinhole_camera
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.poses import Pose2
from crossview_ros.training import trainer
from crossview_ros.training.datasets.sample import Dataset, Sample, Traversal, random_prior
from crossview_ros.training.papers.cross_view import CrossViewRecipe, design_for

# Off the base's origin and turned, so that confusing the camera with the robot would show.
MOUNT = mount(2.0, -1.0, 1.5, 0.0, 0.1, 0.7)


def blotches(rng, width, height):
    return cv2.resize(rng.integers(1, 256, (4, 4, 3), np.uint8), (width, height))


class SmallDataset(Dataset):
    aerial_m = 64.0

    def __init__(self, count=4):
        rng = np.random.default_rng(0)
        self.samples = []
        for _ in range(count):
            truth = Pose2(*rng.uniform(-50, 50, 2), rng.uniform(-2.5, 2.5))
            prior = random_prior(truth, 12.0, math.radians(10), rng)
            grid = Grid.around(truth.x, truth.y, 0.5, 256)
            camera = pinhole_camera(96, 64, math.pi / 2)
            self.samples.append(
                Sample(blotches(rng, 96, 64), camera, MOUNT, truth, blotches(rng, 256, 256), grid, prior)
            )

    def __len__(self):
        return len(self.samples)

    def sample(self, index, rng):
        return self.samples[index]

    def traversals(self):
        return [Traversal(list(range(len(self))), [sample.map_T_base for sample in self.samples])]


def tiny_recipe(name, data):
    aerial_px = 64 if name == "cross-attention" else 128  # eight tokens to a side
    design = replace(
        design_for(name, data, True), aerial_px=aerial_px, cells=8, photo_width=48, photo_height=32, layers=1
    )
    return CrossViewRecipe(name, design, data, 4, 0, torch.device("cpu"))


if __name__ == "__main__":  # OUT STEPS [STEP]: a run that tests start under torchrun, or have killed before a step
    torch.set_default_dtype(torch.float64)
    recipe = tiny_recipe("cross-attention", SmallDataset(6))
    if sys.argv[3:]:
        trainer._CHECKPOINT_PERIOD_S = 0
        batch = recipe.batch
        recipe.batch = lambda step, slots: (
            signal.raise_signal(signal.SIGKILL) if step == int(sys.argv[3]) else batch(step, slots)
        )
    trainer.train(recipe, trainer.Run(Path(sys.argv[1]), int(sys.argv[2]), 0, {}, mixed_precision=False))
