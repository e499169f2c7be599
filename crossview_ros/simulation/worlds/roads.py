"""Roads and footpaths: their course, surface, verges and markings."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from crossview_ros.simulation.worlds.world import (
    RELIEF_STEP_M,
    Layer,
    Material,
    World,
    box,
    distance_m,
    left_of,
    offset,
    tangents,
)


@dataclass(frozen=True, eq=False)
class Road:
    xy: np.ndarray  # the centre line, a metre apart
    lanes: int
    lane_m: float
    shoulder_m: float

    @property
    def width_m(self) -> float:
        return self.lanes * self.lane_m + 2 * self.shoulder_m


def course(start: np.ndarray, yaw_rad: float, length_m: float, bend: float, rng: np.random.Generator) -> np.ndarray:
    """Straights and arcs. `bend` is the typical curvature of an arc, in 1/m."""
    curvature: list[float] = []
    while len(curvature) < length_m:
        curvature += [0.0] * int(rng.uniform(10, 70))
        arc = float(np.clip(rng.normal(0, bend), -0.08, 0.08))
        arc = -arc if abs(sum(curvature) + 30 * arc) > 1.2 and arc * sum(curvature) > 0 else arc
        curvature += [arc] * int(min(rng.uniform(15, 60), 1.3 / (abs(arc) + 1e-6)))
    yaws = yaw_rad + np.cumsum(curvature[: int(length_m)])
    return start + np.column_stack([np.cos(yaws), np.sin(yaws)]).cumsum(axis=0)


def plan_roads(world: World, lanes: int, lane_m: float, side_roads: int, bend: float) -> list[Road]:
    """A main road through the middle, and roads that branch off or cross."""
    rng, reach_m = world.rng, 1.6 * world.half_m
    yaw_rad, middle = rng.uniform(-np.pi, np.pi), rng.uniform(-10, 10, 2)
    back, ahead = (course(middle, yaw_rad + turn, reach_m, bend, rng) for turn in (np.pi, 0))
    shoulder_m = rng.choice([0.1, 0.3, 0.6, 1.2, 2.3], p=[0.25, 0.3, 0.2, 0.1, 0.15]) * (lane_m > 2.4)
    roads = [Road(np.vstack([back[::-1], middle, ahead]), lanes, lane_m, shoulder_m)]
    if lanes >= 2 and lane_m > 3 and rng.random() < 0.12:
        roads.append(Road(offset(roads[0].xy, roads[0].width_m + rng.uniform(1, 14)), lanes, lane_m, shoulder_m))
    for _ in range(side_roads):
        parent = roads[0] if rng.random() < 0.65 else roads[rng.integers(len(roads))]
        index = int(len(parent.xy) * rng.uniform(0.2, 0.8))
        east, north = tangents(parent.xy)[index]
        yaw_rad = np.arctan2(north, east) + rng.choice([-1, 1]) * (np.pi / 2 + rng.choice([0, 0.4]) * rng.normal())
        size = int(rng.choice([1, 2, 2])), lane_m * rng.uniform(0.8, 1.05), 0.2
        for turn in (0, np.pi)[: 1 + (rng.random() < 0.35)]:
            roads.append(Road(course(parent.xy[index], yaw_rad + turn, rng.uniform(30, reach_m), bend, rng), *size))
    return roads


def pave(world: World, roads: list[Road], urban: bool, marked: bool, soil: np.ndarray, grass: np.ndarray) -> np.ndarray:
    """Lay the roads with what lines them, and return each pixel's distance from them."""
    rng, mask = world.rng, world.blank()
    for road in roads:
        world.line(mask, road.xy, road.width_m)
        if (abs(road.xy[-1]) < world.half_m).all() and rng.random() < 0.6:
            angles = np.linspace(0, 2 * np.pi, 32)
            circle = np.column_stack([np.cos(angles), np.sin(angles)]) * road.width_m * rng.uniform(1, 1.8)
            world.polygon(mask, road.xy[-1] + circle)
    fillet_m = rng.uniform(1.5, 8) * min(roads[0].lane_m / 3, 1)
    paved = distance_m(distance_m(mask) > fillet_m) > fillet_m - 0.1
    away_m = distance_m(paved | (mask > 0))
    ragged_m = away_m + rng.uniform(0, 0.2) * world.noise(1.5) + rng.uniform(0, 0.5) * world.noise(12)
    if rng.random() < 0.8:
        world.surface(ragged_m + world.noise(50) < rng.uniform(1.5, 9), Material.GRASS, grass * rng.uniform(0.8, 1.2))
    concrete = rng.uniform(140, 215) * np.array([1.03, 1.0, rng.uniform(0.86, 1.0)])
    edge_m = 0.6
    if urban:
        verge_m = rng.choice([0.0, rng.uniform(0.8, 3)])
        edge_m = verge_m + rng.uniform(1.2, 3.5 - verge_m / 2)
        lined = world.noise(90) > rng.uniform(-2.5, 0)
        world.surface((away_m > verge_m) & (away_m < edge_m) & lined, Material.CONCRETE, concrete * rng.uniform(0.7, 1))
        world.surface(away_m < rng.uniform(0.25, 0.6), Material.CONCRETE, concrete)
        world.tracks.append(offset(roads[0].xy, rng.choice([-1, 1]) * (roads[0].width_m + verge_m + edge_m) / 2))
    elif rng.random() < 0.7:
        world.surface(ragged_m < rng.uniform(0.2, 2.2), Material.DIRT, soil if rng.random() < 0.5 else concrete)
    unpaved = not urban and roads[0].lanes <= 2 and rng.random() < 0.15
    if unpaved:
        world.surface(ragged_m < 0.3, Material.DIRT, (soil + concrete) / 2)
    else:
        world.surface(away_m == 0, Material.ASPHALT, asphalt(rng))
        for road in roads[:0:-1] + roads[:1]:
            if rng.random() < 0.4:
                strip = world.blank()
                world.line(strip, road.xy, road.width_m - rng.choice([0, 2]) * road.shoulder_m)
                world.surface(strip > 0, Material.ASPHALT, asphalt(rng))
    world.taken |= away_m < edge_m
    _wear(world, roads, away_m == 0)
    if marked and not unpaved and roads[0].lane_m > 2.4:
        _mark(world, roads, urban)
    return away_m


