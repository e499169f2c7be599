"""Views cut from an equirectangular panorama."""

from __future__ import annotations

import math
from dataclasses import replace

import cv2
import numpy as np

from crossview_ros.geometry.cameras import Camera, pinhole_camera
from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.poses import Pose2
from crossview_ros.training.datasets.sample import Sample

# The paper does not publish its ranges.
FIELD_OF_VIEW_RAD = (math.radians(60), math.radians(120))
MAX_PITCH_RAD = math.radians(15)
MAX_ROLL_RAD = math.radians(10)


def panorama_camera(width: int, height: int, horizon_row: float | None = None) -> Camera:
    """A full turn with square pixels. The horizon is counted from the top edge, and is the middle by default."""
    px_per_rad = width / math.tau
    cy = (height / 2 if horizon_row is None else horizon_row) - 0.5
    return Camera(width, height, px_per_rad, px_per_rad, (width - 1) / 2, cy, "equirectangular")


def with_unknown_heading(sample: Sample, rng: np.random.Generator) -> Sample:
    """Roll a level panorama by a random number of columns, so that its centre no longer gives the heading away."""
    width = sample.photo.shape[1]
    columns = int(rng.integers(width))
    return replace(
        sample,
        photo=np.roll(sample.photo, columns, axis=1),
        map_T_base=sample.map_T_base @ Pose2(yaw_rad=math.tau * columns / width),
        prior=replace(sample.prior, yaw_range_rad=math.pi),
    )


def gnomonic(sample: Sample, camera: Camera, yaw_rad: float, pitch_rad: float, roll_rad: float) -> Sample:
    """What `camera` would see from the panorama's place, in a base frame turned left by `yaw_rad`."""
    assert sample.base_T_optical is not None
    uv = _panorama_uv(sample, camera, camera.pixels(), yaw_rad, pitch_rad, roll_rad).astype(np.float32)
    uv[..., 1] = uv[..., 1].clip(0, sample.photo.shape[0] - 1)
    turn = Pose2(yaw_rad=yaw_rad)
    x, y = turn.inverse().apply(sample.base_T_optical[:2, 3])
    return replace(
        sample,
        photo=cv2.remap(sample.photo, uv[..., 0], uv[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP),
        camera=camera,
        base_T_optical=mount(x, y, sample.base_T_optical[2, 3], roll_rad, pitch_rad, 0.0),
        map_T_base=sample.map_T_base @ turn,
        prior=replace(sample.prior, centre=sample.prior.centre @ turn),
        view=None,
    )


def random_gnomonic(sample: Sample, width: int, height: int, rng: np.random.Generator) -> Sample:
    """A view of random field of view, yaw, pitch and roll that stays inside what the panorama covers."""
    field_of_view_rad, yaw_rad = rng.uniform(*FIELD_OF_VIEW_RAD), rng.uniform(-math.pi, math.pi)
    pitch_rad, roll_rad = rng.uniform(-1, 1, 2) * [MAX_PITCH_RAD, MAX_ROLL_RAD]
    outline = np.dstack(np.meshgrid(np.linspace(0, width - 1, 17), [0, height - 1]))
    for shrink in 0.9 ** np.arange(30):
        camera = pinhole_camera(width, height, shrink * field_of_view_rad)
        angles_rad = (yaw_rad, shrink * pitch_rad, shrink * roll_rad)
        rows = _panorama_uv(sample, camera, outline, *angles_rad)[..., 1]
        if rows.min() >= 0 and rows.max() <= sample.photo.shape[0] - 1:
            break
    return gnomonic(sample, camera, *angles_rad)


def _panorama_uv(
    sample: Sample, camera: Camera, uv: np.ndarray, yaw_rad: float, pitch_rad: float, roll_rad: float
) -> np.ndarray:
    assert sample.camera is not None and sample.base_T_optical is not None
    panorama_R_view = sample.base_T_optical[:3, :3].T @ mount(0.0, 0.0, 0.0, roll_rad, pitch_rad, yaw_rad)[:3, :3]
    return sample.camera.project(camera.rays(uv.astype(float)) @ panorama_R_view.T)[0]
