"""How a world looks on one date. The two views are dressed apart, so they differ as they do in life."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from crossview_ros.simulation.dice import Dice
from crossview_ros.simulation.rasters import blur, look_up, shifted
from crossview_ros.simulation.worlds.world import (
    HEIGHT_STEP_M,
    M_PER_PX,
    REGIONS_PER_MATERIAL,
    RELIEF_STEP_M,
    Layer,
    Material,
)

# For each material: how far its brightness and its hue change between dates, and how rough it looks.
_CHANGE = torch.tensor(
    [
        [0.17, 0.055, 0.09],  # grass
        [0.25, 0.08, 0.08],  # field
        [0.15, 0.04, 0.07],  # dirt
        [0.22, 0.045, 0.025],  # asphalt
        [0.10, 0.025, 0.03],  # concrete
        [0.20, 0.06, 0.18],  # foliage
        [0.15, 0.04, 0.03],  # building
        [0.35, 0.12, 0.16],  # ballast
    ]
).repeat_interleave(REGIONS_PER_MATERIAL, 0)


@dataclass(frozen=True)
class Land:
    """The ground view's world. Rasters are (batch, channels, size, size), and colours run from 0 to 1."""

    rgb: Tensor
    roughness: Tensor
    terrain_m: Tensor
    solid_m: Tensor
    vehicles: Tensor  # 1 where one stands


def from_above(layers: Tensor, photographed: Tensor, dice: Dice) -> Tensor:
    """The aerial photo of layers (batch, Layer.COUNT, size, size). Real photos keep their own texture and lean."""
    drawn = 1 - 0.85 * photographed
    rgb, _ = _weathered(layers[:, Layer.TOP : Layer.TOP + 3] / 255, layers, drawn, dice)
    paved = _channel(layers, Layer.REGION) // REGIONS_PER_MATERIAL == Material.ASPHALT
    open_sky = _channel(layers, Layer.CANOPY) == 0
    bleach = dice.chance(0.3) * dice.uniform(0, 0.6) * (0.5 + 0.5 * drawn)  # old asphalt is near white from the air
    rgb = rgb * (bleach * blur((paved & open_sky).float(), 0.8, 2)).exp()
    rgb, vehicles_m = _furnished(rgb, layers, 0, open_sky, dice)
    height_m = torch.maximum(_height_m(layers, Layer.SOLID) + vehicles_m, _height_m(layers, Layer.CANOPY))
    sunny = dice.chance(0.85) * torch.maximum(1 - photographed, dice.chance(0.6))
    rgb = rgb * _sunlight(height_m, height_m, sunny * dice.uniform(0.3, 0.88), dice)
    rgb = _leaning(rgb, height_m, dice.normal(2) * 0.13 * (1 - photographed))
    # From 0.1 m to 0.6 m a pixel, sharpened as providers do.
    rgb = blur(rgb, 0.3 + 1.4 * dice.uniform(0, 1) ** 2)
    rgb = rgb + dice.uniform(0, 1.2) * dice.chance(0.5) * (rgb - blur(rgb, 1.5))
    return exposed(rgb, dice)


