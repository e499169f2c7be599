"""What stands along the roads: houses, blocks, car parks, fences, poles and vehicles."""

from __future__ import annotations

import numpy as np

from crossview_ros.simulation.worlds.roads import Road, asphalt, lane_tracks
from crossview_ros.simulation.worlds.world import Layer, Material, World, box, left_of, offset, strip, tangents

ROOFS = np.array([[165, 95, 75], [90, 90, 95], [140, 140, 140], [205, 205, 200], [115, 95, 85], [60, 65, 70]])
BAY_M = 2.6


def build_along(world: World, road: Road, shares: tuple[float, float, float], soil: np.ndarray) -> None:
    """Fill both frontages. `shares` are the chances of a house, a block and a car park."""
    rng, directions = world.rng, tangents(road.xy)
    for side in (-1, 1):
        index = int(rng.uniform(0, 15))
        while index < len(road.xy):
            along = directions[index] * side
            kerb = road.xy[index] + left_of(along) * road.width_m / 2
            kind = np.searchsorted(np.cumsum(shares), rng.random())
            if (abs(kerb) > world.half_m + 10).any() or kind == 3:
                if rng.random() < 0.08:
                    driveway(world, kerb, along, rng.uniform(5, 30), Material.DIRT, soil)
                index += int(rng.uniform(10, 25))
            else:
                index += int((_house, _block, _car_park)[kind](world, kerb, along))


def line_road(world: World, road: Road, paved: np.ndarray, traffic: float) -> None:
    """Add traffic, parked vehicles, poles and barriers."""
    rng = world.rng
    lanes = [(track, traffic) for track in lane_tracks(road, False)]
    if road.shoulder_m > 2:
        lanes += [(offset(road.xy, side * (road.width_m / 2 - 1.1)), rng.uniform(0, 0.6)) for side in (-1, 1)]
    for track, share in lanes:
        for centre, direction in zip(track[::7], tangents(track)[::7], strict=True):
            vehicle(world, centre, direction, share)
    for side in (-1, 1):
        edge = offset(road.xy, side * (road.width_m / 2 + rng.uniform(0.7, 3)))
        for centre in edge[rng.integers(30) :: rng.integers(25, 60)]:
            if not world.at(paved, centre):
                world.erect(box(centre, np.array([1.0, 0]), 0.15, 0.15), Material.BUILDING, [110, 105, 100], 8)
        start = rng.integers(len(edge))
        barrier = edge[start : start + rng.integers(20, 120)]
        if rng.random() < 0.25 and len(barrier) > 2 and not world.at(paved, barrier).any():
            world.erect(strip(barrier, 0.1), Material.BUILDING, np.full(3, rng.uniform(110, 200)), 0.8)


def _house(world: World, kerb: np.ndarray, along: np.ndarray) -> float:
    rng, inward = world.rng, left_of(along)
    width_m, depth_m, setback_m = rng.uniform(8, 17), rng.uniform(7, 13), rng.uniform(4, 16)
    centre = kerb + inward * (setback_m + depth_m / 2)
    if world.is_free(box(centre, along, width_m + 2, depth_m)):
        colour = rng.uniform(150, 210) * np.array([1.03, 1, 0.93]) if rng.random() < 0.6 else asphalt(rng)
        if rng.random() < 0.5:
            hedge = rng.random() < 0.5
            front = box(kerb + inward * min(setback_m - 1, 4.5), along, width_m + 6, 0.9 if hedge else 0.1)
            if world.is_free(front):
                material, tone = (Material.FOLIAGE, [55, 80, 45]) if hedge else (Material.BUILDING, colour)
                world.erect(front, material, tone, rng.uniform(0.7, 2))
        gate = kerb + along * rng.choice([-1, 1]) * width_m * rng.uniform(0.3, 0.6)
        driveway(world, gate, along, setback_m + 2, Material.CONCRETE, colour)
        vehicle(world, gate + inward * max(setback_m - 2.5, 4), inward, 0.4)
        if rng.random() < 0.4:
            world.surface(box(kerb + inward * (setback_m / 2 + 1), along, 1, setback_m), Material.CONCRETE, colour)
        building(world, centre, along, (width_m, depth_m), rng.uniform(3, 8))
    return width_m + rng.uniform(4, 14)


