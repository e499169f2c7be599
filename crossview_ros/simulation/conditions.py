"""What spoils a real camera's view of the ground: dappled shade, parked cars, wet roads, drops and clipping."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from crossview_ros.simulation.appearance import Land
from crossview_ros.simulation.dice import Dice
from crossview_ros.simulation.rasters import blur, sample, shifted
from crossview_ros.simulation.worlds.world import Layer


def dappled(land: Land, layers: Tensor, dice: Dice) -> Land:
    """Hard shade with sun flecks, from the world's trees and from some that the imagery does not show."""
    size = layers.shape[-1]
    crowns = shifted(blur((layers[:, Layer.CANOPY, None] > 0).float(), 3.0), dice.normal(2) * 22)
    unmapped = (dice.noise(size, 35) - dice.uniform(-0.3, 1.5) + 0.5).clamp(0, 1) * dice.chance(0.45)
    leaves = dice.uniform(0.3, 1) * dice.noise(size, 1.6) + dice.uniform(0.3, 1) * dice.noise(size, 4.5)
    density = torch.maximum(crowns, unmapped)
    shadow = (2.5 * (dice.uniform(2.5, 4.5) * density - 2 + 0.8 * leaves)).clamp(0, 1) * (4 * density).clamp_max(1)
    depth, skylight = dice.chance(0.5) * dice.uniform(0.4, 0.8), dice.uniform(0, 0.22)
    light = 1 - shadow * depth * torch.cat([1 + skylight / 2, torch.ones_like(skylight), 1 - skylight], 1)
    beneath_cars = 1 - dice.uniform(0.5, 1.5) * blur(land.vehicles, 1.5, 3).clamp_max(0.5) * (1 - land.vehicles)
    return replace(land, rgb=land.rgb * light * beneath_cars)


def upright_gain(height_m: Tensor, vehicle: Tensor, along_m: Tensor, dice: Dice) -> Tensor:
    """The brightness of things that stand up, at a height above the ground and a distance along their side.

    A car is black beneath its sills, and has wheels, windows and glints. A hedge or a wall darkens towards its foot.
    """
    pattern = sample(dice.noise(64, 2), along_m, 3 * height_m, 12.0)
    wheels_or_glass = ((height_m < 0.6) & (pattern > 0.5)) | ((height_m > 1.0) & (pattern > -0.7))
    car = torch.where(height_m < 0.25, 0.15, torch.where(wheels_or_glass, 0.3, 1 + 2 * (pattern - 1.3).relu()))
    other = (dice.uniform(-0.8, 0.3) + dice.uniform(0, 0.4) * pattern).exp() * (0.6 + height_m).clamp(0.6, 1)
    return torch.where(vehicle > 0.3, car, other)


def wet(rgb: Tensor, smooth: Tensor, off_axis_rad: Tensor, depression: Tensor, dice: Dice) -> Tensor:
    """Smooth ground darkens, and at a grazing angle mirrors the sky and what stands against it."""
    wetness = dice.chance(0.1) * dice.uniform(0.4, 1) * smooth
    mirrored = (0.55 + 0.25 * sample(dice.noise(64, 2), off_axis_rad, 0.3 * depression, 1.5)).clamp(0.05, 1)
    return (rgb * (1 - 0.45 * wetness)).lerp(mirrored, wetness * 0.8 * (-6 * depression).exp())


def with_drops(rgb: Tensor, off_axis_rad: Tensor, depression: Tensor, dice: Dice) -> Tensor:
    """Drops stay on the lens, so a mosaic repeats them in every frame. Each shows a blur of somewhere else."""
    field = sample(dice.noise(128, 2.5), off_axis_rad, depression, 1.5)
    drops = (4 * (field - dice.uniform(0.6, 1.5))).clamp(0, 1) * dice.chance(0.06)
    return rgb.lerp(shifted(blur(rgb, 4.0), dice.normal(2) * 12), drops)


def clipped(rgb: Tensor, dice: Dice) -> Tensor:
    """A camera with little dynamic range: shade goes black, and sunlit paving white."""
    grey = rgb.mean(1, keepdim=True).clamp(1e-3, 0.7)
    steeper = rgb * (grey / 0.6) ** dice.uniform(0.1, 0.6) * dice.uniform(0.85, 1.35)
    return rgb.lerp(steeper.clamp_max(1.2), dice.chance(0.35))
