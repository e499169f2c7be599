"""A flat, textured world that any camera can photograph quickly and exactly."""

import math
from functools import cache

import cv2
import numpy as np

from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.view import VIEW_GRID
from crossview_ros.measurements import Frame

GRID = Grid.around(0.0, 0.0, 0.05, 1024)  # repeats in both directions
PINHOLE = Camera(480, 270, 250.0, 250.0, 239.5, 134.5)
BARREL = Camera(480, 270, 260.0, 262.0, 236.0, 138.0, "plumb_bob", (-0.28, 0.07, 0.001, -0.002, 0.0))
FISHEYE = Camera(400, 400, 110.0, 110.0, 199.5, 199.5, "equidistant", (0.02, -0.01, 0.0, 0.0))
PANORAMA = Camera(640, 320, 640 / math.tau, 640 / math.tau, 319.5, 159.5, "equirectangular")
FRONT = mount(1.0, 0.1, 1.6, pitch_rad=math.radians(6))
SKY = (190, 210, 235)


@cache
def texture():
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(GRID.width), np.fft.fftfreq(GRID.width)))
    spectrum = np.fft.fft2(np.random.default_rng(0).normal(size=frequency.shape))
    noise = np.fft.ifft2(spectrum / (frequency + 0.01) * np.exp(-((frequency / 0.12) ** 2))).real
    return np.clip(120 + noise[..., None] / noise.std() * [34, 30, 24], 0, 255).astype(np.uint8)


@cache
def _rays(camera):
    doubled = camera.resized(2 * camera.width, 2 * camera.height)
    return np.nan_to_num(doubled.rays(doubled.pixels())).astype(np.float32)


def ground_at(xy):
    return cv2.remap(texture(), (GRID.to_uv(xy) % GRID.width).astype(np.float32), None, 1, borderMode=cv2.BORDER_WRAP)


def photo(camera, base_T_optical, map_T_base):
    rays = cv2.transform(_rays(camera), Pose2(yaw_rad=map_T_base.yaw_rad).matrix() @ base_T_optical[:3, :3])
    height_m = np.float32(base_T_optical[2, 3])
    foot = GRID.to_uv(map_T_base.apply(base_T_optical[:2, 3])) % GRID.width
    reach_px = height_m / np.float32(GRID.m_per_px) / np.maximum(-rays[..., 2], np.float32(0.01))
    u, v = rays[..., 0] * reach_px + np.float32(foot[0]), np.float32(foot[1]) - rays[..., 1] * reach_px
    rgb = cv2.remap(texture(), u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    cv2.copyTo(_sky(rgb.shape), (rays[..., 2] > -0.02).view(np.uint8), rgb)
    return cv2.resize(rgb, (camera.width, camera.height), interpolation=cv2.INTER_AREA)


@cache
def _sky(shape):
    return np.full(shape, SKY, np.uint8)


def frame(time_s, map_T_base, camera=PINHOLE, true_mount=FRONT, told_mount=None, edit=None, name="camera"):
    """Rendered on first use, with a little sensor noise. `edit` changes the picture."""
    stamp_ns = round(time_s * 1e9)

    def decode():
        rgb = photo(camera, true_mount, map_T_base)
        rgb = cv2.add(rgb, np.random.default_rng(abs(stamp_ns)).integers(0, 2, rgb.shape, np.uint8))
        return edit(rgb) if edit else rgb

    return Frame(stamp_ns, camera, true_mount if told_mount is None else told_mount, decode, name)


def arc(speed_m_s, turn_rad_s, rate_hz, count):
    """Times and poses at a steady speed and rate of turn."""
    step = Pose2(yaw_rad=turn_rad_s / rate_hz / 2) @ Pose2(speed_m_s / rate_hz, 0, turn_rad_s / rate_hz / 2)
    pose = Pose2(3.0, -2.0, 0.4)
    for index in range(count):
        yield index / rate_hz, pose
        pose = pose @ step


def true_view(map_T_base):
    """The ground on the view's grid, each pixel the mean of what it covers."""
    fine = Grid.around(0.0, 0.0, VIEW_GRID.m_per_px / 4, VIEW_GRID.width * 4)
    rgb = ground_at(map_T_base.apply(np.stack(np.meshgrid(fine.xs, fine.ys), axis=-1)))
    return cv2.resize(rgb, (VIEW_GRID.width, VIEW_GRID.height), interpolation=cv2.INTER_AREA)


def likeness(view, map_T_base, within_m=8.0):
    """The correlation with the truth of what was seen from nearby."""
    near = view.range_m < within_m
    return np.corrcoef(view.rgb[near][:, 1], true_view(map_T_base)[near][:, 1])[0, 1]


def with_bonnet(rgb):
    rows, columns = np.ogrid[: rgb.shape[0], : rgb.shape[1]]
    rgb[rows > rgb.shape[0] * (0.8 + 0.3 * (columns / rgb.shape[1] - 0.5) ** 2)] = 200, 20, 20
    return rgb