def _block(world: World, kerb: np.ndarray, along: np.ndarray) -> float:
    rng, inward = world.rng, left_of(along)
    width_m, depth_m, setback_m = rng.uniform(10, 35), rng.uniform(10, 25), rng.uniform(4.5, 9)
    centre = kerb + inward * (setback_m + depth_m / 2)
    if world.is_free(box(centre, along, width_m, depth_m)):
        if rng.random() < 0.7:
            forecourt = box(kerb + inward * (setback_m / 2 + 0.5), along, width_m + 3, setback_m)
            world.surface(forecourt, Material.CONCRETE, asphalt(rng) * 1.15)
        building(world, centre, along, (width_m, depth_m), rng.uniform(4, 22))
    return width_m + rng.choice([1.5, 7])


def _car_park(world: World, kerb: np.ndarray, along: np.ndarray) -> float:
    rng, inward = world.rng, left_of(along)
    bays, aisles, setback_m = rng.integers(7, 22), rng.integers(1, 4), rng.uniform(4.5, 7)
    width_m, depth_m = bays * BAY_M + 12, aisles * 16.5
    outline = box(kerb + inward * (setback_m + depth_m / 2), along, width_m, depth_m)
    if not world.is_free(outline):
        return 10
    colour, full, paint = asphalt(rng), rng.uniform(0, 0.8), rng.uniform(90, 255)
    world.surface(box(outline.mean(axis=0), along, width_m + 0.7, depth_m + 0.7), Material.CONCRETE, [185, 182, 175])
    driveway(world, kerb + along * (width_m / 2 - 3), along, setback_m + 2, Material.ASPHALT, colour)
    world.surface(outline, Material.ASPHALT, colour)
    world.polygon(world.taken, outline)
    for aisle in range(aisles):
        middle = kerb + inward * (setback_m + 16.5 * (aisle + 0.5))
        world.tracks.append(middle + np.arange(2 - width_m / 2, width_m / 2 - 2)[:, None] * along)
        for side in (-1, 1):
            for bay in range(bays + 1):
                edge = middle + along * (bay - bays / 2) * BAY_M + inward * side * 5.7
                for layer in world.layers[Layer.PAINT : Layer.PAINT + 2]:
                    world.stroke(layer, np.array([edge - inward * 2.4, edge + inward * 2.4]), paint)
                if rng.random() < 0.06:
                    world.surface(box(edge + along * BAY_M / 2, along, 2.2, 4.8), Material.GRASS, [90, 115, 65])
                elif bay < bays:
                    vehicle(world, edge + along * BAY_M / 2, inward, full)
    return width_m + 3


def driveway(
    world: World, kerb: np.ndarray, along: np.ndarray, length_m: float, material: Material, colour: np.ndarray
) -> None:
    rng = world.rng
    half_m, flare_m, skew = rng.uniform(1.4, 3), rng.uniform(0, 2.5), rng.normal(0, 0.12)
    outline = np.array([[half_m + flare_m, 0], [half_m + flare_m / 3, 1], [half_m, 3], [half_m, length_m]])
    outline = np.vstack([outline, outline[::-1] * [-1, 1]])
    outline = kerb + outline @ np.array([along, left_of(along) + skew * along])
    world.surface(outline, material, colour)
    world.polygon(world.taken, outline)


def building(world: World, centre: np.ndarray, along: np.ndarray, size_m: tuple[float, float], height_m: float) -> None:
    rng = world.rng
    colour = ROOFS[rng.integers(len(ROOFS))] * rng.uniform(0.8, 1.2)
    width_m, depth_m = size_m
    world.polygon(world.taken, box(centre, along, width_m + 1, depth_m + 1))
    if rng.random() < 0.5:
        wing = centre + along * rng.uniform(-0.3, 0.3) * width_m + left_of(along) * depth_m / 2
        world.erect(box(wing, along, width_m * 0.4, depth_m * 0.7), Material.BUILDING, colour * 0.9, height_m * 0.8)
    for side in (-1, 1):
        pitch = box(centre + left_of(along) * side * depth_m / 4, along, width_m, depth_m / 2)
        world.erect(pitch, Material.BUILDING, colour * rng.uniform(0.8, 1.15), height_m)
    for _ in range(rng.poisson(width_m / 8)):
        fitting = box(centre + rng.normal(0, min(size_m) / 6, 2), along, *rng.uniform(0.5, 2.5, 2))
        world.erect(fitting, Material.BUILDING, colour * rng.uniform(0.5, 1.4), height_m + 0.6)


def vehicle(world: World, centre: np.ndarray, direction: np.ndarray, share: float) -> None:
    rng = world.rng
    for layer in world.layers[Layer.VEHICLES : Layer.VEHICLES + 2]:
        if rng.random() < share:
            outline = box(centre + rng.normal(0, 0.15, 2), direction, rng.uniform(3.8, 5.0), 1.65)
            world.polygon(layer, outline, int(rng.integers(1, 256)))
