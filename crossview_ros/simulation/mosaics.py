"""Ground views rendered straight from a world: one ray for each pixel of the view, from the frame nearest to it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from crossview_ros.ground.movable import default_prior
from crossview_ros.ground.view import MAX_RANGE_M, VIEW_GRID
from crossview_ros.simulation import conditions
from crossview_ros.simulation.appearance import Land, exposed
from crossview_ros.simulation.dice import Dice
from crossview_ros.simulation.rasters import blur, centres, look_up, sample
from crossview_ros.simulation.rays import cast

FRAMES = 12
_TABLE_STEP_M = 0.25


@dataclass(frozen=True)
class Rig:
    """A random camera for each view of a batch; every field is (batch, 1, 1, 1)."""

    height_m: Tensor
    half_fov_rad: Tensor
    yaw_rad: Tensor  # from the direction of travel
    base_yaw_rad: Tensor  # likewise: a lone photo's base frame faces wherever the photo does
    ahead_m: Tensor
    nearest_m: Tensor  # the ground at the bottom of the image
    focal_px: Tensor
    frames: Tensor

    @staticmethod
    def draw(dice: Dice) -> Rig:
        single, panoramic = dice.chance(0.58) > 0, dice.uniform(0, 1)
        panoramic = panoramic < torch.where(single, 0.36, 0.08)
        height_m = torch.where(dice.chance(0.75) > 0, dice.uniform(1.3, 3.0), dice.uniform(0.4, 1.3))
        narrow = torch.where(dice.chance(0.85) > 0, dice.uniform(45, 115), dice.uniform(120, 220))
        turned = (panoramic & single) | (dice.chance(0.1) > 0)
        yaw_rad = torch.where(turned, dice.uniform(-math.pi, math.pi), 0.1 * dice.normal())
        return Rig(
            height_m,
            torch.where(panoramic, 361, narrow).deg2rad() / 2,
            yaw_rad,
            torch.where(single | (dice.chance(0.5) > 0), yaw_rad, 0),
            dice.uniform(0, 2) * ~single,
            height_m * dice.uniform(0.8, 2.6) * torch.where(panoramic, 1, 1.55),
            torch.where(panoramic, dice.uniform(140, 350), dice.uniform(150, 1100)),
            torch.where(single, 1, (2 + dice.uniform(0, 2 * FRAMES)).long().clamp_max(FRAMES)),
        )


class Rendered(NamedTuple):
    """As in `GroundView`, but (batch, channels, 224, 224)."""

    rgb: Tensor
    range_m: Tensor
    movable: Tensor
    upright: Tensor  # bool: the pixel shows something that stands up, not the ground where it is drawn


def render(land: Land, trail: Tensor, rig: Rig, dice: Dice) -> Rendered:
    """`trail` is (batch, FRAMES, 3): the robot's poses in the land's frame, newest first."""
    size, half_m = VIEW_GRID.width, land.rgb.shape[-1] * VIEW_GRID.m_per_px / 2
    x_m, y_m, yaw_rad = trail[..., None, None].unbind(2)
    x_m, y_m = x_m + rig.ahead_m * yaw_rad.cos(), y_m + rig.ahead_m * yaw_rad.sin()
    base = trail[:, :1, 0, None, None], trail[:, :1, 1, None, None], yaw_rad[:, :1] + rig.base_yaw_rad

    # Where odometry believes each frame was, in the base frame. The error grows with age.
    age = torch.arange(FRAMES, device=dice.device).view(1, -1, 1, 1)
    cos, sin, stretch = base[2].cos(), base[2].sin(), 1 + 0.015 * dice.normal()
    believed_x = stretch * (cos * (x_m - base[0]) + sin * (y_m - base[1]))
    believed_y = stretch * (cos * (y_m - base[1]) - sin * (x_m - base[0]))
    believed_yaw = yaw_rad - base[2] + 0.001 * dice.normal() * age
    view_x, view_y = centres(size, VIEW_GRID.m_per_px, dice.device)
    dx, dy = torch.broadcast_tensors(view_x - believed_x, view_y - believed_y)
    ranges_m, axis = dx.hypot(dy), believed_yaw + rig.yaw_rad
    depths_m = dx * axis.cos() + dy * axis.sin()
    bottom = torch.where(rig.half_fov_rad < 1.1, depths_m, ranges_m) > rig.nearest_m
    sees = (depths_m >= ranges_m * rig.half_fov_rad.clamp_max(math.pi).cos() - 1e-4) & bottom & (age < rig.frames)
    range_m, source = ranges_m.where(sees & (ranges_m < MAX_RANGE_M), math.inf).min(1, keepdim=True)
    seen = range_m.isfinite()
    distance_m, bearing = ranges_m.gather(1, source).clamp(0.3, 40), dy.gather(1, source).atan2(dx.gather(1, source))

    def of_frame(values: Tensor) -> Tensor:
        return look_up(values.transpose(1, 2), source)

    # The true ray: the mount is mismeasured, the body sways, and the ground slopes.
    careless = dice.uniform(0, 1) * torch.where(rig.frames == 1, 1.0, 0.5)
    off_axis = bearing - of_frame(axis)
    pitch, roll = (careless * (0.017 * dice.normal() + 0.007 * dice.normal(FRAMES)) for _ in range(2))
    slope = of_frame(pitch) * off_axis.cos() + of_frame(roll) * off_axis.sin() - rig.height_m / distance_m
    hills_m = 0.15 * careless * dice.noise(land.rgb.shape[-1], 150)
    flat = dice.chance(0.1)  # a painted world keeps the network from relying on things that stand up
    terrain_m = (land.terrain_m * dice.uniform(0, 1.3) + hills_m) * (1 - flat)
    z_m = sample(terrain_m, x_m.transpose(1, 2), y_m.transpose(1, 2), half_m).transpose(1, 2)
    z_m = z_m + rig.height_m * (0.15 * careless * dice.normal()).exp()
    rays = source, bearing + of_frame(yaw_rad - believed_yaw), slope
    steps_m = torch.cat([torch.arange(1, 101, device=dice.device) / 4, 26 * 1.06 ** age.flatten()])
    hits = cast(terrain_m, land.solid_m * (1 - flat), half_m, torch.cat([x_m, y_m, z_m], 2)[..., 0], rays, steps_m, 512)
    surfaces = torch.cat([land.rgb, land.roughness, land.vehicles, terrain_m], 1)
    rgb, roughness, vehicle, foot_m = sample(surfaces, hits.x_m, hits.y_m, half_m).split([3, 1, 1, 1], 1)
    sides = conditions.upright_gain(hits.z_m - foot_m, vehicle, hits.x_m + 0.7 * hits.y_m, dice)
    rgb = torch.where(hits.upright, rgb * sides, rgb)
    depression = rig.height_m / distance_m
    rgb = conditions.wet(rgb, (roughness < 0.04) & ~hits.upright, off_axis, depression, dice)

    # Grass and walls have texture of their own in the image, which projection draws out into streaks.
    image_x, image_y = off_axis * 30 + 7 * source, depression * dice.uniform(8, 40)
    streaks = sample(dice.texture(256) + 0.15 * dice.noise(256, 4, 3), image_x, image_y, 20.0)
    rgb = rgb * (streaks * (roughness * (1 + hits.upright) * dice.uniform(0.3, 1.8) * (1 - flat))).exp()
    ahead_m = dice.uniform(6, 22) / dice.chance(0.12)
    followed = (distance_m * off_axis.cos() > ahead_m) & ((ahead_m * off_axis.tan() - dice.normal()).abs() < 0.95)
    tail_m = rig.height_m * (1 - ahead_m.clamp_max(50) / distance_m)
    tail = conditions.upright_gain(tail_m, torch.ones_like(tail_m), 8 * off_axis, dice)
    rgb = torch.where(followed, dice.uniform(0.05, 0.9) * tail * (0.2 * streaks).exp(), rgb)
    rgb = conditions.with_drops(rgb, off_axis, depression, dice)
    glare = 0.12 * dice.normal() * (bearing + dice.uniform(0, 7)).cos() + 0.008 * dice.normal() * (distance_m - 10)
    rgb = rgb * (of_frame(0.06 * dice.uniform(0, 1) * dice.normal(FRAMES)) + glare).exp()

    footprint_m = (distance_m.square() / (rig.height_m * rig.focal_px)).clamp_max(5)
    taps = [view_x + bearing.cos() * footprint_m * t for t in (-0.8, -0.4, 0, 0.4, 0.8)]
    taps_y = [view_y + bearing.sin() * footprint_m * t for t in (-0.8, -0.4, 0, 0.4, 0.8)]
    smeared = torch.stack([sample(rgb, x, y, VIEW_GRID.top_m) for x, y in zip(taps, taps_y, strict=True)]).mean(0)
    level = (smeared * seen).mean((1, 2, 3), keepdim=True) / seen.float().mean((2, 3), keepdim=True).clamp_min(1e-3)
    smeared = conditions.clipped(smeared * (0.4 / level.clamp_min(0.05)) ** 0.55, dice)  # automatic exposure
    rgb = exposed(blur(smeared, dice.uniform(0.2, 0.7), 2), dice)
    return Rendered(rgb * seen, range_m, _movable(distance_m, rig.height_m) * seen, (hits.upright | followed) & seen)


def _movable(distance_m: Tensor, height_m: Tensor) -> Tensor:
    ranges_m = np.arange(0, 41, _TABLE_STEP_M)
    heights_m = height_m.flatten().tolist()
    table = [default_prior(np.stack([ranges_m, 0 * ranges_m, 0 * ranges_m - h], -1), h) for h in heights_m]
    rows = torch.from_numpy(np.array(table)).to(height_m.device)[:, None, :, None]
    return look_up(rows, (distance_m / _TABLE_STEP_M).long())
