"""A square of land, as layers that both views are rendered from."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

import cv2
import numpy as np

from crossview_ros.geometry.grid import Grid
from crossview_ros.ground.view import VIEW_GRID

M_PER_PX = VIEW_GRID.m_per_px
HEIGHT_STEP_M = 0.1
RELIEF_STEP_M = 0.025
REGIONS_PER_MATERIAL = 32
_SUBPIXEL_BITS = 4

Colour = Sequence[float] | np.ndarray


class Material(IntEnum):
    GRASS = 0
    FIELD = 1
    DIRT = 2
    ASPHALT = 3
    CONCRETE = 4
    FOLIAGE = 5
    BUILDING = 6
    BALLAST = 7


class Layer(IntEnum):
    """The first channel of each layer. Paint and vehicles have one channel for each of two dates."""

    GROUND = 0  # colour of the bare ground, unlit
    TOP = 3  # colour from above: roofs and canopy cover the ground
    PAINT = 6
    YELLOW = 8
    RELIEF = 9  # 128 is the level of the road
    CANOPY = 10
    SOLID = 11  # from here on the layers must not be interpolated
    REGION = 12  # land that changes colour as one: material × REGIONS_PER_MATERIAL + a random number
    VEHICLES = 13  # a random number for each vehicle
    COUNT = 15


class World:
    """The layers, the tracks that a robot can follow, and brushes that take metres."""

    def __init__(self, size_px: int, rng: np.random.Generator) -> None:
        self.rng = rng
        self.grid = Grid.around(0.0, 0.0, M_PER_PX, size_px)
        self.layers = np.zeros((Layer.COUNT, size_px, size_px), np.uint8)
        self.layers[Layer.RELIEF] = 128
        self.taken = self.blank()  # land that nothing more may be built or planted on
        self.tracks: list[np.ndarray] = []  # each (points, 2), a metre apart
        self.photographed = False  # whether TOP already holds shadows and lean

    @property
    def half_m(self) -> float:
        return self.grid.top_m

    def blank(self) -> np.ndarray:
        return np.zeros(self.layers.shape[1:], np.uint8)

    def noise(self, scale_m: float) -> np.ndarray:
        """Smooth noise of about unit variance."""
        knots = round(2 * self.half_m / scale_m) + 2
        return cv2.resize(self.rng.standard_normal((knots, knots), np.float32), self.taken.shape, None, 0, 0, 2)

    def line(self, layer: np.ndarray, xy: np.ndarray, width_m: float, value: float = 255) -> None:
        """Draw a strip with square ends."""
        self.polygon(layer, strip(xy, width_m), value)

    def stroke(self, layer: np.ndarray, xy: np.ndarray, value: float) -> None:
        """Draw a line no wider than a pixel, anti-aliased."""
        cv2.polylines(layer, [self._fixed_point(xy)], False, value, 1, cv2.LINE_AA, _SUBPIXEL_BITS)

    def polygon(self, layer: np.ndarray, xy: np.ndarray, value: float = 255) -> None:
        cv2.fillPoly(layer, [self._fixed_point(xy)], value, cv2.LINE_8, _SUBPIXEL_BITS)

    def surface(self, where: np.ndarray, material: Material, colour: Colour) -> None:
        """Lay a material on a boolean mask or inside a polygon, clearing what stood there."""
        values: dict[int, float] = {Layer.CANOPY: 0, Layer.SOLID: 0, Layer.REGION: self.region(material)}
        for first in (Layer.GROUND, Layer.TOP):
            values |= {first + channel: value for channel, value in enumerate(np.clip(colour, 0, 255))}
        self._fill(where, values)

    def erect(self, where: np.ndarray, material: Material, colour: Colour, height_m: float) -> None:
        """Raise something opaque on a boolean mask or a polygon."""
        values = {Layer.TOP + channel: value for channel, value in enumerate(np.clip(colour, 0, 255))}
        self._fill(
            where, values | {Layer.SOLID: min(height_m / HEIGHT_STEP_M, 255), Layer.REGION: self.region(material)}
        )

    def is_free(self, xy: np.ndarray) -> bool:
        """Whether a quadrilateral lies on land that is not taken."""
        along, across = np.meshgrid(np.linspace(0, 1, 9), np.linspace(0, 1, 9))
        probes = xy[0] + along[..., None] * (xy[1] - xy[0]) + across[..., None] * (xy[3] - xy[0])
        return not self.at(self.taken, probes).any()

    def at(self, layer: np.ndarray, xy: np.ndarray) -> np.ndarray:
        uv = np.clip(np.rint(self.grid.to_uv(xy)).astype(int), 0, self.grid.width - 1)
        return layer[uv[..., 1], uv[..., 0]]

    def region(self, material: Material) -> int:
        return material * REGIONS_PER_MATERIAL + int(self.rng.integers(REGIONS_PER_MATERIAL))

    def _fill(self, where: np.ndarray, values: dict) -> None:
        for index, value in values.items():
            if where.dtype == bool:
                np.copyto(self.layers[index], np.uint8(value), where=where)
            else:
                self.polygon(self.layers[index], where, float(value))

    def _fixed_point(self, xy: np.ndarray) -> np.ndarray:
        return np.rint(self.grid.to_uv(xy) * 2**_SUBPIXEL_BITS).astype(np.int32)


def distance_m(mask: np.ndarray) -> np.ndarray:
    """Each pixel's distance from the mask."""
    return cv2.distanceTransform((mask == 0).view(np.uint8), cv2.DIST_L2, 5) * M_PER_PX


def tangents(xy: np.ndarray) -> np.ndarray:
    steps = np.gradient(xy, axis=0)
    return steps / np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-9)


def left_of(direction: np.ndarray) -> np.ndarray:
    return direction[..., ::-1] * [-1, 1]


def offset(xy: np.ndarray, left_m: float) -> np.ndarray:
    return xy + left_of(tangents(xy)) * left_m


def box(centre: np.ndarray, direction: np.ndarray, length_m: float, width_m: float) -> np.ndarray:
    along, across = direction * length_m / 2, left_of(direction) * width_m / 2
    return centre + np.array([-along - across, along - across, along + across, -along + across])


def strip(xy: np.ndarray, width_m: float) -> np.ndarray:
    return np.vstack([offset(xy, width_m / 2), offset(xy, -width_m / 2)[::-1]])
