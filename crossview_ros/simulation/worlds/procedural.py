"""Towns, suburbs, city streets, countryside, car parks and parks, from a seed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.simulation.worlds import nature, plots, roads, streets
from crossview_ros.simulation.worlds.world import World


@dataclass(frozen=True)
class Style:
    urban: bool  # kerbs and pavements
    lanes: tuple[int, ...]
    lane_m: tuple[float, float]
    side_roads: float  # in a square of 200 m
    bend: float  # typical curvature, in 1/m
    frontage: tuple[float, float, float]  # the chances of a house, a block and a car park
    fields: int
    forest: float  # the largest wooded share
    crowded: bool = False  # parked cars, hedges, walls and rows of trees line the roads
    marked: bool = True
    trams: float = 0.0  # the chance of tracks along the main road


STYLES = {
    "town": Style(True, (2, 2, 3, 4, 5), (2.9, 3.6), 4.0, 0.02, (0.15, 0.65, 0.15), 3, 0.15),
    "suburb": Style(True, (2,), (2.6, 4.2), 3.0, 0.025, (0.85, 0.03, 0.02), 6, 0.4),
    "country": Style(False, (1, 2, 2, 2, 2, 2, 3, 4), (2.7, 3.8), 1.0, 0.007, (0.12, 0.01, 0.01), 9, 1.0),
    "car_park": Style(True, (2,), (2.8, 3.5), 2.0, 0.02, (0.0, 0.15, 0.85), 2, 0.2),
    "park": Style(False, (1,), (1.5, 3.0), 7.0, 0.045, (0.03, 0.03, 0.02), 5, 0.6),
    "street": Style(True, (1, 2, 2, 2), (2.6, 4.2), 2.5, 0.012, (0.6, 0.2, 0.03), 3, 0.3, crowded=True, marked=False),
    "avenue": Style(True, (2, 2, 3, 4, 5), (2.8, 3.8), 2.5, 0.008, (0.2, 0.5, 0.1), 3, 0.3, crowded=True, trams=0.45),
}


def generate(seed: int, kind: str, size_px: int = 1024, backdrop: World | None = None) -> World:
    """A world whose first track follows its main road. With a backdrop, the roads are cut through that land."""
    if kind not in STYLES:
        raise CrossviewError(f"there is no kind of scene called {kind!r}; choose from {', '.join(STYLES)}")
    style, rng = STYLES[kind], np.random.default_rng([seed, list(STYLES).index(kind)])
    world = World(size_px, rng)
    climate = nature.CLIMATES[rng.choice(len(nature.CLIMATES), p=[0.3, 0.35, 0.15, 0.1, 0.1])]
    grass, soil, foliage = climate * rng.uniform(0.85, 1.15) * (1 + rng.normal(0, 0.04, (3, 3)))
    if backdrop is None:
        nature.sow(world, grass, soil, round(style.fields * (size_px / 1024) ** 2))
    else:
        world.layers[:], world.photographed = backdrop.layers, True

    side_roads = rng.poisson(style.side_roads * size_px / 1024)
    network = roads.plan_roads(world, rng.choice(style.lanes), rng.uniform(*style.lane_m), side_roads, style.bend)
    keep_left = rng.random() < 0.2
    world.tracks += [track for road in network for track in roads.lane_tracks(road, keep_left)]
    away_m = roads.pave(world, network, style.urban, style.marked, soil, grass)
    if backdrop:
        nature.overhang(world, backdrop, away_m)
    roads.bank(world, away_m, 0.25 if style.urban else 1.0)
    if style.crowded:
        if rng.random() < style.trams:
            streets.lay_tracks(world, network[0], away_m)
        streets.raise_kerbs(world, away_m)
        for road in network:
            streets.line_kerbs(world, road, away_m, style.marked)
            streets.enclose(world, road, foliage)
            streets.plant_rows(world, road, away_m, foliage)
    for road in network:
        plots.build_along(world, road, style.frontage, soil)
        plots.line_road(world, road, away_m == 0, (0.06 if style.urban and style.marked else 0.02) * (road.lanes > 1))
    nature.plant(world, foliage, away_m, 0.0 if backdrop else style.forest * rng.random())
    return world
