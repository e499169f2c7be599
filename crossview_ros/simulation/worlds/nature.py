"""Fields, trees and bushes."""

from __future__ import annotations

import cv2
import numpy as np

from crossview_ros.simulation.worlds.world import HEIGHT_STEP_M, M_PER_PX, Layer, Material, World, box, distance_m

# Grass, soil and foliage in lush, temperate, dry, arid and red-earth country.
CLIMATES = np.array(
    [
        [[80, 120, 60], [140, 120, 95], [45, 75, 40]],
        [[105, 120, 75], [150, 135, 115], [60, 80, 50]],
        [[145, 135, 95], [175, 155, 125], [75, 85, 55]],
        [[170, 150, 120], [195, 175, 145], [85, 85, 65]],
        [[115, 115, 75], [175, 120, 90], [70, 80, 55]],
    ],
    float,
)


def sow(world: World, grass: np.ndarray, soil: np.ndarray, fields: int) -> None:
    """Grass with bare patches, and fields with their rows."""
    rng = world.rng
    world.surface(np.ones_like(world.taken, bool), Material.GRASS, grass)
    for _ in range(fields):
        angle = rng.uniform(0, np.pi)
        direction, size_m = np.array([np.cos(angle), np.sin(angle)]), rng.uniform(25, 120, 2)
        centre = rng.uniform(-world.half_m, world.half_m, 2)
        colour = (grass + (soil - grass) * rng.uniform(-0.3, 1.1)) * rng.uniform(0.75, 1.15)
        world.surface(box(centre, direction, *size_m), Material.FIELD, colour)
        if rng.random() < 0.5:
            rows = [box(centre, direction, size_m[0], across)[2:] for across in np.arange(-1, 1, 0.025) * size_m[1]]
            shade = rng.uniform(0.65, 1.15)
            for channel, layer in enumerate(world.layers[: Layer.PAINT]):
                for row in rows:
                    world.stroke(layer, row, colour[channel % 3] * shade)
    bare = world.noise(rng.uniform(6, 30)) + 0.5 * world.noise(2.5) + 0.3 * world.noise(0.8) - rng.uniform(0.3, 3)
    share = np.clip(bare, 0, 0.9)
    for channel, layer in enumerate(world.layers[: Layer.PAINT]):
        layer[:] = layer + share * (np.float32(soil[channel % 3]) - layer)


def plant(world: World, foliage: np.ndarray, away_m: np.ndarray, forest: float) -> None:
    """Woods over a share of the land, and single trees and bushes elsewhere. Crowns overhang the roads."""
    rng = world.rng
    woods = (world.noise(60) + 0.3 * world.noise(12) > 2.2 - 4.4 * forest) & (away_m > rng.uniform(1.5, 8))
    woods &= world.taken == 0
    spots = rng.uniform(-world.half_m, world.half_m, (int(world.half_m**2 / 4), 2))
    spots = spots[world.at(world.taken, spots) == 0]
    wooded = world.at(woods, spots)
    lone = rng.random(len(spots)) < rng.choice([0.004, 0.02, 0.07]) * np.where(world.at(away_m, spots) < 8, 2.5, 1)
    bushes = rng.random(len(spots)) < rng.choice([0.005, 0.03, 0.3], p=[0.5, 0.35, 0.15])
    undergrowth = world.noise(1.2) + rng.uniform(-1.2, 1.5)
    world.surface(woods & (undergrowth > -1), Material.FOLIAGE, foliage * 0.8)
    thicket = np.clip(undergrowth * 1.5 / HEIGHT_STEP_M, 0, 40).astype(np.uint8)
    np.copyto(world.layers[Layer.SOLID], thicket, where=woods)

    lumps = 0.6 * world.noise(1.6) + 0.4 * world.noise(0.6)
    typical_m = rng.uniform(2, 4.5)
    for spot in spots[wooded | lone]:
        radius_m = typical_m * rng.uniform(0.6, 1.5)
        crown(world, spot, radius_m, radius_m * rng.uniform(2, 4), foliage, lumps, Layer.CANOPY)
        trunk = box(spot, np.array([1.0, 0.0]), 0.25, 0.25)
        world.polygon(world.layers[Layer.SOLID], trunk, 40)
    for spot in spots[bushes & ~wooded]:
        radius_m = rng.uniform(0.4, 1.6)
        crown(world, spot, radius_m, radius_m * 1.3, foliage, lumps, Layer.SOLID)


def overhang(world: World, backdrop: World, away_m: np.ndarray) -> None:
    """Put back the photographed crowns that reach over the verges and the edge of the road."""
    over_m = distance_m(away_m > 0) - away_m + 1.2 * world.noise(6) + 0.4 * world.noise(1.2)
    crowns = (backdrop.layers[Layer.CANOPY] > 0) & (over_m < world.rng.uniform(-4, 2))
    for channel in (Layer.TOP, Layer.TOP + 1, Layer.TOP + 2, Layer.CANOPY):
        np.copyto(world.layers[channel], backdrop.layers[channel], where=crowns)


def crown(
    world: World, xy: np.ndarray, radius_m: float, height_m: float, foliage: np.ndarray, lumps: np.ndarray, layer: Layer
) -> None:
    rng, reach = world.rng, round(1.3 * radius_m / M_PER_PX)
    u, v = np.rint(world.grid.to_uv(xy)).astype(int)
    rows, columns = (slice(max(at - reach, 0), min(at + reach + 1, world.grid.width)) for at in (v, u))
    down, right = (np.ogrid[part] - at for part, at in ((rows, v), (columns, u)))
    rough = lumps[rows, columns]
    inside = 1 - (down[:, None] ** 2 + right**2) * (M_PER_PX / radius_m) ** 2 + 0.3 * rough
    dome = np.sqrt(np.clip(inside, 0, 1.2))
    height = np.minimum(height_m * (0.5 + 0.5 * dome) / HEIGHT_STEP_M, 255)
    layers = world.layers[:, rows, columns]
    shows = (inside > 0) & (height > cv2.max(layers[Layer.CANOPY], layers[Layer.SOLID]))
    colour = foliage * rng.uniform(0.75, 1.4) * (1 + rng.normal(0, 0.06, 3))
    shaded = colour[:, None] * (0.55 + 0.55 * dome + 0.22 * rough)[shows]
    layers[Layer.TOP : Layer.TOP + 3, shows] = np.clip(shaded, 0, 255)
    layers[layer, shows] = height[shows]
    if layer == Layer.SOLID:
        layers[Layer.REGION, shows] = world.region(Material.FOLIAGE)
