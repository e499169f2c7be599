"""Where rays from a few viewpoints first meet a height field."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from crossview_ros.simulation.rasters import sample


@dataclass(frozen=True)
class Hits:
    """For each ray, (batch, 1, h, w)."""

    x_m: Tensor
    y_m: Tensor
    z_m: Tensor
    range_m: Tensor
    upright: Tensor  # it met the side of something, not the ground
    missed: Tensor


def cast(
    terrain_m: Tensor,
    solid_m: Tensor,
    half_m: float,
    origins: Tensor,
    rays: tuple[Tensor, Tensor, Tensor],
    ranges_m: Tensor,
    azimuths: int,
) -> Hits:
    """Trace rays, given as their origin's index, azimuth and slope, each (batch, 1, h, w).

    `origins` is (batch, count, 3). Each origin gets a fan of height profiles sampled at `ranges_m`. Along a profile the
    skyline only rises, so a ray's first hit is a binary search instead of a march.
    """
    source, azimuth_rad, slope = rays
    batch, count, steps, device = len(origins), origins.shape[1], len(ranges_m), origins.device
    angles = torch.arange(azimuths, device=device)[:, None] * (math.tau / azimuths)
    x_m, y_m, z_m = origins[..., None, None].unbind(2)
    fan_x, fan_y = ((at + ranges_m * part).flatten(1, 2) for at, part in ((x_m, angles.cos()), (y_m, angles.sin())))
    fields = torch.cat([terrain_m, solid_m], 1)
    ground, solid = sample(fields, fan_x[:, None], fan_y[:, None], half_m, "nearest").unbind(1)
    solid = solid * (ranges_m > 1.2)  # the robot is never inside what it drives past
    above = (ground + solid).view(batch, count, azimuths, steps) - z_m
    skyline = (above / ranges_m).cummax(-1).values.atan()

    # Lifting each profile above the last lets one search serve them all.
    profile = source * azimuths + (azimuth_rad * (azimuths / math.tau)).round().long() % azimuths
    lift = 4 * torch.arange(count * azimuths, device=device, dtype=torch.float64)
    sorted_angles = (skyline.view(batch, -1, steps) + lift[:, None]).flatten(1)
    found = torch.searchsorted(sorted_angles, (slope.atan().double() + 4 * profile).flatten(1)).view_as(profile)
    step = found - profile * steps
    missed, step = step >= steps, step.clamp(1, steps - 1)

    def at(values: Tensor, index: Tensor) -> Tensor:
        return values.flatten(1).gather(1, index.flatten(1)).view_as(index)

    index = profile * steps + step
    near_m, far_m = ranges_m[step - 1], ranges_m[step]
    clear, buried = slope * near_m - at(above, index - 1), at(above, index) - slope * far_m
    upright = (at(solid, index) > 0.05) & ~missed
    range_m = torch.where(upright | missed, far_m, near_m + (far_m - near_m) * clear / (clear + buried).clamp_min(1e-6))
    return Hits(
        torch.where(upright, at(fan_x, index), at(x_m, source) + range_m * azimuth_rad.cos()),
        torch.where(upright, at(fan_y, index), at(y_m, source) + range_m * azimuth_rad.sin()),
        at(z_m, source) + slope * range_m,
        range_m,
        upright,
        missed,
    )
