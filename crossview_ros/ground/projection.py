"""Lays one image on the ground plane."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.mounts import body_rotation, mount, mount_angles
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.movable import NO_PRIORS, PixelPriors, default_prior
from crossview_ros.ground.sampling import Sampler
from crossview_ros.ground.view import MAX_RANGE_M, VIEW_GRID, GroundView
from crossview_ros.measurements import Frame

# At twice the view's resolution, the interpolations that follow add up to just the blur that the view's pixels need.
FINE_M_PER_PX = VIEW_GRID.m_per_px / 2
REACH_M = MAX_RANGE_M + 3.0  # room for sway to draw distant ground into range
MAX_TILT_CHANGE_RAD = math.radians(1.0)
MAX_HEIGHT_CHANGE = 0.1
MIN_HEIGHT_M = 0.05
PRIOR_STEPS = 254  # a prior travels as a byte in which 0 means unseen


@dataclass(frozen=True, eq=False)
class Footprint:
    """One image on a window of a grid."""

    window: tuple[slice, slice]
    rgb: np.ndarray
    range_m: np.ndarray
    prior: np.ndarray  # uint8: 0 where unseen, else 1 + PRIOR_STEPS × the prior

    @property
    def seen(self) -> np.ndarray:
        return (self.prior > 0) & (self.range_m <= MAX_RANGE_M)


class Projector:
    """The lens is undone once, on to a patch of ground below the camera. Sway and pose are then one homography."""

    def __init__(self, camera: Camera, base_T_optical: np.ndarray, priors: PixelPriors = NO_PRIORS) -> None:
        roll_rad, pitch_rad, _ = mount_angles(base_T_optical)
        self._camera, self._height_m = camera, height_above_ground(base_T_optical)
        self._level_R_optical = mount(roll_rad=roll_rad, pitch_rad=pitch_rad)[:3, :3]
        self.priors = priors
        grid = self._extent()
        rays = self._rays(grid)
        uv, valid = camera.project(rays @ self._level_R_optical.astype(np.float32))
        range_m = _distances(grid.xs, grid.ys)
        valid &= range_m <= REACH_M
        self._sample = Sampler(uv, valid, (camera.width, camera.height), camera.wraps)

        mask, movable = priors.sized(camera)
        if mask is not None:
            valid &= self._sample(mask) == 255
        prior = default_prior(rays, self._height_m) if movable is None else self._sample(movable) / 255
        # Eroded, so that no colour is ever interpolated with one that was not seen.
        inner = cv2.erode(valid.astype(np.uint8), np.ones((3, 3)), borderType=cv2.BORDER_CONSTANT, borderValue=0)
        self._prior = inner * (1.5 + prior * PRIOR_STEPS).astype(np.uint8)
        optical_from_patch = self._level_R_optical.T @ _rays_from_ground(0, 0, self._height_m) @ xy_from_uv(grid)
        self._patch_from_optical = np.linalg.inv(optical_from_patch)
        left, top, width, height = cv2.boundingRect(inner)
        corners = [[u, v, 1] for u in (left - 1, left + width) for v in (top - 1, top + height)]
        self._corner_rays = corners @ optical_from_patch.T

    def suits(self, camera: Camera, base_T_optical: np.ndarray) -> bool:
        """Whether the patch still covers what this camera sees, at about the right resolution."""
        return (
            camera == self._camera
            and base_T_optical[2, :3] @ self._level_R_optical[2] > math.cos(MAX_TILT_CHANGE_RAD)
            and abs(base_T_optical[2, 3] / self._height_m - 1) < MAX_HEIGHT_CHANGE
        )

    def lay(self, rgb: np.ndarray, base_T_optical: np.ndarray, grid: Grid, grid_T_base: Pose2) -> Footprint:
        """The image on the part of the grid that it can reach."""
        x, y = grid_T_base.apply(base_T_optical[:2, 3])
        grid_R_optical = body_rotation(yaw_rad=grid_T_base.yaw_rad) @ base_T_optical[:3, :3]
        height_m = float(base_T_optical[2, 3])
        corners = self._corner_rays @ grid_R_optical.T
        reach = corners[:, :2] * height_m / np.maximum(-corners[:, 2:], 1e-9)
        ends = grid.to_uv(np.clip([reach.min(0), reach.max(0)], -MAX_RANGE_M, MAX_RANGE_M) + np.array([x, y]))
        left, top = np.clip(ends.min(0), 0, [grid.width - 1, grid.height - 1]).astype(int).tolist()
        right, bottom = np.clip(ends.max(0) + 2, [left + 1, top + 1], [grid.width, grid.height]).astype(int).tolist()

        window_to_grid = np.array([[1, 0, left], [0, 1, top], [0, 0, 1]])
        to_rays = grid_R_optical.T @ _rays_from_ground(x, y, height_m) @ xy_from_uv(grid) @ window_to_grid
        to_patch, size = self._patch_from_optical @ to_rays, (right - left, bottom - top)
        colour = cv2.warpPerspective(self._sample(rgb), to_patch, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        prior = cv2.warpPerspective(self._prior, to_patch, size, flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP)
        if height_m < 2 * MAX_RANGE_M * MAX_TILT_CHANGE_RAD:  # so low that sway lifts ground over the patch's horizon
            across, down, centre = to_patch[2]
            prior *= across * np.arange(size[0]) > -down * np.arange(size[1])[:, None] - centre
        range_m = _distances(grid.xs[left:right] - x, grid.ys[top:bottom] - y)
        return Footprint((slice(top, bottom), slice(left, right)), colour, range_m, prior)

    def _extent(self) -> Grid:
        """The fine grid around what the camera sees, found on a coarse one."""
        coarse = Grid.around(0.0, 0.0, 4 * FINE_M_PER_PX, round(REACH_M / FINE_M_PER_PX / 2))
        _, valid = self._camera.project(self._rays(coarse) @ self._level_R_optical.astype(np.float32))
        valid &= _distances(coarse.xs, coarse.ys) <= REACH_M
        if not valid.any():
            return Grid.around(0.0, 0.0, FINE_M_PER_PX, 32)
        left, top, width, height = cv2.boundingRect(valid.astype(np.uint8))
        left_m, top_m = coarse.to_xy(np.array([left, top]) - 2.5).tolist()
        return Grid(left_m, top_m, FINE_M_PER_PX, 4 * (width + 4), 4 * (height + 4))

    def _rays(self, grid: Grid) -> np.ndarray:
        rays = np.empty((grid.height, grid.width, 3), np.float32)
        rays[..., 0], rays[..., 1], rays[..., 2] = grid.xs, grid.ys[:, None], -self._height_m
        return rays


def project(frame: Frame, priors: PixelPriors = NO_PRIORS) -> GroundView:
    """What one image shows of the ground around the base."""
    projector = _projector(frame.camera, tuple(frame.base_T_optical.ravel()), priors)
    footprint = projector.lay(checked_rgb(frame), frame.base_T_optical, VIEW_GRID, Pose2())
    shape = (VIEW_GRID.height, VIEW_GRID.width)
    rgb, range_m, prior = np.zeros((*shape, 3), np.uint8), np.zeros(shape, np.float32), np.zeros(shape, np.uint8)
    for whole, part in ((rgb, footprint.rgb), (range_m, footprint.range_m), (prior, footprint.prior)):
        whole[footprint.window] = part
    return ground_view(rgb, range_m, prior)


def ground_view(rgb: np.ndarray, range_m: np.ndarray, prior: np.ndarray) -> GroundView:
    """The view in which everything that is unseen or out of range is blank."""
    seen = (prior > 0) & (range_m <= MAX_RANGE_M)
    movable = (np.maximum(prior, 1) - 1) * seen / np.float32(PRIOR_STEPS)
    return GroundView(cv2.copyTo(rgb, seen.view(np.uint8)), np.where(seen, range_m, np.float32(np.inf)), movable)


def checked_rgb(frame: Frame) -> np.ndarray:
    (height, width), camera = frame.rgb.shape[:2], frame.camera
    if (width, height) != (camera.width, camera.height):
        raise CrossviewError(
            f"the image is {width}×{height}, but its calibration is for {camera.width}×{camera.height}; "
            "give the calibration of this resolution"
        )
    return frame.rgb


def height_above_ground(base_T_optical: np.ndarray) -> float:
    height_m = float(base_T_optical[2, 3])
    if not (np.isfinite(base_T_optical).all() and height_m >= MIN_HEIGHT_M):
        raise CrossviewError(f"the camera's mount puts it {height_m:.2f} m above the ground; give its true height")
    return height_m


def xy_from_uv(grid: Grid) -> np.ndarray:
    """`Grid.to_xy` as a homogeneous matrix."""
    x, y = grid.to_xy(np.zeros(2))
    return np.array([[grid.m_per_px, 0, x], [0, -grid.m_per_px, y], [0, 0, 1]])


@lru_cache(maxsize=8)
def _projector(camera: Camera, base_T_optical: tuple[float, ...], priors: PixelPriors) -> Projector:
    return Projector(camera, np.reshape(base_T_optical, (4, 4)), priors)


def _rays_from_ground(x: float, y: float, height_m: float) -> np.ndarray:
    """Takes homogeneous ground points to rays from a camera above (x, y)."""
    return np.array([[1, 0, -x], [0, 1, -y], [0, 0, -height_m]])


def _distances(xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(xs, dtype=np.float32) + np.square(ys, dtype=np.float32)[:, None])
