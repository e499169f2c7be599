"""What crowds a city street: parked cars, hedges, walls, rows of trees, cobbles, cycle lanes and tram tracks."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from crossview_ros.simulation.worlds import nature, plots
from crossview_ros.simulation.worlds.roads import Road, asphalt
from crossview_ros.simulation.worlds.world import (
    RELIEF_STEP_M,
    Layer,
    Material,
    World,
    box,
    distance_m,
    left_of,
    offset,
    strip,
    tangents,
)

_GAUGE_M = 1.44
_KERB_HEIGHT_M = 0.12


def lay_tracks(world: World, road: Road, away_m: np.ndarray) -> None:
    """One or two tram tracks, in the road or on ballast beside it."""
    rng = world.rng
    count, beside = int(rng.integers(1, 3)), rng.random() < 0.65
    middle_m = rng.choice([-1, 1]) * (road.width_m / 2 + 1.6 * count + rng.uniform(0.4, 2)) * beside
    centres_m = middle_m + 3.0 * (np.arange(count) - (count - 1) / 2)
    bed, sleepers, rails = world.blank(), world.blank(), world.blank()
    if beside:
        world.line(bed, offset(road.xy, middle_m), 3.2 * count)
        bed[away_m < 0.3] = 0
        world.surface(bed > 0, Material.BALLAST, rng.uniform(75, 165) * np.array([1.1, 1, 0.85]) ** rng.uniform(0, 3))
        if rng.random() < 0.6:  # rust that is plain from close by is lost from the air
            world.layers[Layer.TOP : Layer.TOP + 3, bed > 0] = asphalt(rng)[:, None]
        world.taken |= distance_m(bed) < 0.5
    for centre_m in centres_m:
        track = offset(road.xy, centre_m)
        for left, right in zip(offset(track, 1.1), offset(track, -1.1), strict=True):
            world.stroke(sleepers, np.array([left, right]), 255)
        for side in (-1, 1):
            world.stroke(rails, offset(track, side * _GAUGE_M / 2), 255)
    _tint(world, sleepers & bed, rng.uniform(0.7, 1.4))
    _tint(world, rails, rng.uniform(0.35, 0.8))


def line_kerbs(world: World, road: Road, away_m: np.ndarray, marked: bool) -> None:
    """Gutters, cobbled bays, cycle lanes, and the cars that are parked along them."""
    rng, bays, gutters = world.rng, world.blank(), world.blank()
    junctions = _junctions(world, road, away_m)
    for side in (-1, 1):
        edge_m = road.width_m / 2
        world.stroke(gutters, offset(road.xy, side * (edge_m - 0.15)), 255)
        if marked and road.lanes > 1 and rng.random() < 0.5:
            line, dash_m = offset(road.xy, side * (edge_m - rng.uniform(1.2, 2.2))), int(rng.choice([1, 2, 500]))
            for layer in world.layers[Layer.PAINT : Layer.PAINT + 2]:
                for at in range(0, len(line) - 1, 2 * dash_m):
                    world.line(layer, line[at : at + dash_m + 1], 0.05, 230)
        # In the lane, half on the pavement, or in a bay of its own.
        out_m = rng.choice([-1.0, 0.0, 1.1] if road.width_m > 5.2 else [0.3, 1.1])
        row, full = offset(road.xy, side * (edge_m + out_m)), rng.uniform(-0.2, 1.1)
        directions = tangents(row)
        for stretch in _stretches(world, road, 12, 50):
            if rng.random() < 0.25 or junctions[stretch].any():
                continue
            if out_m > 1:
                world.line(bays, row[stretch], 2.0)
            for at in range(stretch.start + 2, stretch.stop - 2, 6):
                plots.vehicle(world, row[at], directions[at], full)
    world.surface(bays > 0, Material.CONCRETE, asphalt(rng))
    world.taken |= bays
    if rng.random() < 0.3:
        cobbles = (bays > 0) | ((away_m == 0) & (world.noise(70) > 0.3))
        _tint(world, (cobbles * np.clip(128 + 70 * world.noise(0.25), 0, 255)).astype(np.uint8), rng.uniform(0.5, 0.8))
    _tint(world, gutters * (away_m == 0), rng.uniform(0.6, 1.3))


def raise_kerbs(world: World, away_m: np.ndarray) -> None:
    """The road is cambered, and the pavements stand a step above its edges."""
    camber_m = world.rng.uniform(0, 0.03) * np.minimum(distance_m(away_m > 0), 5)
    relief = world.layers[Layer.RELIEF] + (camber_m + _KERB_HEIGHT_M * (away_m > 0)) / RELIEF_STEP_M
    world.layers[Layer.RELIEF] = np.clip(relief, 0, 255)


def enclose(world: World, road: Road, foliage: np.ndarray) -> None:
    """Narrow plots behind the pavement, each with a hedge, a wall or a fence, a gate and a house."""
    rng, directions = world.rng, tangents(road.xy)
    depths_m, typical_setback_m = np.arange(0.3, 12, 0.3), rng.uniform(0, 7)
    for side in (-1, 1):
        for stretch in _stretches(world, road, 9, 24):
            middle, width_m = (stretch.start + stretch.stop) // 2, stretch.stop - stretch.start
            along = directions[middle] * side
            inward = left_of(along)
            kerb = road.xy[middle] + inward * road.width_m / 2
            free = world.at(world.taken, kerb + depths_m[:, None] * inward) == 0
            front_m = max(depths_m[free.argmax()], 1.2) + 0.6
            if not world.is_free(box(kerb + inward * (front_m + 1.5), along, width_m - 1, 2)) or rng.random() < 0.1:
                continue
            boundary = offset(road.xy, side * (road.width_m / 2 + front_m))[stretch]
            if (kind := rng.random()) < 0.5:
                leaves = foliage * rng.uniform(0.7, 1.5)
                world.erect(strip(boundary, rng.uniform(0.6, 1.6)), Material.FOLIAGE, leaves, rng.uniform(0.9, 2.8))
            elif kind < 0.8:
                world.erect(strip(boundary, 0.25), Material.BUILDING, asphalt(rng), rng.uniform(0.4, 2))
            setback_m, depth_m = front_m + typical_setback_m * rng.uniform(0.6, 1.4), rng.uniform(8, 13)
            if rng.random() < 0.6:
                gate = kerb + along * rng.choice([-1, 1]) * (width_m / 2 - 1.5)
                plots.driveway(world, gate, along, setback_m + 4, Material.CONCRETE, asphalt(rng))
                plots.vehicle(world, gate + inward * (front_m + 3), inward, 0.3)
            centre, size_m = kerb + inward * (setback_m + depth_m / 2), (width_m - rng.uniform(0, 6), depth_m)
            if world.is_free(box(centre, along, size_m[0] / 2, depth_m)) and rng.random() < 0.85:
                plots.building(world, centre, along, size_m, rng.uniform(5, 14))


def plant_rows(world: World, road: Road, away_m: np.ndarray, foliage: np.ndarray) -> None:
    """Trees along the kerbs, whose crowns hide much of the road from the air."""
    rng, lumps = world.rng, 0.6 * world.noise(1.6) + 0.4 * world.noise(0.6)
    for side in (-1, 1):
        typical_m, kept = rng.uniform(2, 5.5), rng.uniform(-0.3, 1.2)
        row = offset(road.xy, side * (road.width_m / 2 + rng.uniform(0.8, 4.5)))
        for spot in row[rng.integers(8) :: rng.integers(8, 18)]:
            if rng.random() < kept and (abs(spot) < world.half_m).all() and world.at(away_m, spot) > 0.5:
                radius_m = typical_m * rng.uniform(0.7, 1.3)
                nature.crown(world, spot, radius_m, radius_m * rng.uniform(2.5, 4), foliage, lumps, Layer.CANOPY)
                world.polygon(world.layers[Layer.SOLID], box(spot, np.array([1.0, 0.0]), 0.3, 0.3), 40)


def _stretches(world: World, road: Road, shortest_m: int, longest_m: int) -> Iterator[slice]:
    """The road's points, cut at random. Stretches outside the world are left out."""
    start = 0
    while (stop := start + int(world.rng.integers(shortest_m, longest_m))) < len(road.xy):
        if (abs(road.xy[start]) < world.half_m + shortest_m).all():
            yield slice(start, stop)
        start = stop


def _junctions(world: World, road: Road, away_m: np.ndarray) -> np.ndarray:
    """Whether another road leaves at each of the road's points."""
    left, right = (world.at(away_m, offset(road.xy, side * (road.width_m / 2 + 3))) == 0 for side in (1, -1))
    return left | right


def _tint(world: World, coverage: np.ndarray, gain: float) -> None:
    """Scale the ground's brightness by `gain` where the coverage is 255."""
    where = coverage > 0
    colours = world.layers[: Layer.PAINT]
    colours[:, where] = np.clip(colours[:, where] * (1 + (gain - 1) * coverage[where] / 255), 0, 255)