def from_the_ground(layers: Tensor, photographed: Tensor, travel_rad: Tensor, dice: Dice) -> Land:
    """The same layers on another date, and in another season. `travel_rad` is the way that the road runs."""
    size = layers.shape[-1]
    solid_m, canopy_m = _height_m(layers, Layer.SOLID), _height_m(layers, Layer.CANOPY)
    rgb = torch.where(solid_m > 0, layers[:, Layer.TOP : Layer.TOP + 3], layers[:, Layer.GROUND : Layer.GROUND + 3])
    rgb = _simplified(_renewed(rgb / 255, layers, travel_rad, dice), photographed * dice.uniform(0, 0.13) ** 2)
    rgb = rgb + photographed * 0.05 * dice.normal(3) * torch.sin((rgb * 9 * dice.normal(3)).sum(1, keepdim=True))
    rebuilt = dice.chance(0.3) * (4 * (dice.noise(size, 70) - dice.uniform(0.6, 1.8))).clamp(0, 1)
    rgb = rgb.lerp(shifted(rgb, dice.normal(2) * 60), rebuilt)
    rgb, roughness = _weathered(rgb, layers, dice.uniform(0.6, 1.4), dice)
    region = _channel(layers, Layer.REGION).long()
    walls = (region // REGIONS_PER_MATERIAL == Material.BUILDING) & (solid_m > 0)
    plaster = (0.55 + 0.2 * dice.normal(1, 256) + 0.04 * dice.normal(3, 256)).clamp(0.1, 0.95)
    rgb = torch.where(walls, look_up(plaster, region), rgb)
    rgb, vehicles_m = _furnished(rgb, layers, 1, solid_m == 0, dice)

    # Crops, weeds and hedges come and go.
    grown = (region < Material.DIRT * REGIONS_PER_MATERIAL) * (dice.noise(size, 40) + 0.5 * dice.noise(size, 3) - 0.5)
    solid_m = solid_m + vehicles_m + grown.clamp(0, 1) * dice.chance(0.3) * dice.uniform(0, 1.2)
    leaves_m = canopy_m * (dice.noise(size, 4) > dice.uniform(-2.5, 0))
    shade = dice.chance(0.65) * dice.uniform(0.3, 0.85)
    rgb = rgb * _sunlight(torch.maximum(solid_m, leaves_m), solid_m, shade, dice)
    rgb = rgb * (1 - dice.uniform(0, 0.45) * blur((canopy_m > 0).float(), 3.0))
    terrain_m = blur(_channel(layers, Layer.RELIEF) - 128, 3.0) * RELIEF_STEP_M
    vehicles = vehicles_m > 0
    return Land(rgb, torch.where(walls | vehicles, 0.2, roughness), terrain_m, solid_m, vehicles.float())


def snowed(land: Land, layers: Tensor, dice: Dice) -> Land:
    """Snow on everything but the ploughed roads, which are wet and slushy. Training never sees it."""
    size = layers.shape[-1]
    road = _channel(layers, Layer.REGION) // REGIONS_PER_MATERIAL == Material.ASPHALT
    cover = (3 - 4 * blur(road.float(), 4.0, 8) + 0.8 * dice.texture(size)).clamp(0, 1) * (land.solid_m < 0.5)
    wet = blur(land.rgb, 2.0).mean(1, keepdim=True).expand_as(land.rgb) * 0.6
    return replace(land, rgb=wet.lerp(0.88 + 0.025 * dice.texture(size), cover))


def exposed(rgb: Tensor, dice: Dice) -> Tensor:
    """A camera's saturation, colour cast, exposure, haze and noise."""
    grey = rgb.mean(1, keepdim=True)
    rgb = (grey + (rgb - grey) * (0.3 * dice.normal() - 0.1).exp() * dice.chance(0.97)).clamp_min(1e-3)
    gain = 0.2 * dice.normal() + 0.055 * dice.normal(3) - dice.chance(0.2) * dice.uniform(0, 1.1)
    rgb = 0.5 * (2 * rgb) ** (0.2 * dice.normal()).exp() * gain.exp()
    rgb = rgb.clamp_max(0.7) + 0.3 * ((rgb - 0.7).clamp_min(0) / 0.3).tanh()
    rgb = rgb.lerp(0.8 + 0.07 * dice.normal(3), dice.uniform(0, 0.3) * dice.chance(0.3))
    return (rgb + dice.uniform(0, 0.012) * dice.normal(1, *rgb.shape[2:])).clamp(0, 1)


def _channel(layers: Tensor, index: int) -> Tensor:
    return layers[:, index : index + 1]


def _height_m(layers: Tensor, layer: Layer) -> Tensor:
    return _channel(layers, layer) * HEIGHT_STEP_M


def _renewed(rgb: Tensor, layers: Tensor, travel_rad: Tensor, dice: Dice) -> Tensor:
    """Stains and bare patches slide along the road, and verges creep. Else they would tell how far along it is."""
    material = _channel(layers, Layer.REGION) // REGIONS_PER_MATERIAL
    material = material.clamp_min(Material.DIRT)  # grass, crops and earth turn into each other
    along_px = torch.cat([travel_rad.cos(), travel_rad.sin()], 1) * dice.uniform(30, 70) * dice.normal().sign()
    slid, its_material = shifted(torch.cat([rgb, material], 1), along_px).split(3, 1)
    rgb = rgb.lerp(slid, (its_material == material) * dice.uniform(-0.5, 2).clamp(0, 1))
    creep_px = dice.chance(0.4) * dice.uniform(0, 3) * dice.noise(rgb.shape[-1], 70, 2)
    return shifted(rgb, creep_px, "bilinear")


def _simplified(rgb: Tensor, variance: Tensor) -> Tensor:
    """A guided filter: it takes out the faint texture that only the aerial photo has, and keeps edges."""
    mean = blur(rgb, 3.0, 6)
    spread = blur((rgb - mean).square().mean(1, keepdim=True), 2.0)
    return mean + (rgb - mean) * (spread + 1e-8) / (spread + variance + 1e-8)


def _weathered(rgb: Tensor, layers: Tensor, strength: Tensor, dice: Dice) -> tuple[Tensor, Tensor]:
    """New colours for each material and each plot, the season's green, and new texture."""
    size, region = rgb.shape[-1], _channel(layers, Layer.REGION).long()
    brightness, hue, roughness = _CHANGE.to(rgb.device).T[..., None]
    by_material = dice.normal(4, 8).repeat_interleave(REGIONS_PER_MATERIAL, 2)
    draws = 0.8 * by_material + 0.6 * dice.normal(4, 256)
    table = torch.cat([draws[:, :1] * brightness + draws[:, 1:] * hue, roughness.expand(len(rgb), 1, -1, 1)], 1)
    gain, roughness = look_up(table, region).split(3, 1)
    patches = roughness * (dice.texture(size) + 0.25 * dice.noise(size, 20, 3)) + 0.05 * dice.noise(size, 50)
    rgb = rgb * (strength * (gain + patches)).exp()
    red, green, blue = rgb.split(1, 1)
    lush = (green - (red + blue) / 2).clamp_min(0)
    straw = dice.chance(0.5) * dice.uniform(-0.4, 1.6) * (1 + 0.3 * dice.noise(size, 30))
    rgb = rgb + lush * straw * torch.cat([torch.ones_like(straw), -0.15 * torch.ones_like(straw), 0 * straw], 1)
    return blur(rgb, 0.5, 1), roughness


def _furnished(rgb: Tensor, layers: Tensor, date: int, exposed_ground: Tensor, dice: Dice) -> tuple[Tensor, Tensor]:
    """That date's markings and vehicles, and the vehicles' height."""
    size = rgb.shape[-1]
    paint = shifted(_channel(layers, Layer.PAINT + date), dice.normal(2) * dice.chance(0.15), "bilinear") / 255
    fresh = dice.chance(0.92) * (dice.uniform(0.25, 1.0) + 0.15 * dice.noise(size, 15)).clamp(0, 1)
    yellow = _channel(layers, Layer.YELLOW) / 255 * dice.uniform(0.4, 1.1)
    colour = 0.93 - torch.cat([0 * yellow, 0.2 * yellow, 0.65 * yellow], 1)
    rgb = rgb.lerp(colour, paint * fresh * exposed_ground)

    number = _channel(layers, Layer.VEHICLES + date).long()
    present = (number > 0) & exposed_ground
    body = (0.45 + 0.35 * dice.normal(1, 256) + 0.2 * dice.normal(3, 256) * (dice.normal(1, 256) > 0.6)).clamp(0.05, 1)
    glass = (blur(present.float(), 2.5) > 0.7) & (dice.noise(size, 4) > 0.3)
    rgb = torch.where(present, look_up(body, number) * (1 - 0.6 * glass), rgb)
    return rgb, present * (1.5 + 1.3 * (number > 235))


def _sunlight(casters_m: Tensor, receivers_m: Tensor, shade: Tensor, dice: Dice) -> Tensor:
    """The gain (batch, 3, size, size) that shadows from a random sun leave."""
    azimuth = dice.uniform(0, math.tau)
    away = torch.cat([azimuth.cos(), azimuth.sin()], 1)
    drop = dice.uniform(0.45, 2.2)
    # The shadow's ceiling spreads twice as far at each pass.
    ceiling_m = casters_m
    for step_px in (1.5, 3, 6, 12, 24, 48):
        ceiling_m = torch.maximum(ceiling_m, shifted(ceiling_m, away * step_px) - drop * step_px * M_PER_PX)
    shadow = blur((ceiling_m - receivers_m - 0.2).mul(2).clamp(0, 1), 0.8, 2)
    skylight = dice.uniform(0, 0.12)
    return 1 - shadow * shade * torch.cat([1 + skylight / 2, torch.ones_like(skylight), 1 - skylight], 1)


def _leaning(rgb: Tensor, height_m: Tensor, lean: Tensor) -> Tensor:
    """Tall things fall away from the aircraft, and show a wall."""
    source = torch.cat([rgb, height_m], 1)
    for level_m in (2.5, 4.5, 7.0, 10.0, 14.0, 19.0):
        colour, height = shifted(source, lean * level_m / M_PER_PX).split(3, 1)
        rgb = torch.where(height > level_m, colour * (1 - 0.35 * F.hardsigmoid(height - 1.4 * level_m - 3)), rgb)
    return rgb