def asphalt(rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(65, 185) * (1 + rng.normal(0, 0.025, 3))


def bank(world: World, away_m: np.ndarray, steepness: float) -> None:
    """Ditches, embankments and cuttings beside the level ground."""
    rng = world.rng
    ditch_m = rng.uniform(0, 0.8) * np.exp(-(((away_m - rng.uniform(3, 6)) / 2) ** 2))
    slope_m = np.clip(away_m - 1.5, 0, 12) * 0.1 * world.noise(45)
    relief_m = steepness * (slope_m - ditch_m * (away_m > 0.5))
    world.layers[Layer.RELIEF] = np.clip(128 + relief_m / RELIEF_STEP_M, 0, 255)


def lane_tracks(road: Road, keep_left: bool) -> list[np.ndarray]:
    offsets_m = (np.arange(road.lanes) - (road.lanes - 1) / 2) * road.lane_m
    return [offset(road.xy, left_m)[:: -1 if (left_m > 0) != keep_left else 1] for left_m in offsets_m]


def _wear(world: World, roads: list[Road], paved: np.ndarray) -> None:
    """Wheel tracks, repairs and drain covers."""
    rng, shade = world.rng, world.blank() + 128
    for road in roads:
        wheel = 128 + rng.normal(0, 10)
        for track in lane_tracks(road, False):
            for left_m in (-0.85, 0.85):
                world.line(shade, offset(track, left_m), 0.5, wheel)
    shade = cv2.GaussianBlur(shade, (0, 0), 1.2)
    for road in roads:
        directions = tangents(road.xy)
        for index in rng.integers(len(road.xy), size=rng.poisson(len(road.xy) * rng.choice([0.003, 0.05]))):
            size_m = [(0.6, 0.6), (0.05, road.width_m), (rng.uniform(1, 12), rng.uniform(0.6, 3))][rng.integers(3)]
            centre = road.xy[index] + rng.normal(0, road.width_m / 5, 2)
            world.polygon(shade, box(centre, directions[index], *size_m), 128 + rng.normal(-8, 18))
    gain = np.where(paved, shade, np.uint8(128))
    for channel in world.layers[: Layer.PAINT]:
        cv2.multiply(channel, gain, channel, 1 / 128)


def _mark(world: World, roads: list[Road], urban: bool) -> None:
    rng = world.rng
    dates = world.layers[Layer.PAINT : Layer.PAINT + 2]
    yellow_centre, repainted = rng.random() < 0.55, rng.random() < 0.6
    for road in roads[::-1]:
        for layer in (*dates, world.layers[Layer.YELLOW]):
            world.line(layer, road.xy, road.width_m + 1, 0)
        if road.lanes < 2 or rng.random() < (0.2 if road is roads[0] else 0.55):
            continue
        dash_m, gap_m = [(3, 9), (3, 6), (2, 4), (4, 2), (1, 2)][rng.integers(5)]
        edges = rng.random() < (0.35 if urban else 0.75)
        for line in range(0 if edges else 1, road.lanes + edges):
            xy = offset(road.xy, (line - road.lanes / 2) * road.lane_m)
            central = line == road.lanes // 2
            solid = line in (0, road.lanes) or (central and rng.random() < 0.5)
            if central and yellow_centre:
                world.line(world.layers[Layer.YELLOW], xy, 1.0)
            phase = rng.integers(dash_m + gap_m)
            strength = rng.uniform(130, 255)
            for layer in dates:
                phase += repainted * rng.integers(dash_m + gap_m)
                dashes = [xy[at : at + dash_m + 1] for at in range(phase, len(xy) - 1, dash_m + gap_m)]
                for stroke in [xy] if solid else dashes:
                    world.stroke(layer, stroke, strength)
                if solid and central and yellow_centre:
                    world.stroke(layer, offset(xy, 0.25), strength)
        for index in rng.integers(len(road.xy), size=rng.poisson(2.5 if urban else 0.3)):
            _symbol(world, road, 0 if road is not roads[0] and rng.random() < 0.5 else index)


def _symbol(world: World, road: Road, index: int) -> None:
    """A zebra crossing, a stop line or arrows."""
    rng = world.rng
    index = max(index, 10)
    centre, ahead = road.xy[index], tangents(road.xy)[index]
    left, half_m = left_of(ahead), road.lanes * road.lane_m / 2
    kind = rng.integers(3)
    if kind == 0:
        shapes = [box(centre + left * y, ahead, 3.0, 0.35) for y in np.arange(0.5 - half_m, half_m, 1.1)]
    elif kind == 1:
        shapes = [box(centre + left * half_m / 2, ahead, 0.3, half_m)]
    else:
        lanes = [centre + left * y for y in np.arange(road.lane_m / 2 - half_m, half_m, road.lane_m)]
        shapes = [box(at, ahead, 3.0, 0.1) for at in lanes]
        shapes += [at + np.array([ahead * 2.6, ahead + left * 0.45, ahead - left * 0.45]) for at in lanes]
    for layer in world.layers[Layer.PAINT : Layer.PAINT + 2]:
        for shape in shapes * (rng.random() < 0.9):
            world.polygon(layer, shape, 240)
