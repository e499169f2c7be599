"""One procedural world, ready to be photographed from the air and from the ground."""

from __future__ import annotations

import math
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2, rotation
from crossview_ros.simulation import appearance
from crossview_ros.simulation.dice import Dice
from crossview_ros.simulation.rasters import sample, to_bytes
from crossview_ros.simulation.rays import Hits, cast
from crossview_ros.simulation.worlds.procedural import generate
from crossview_ros.simulation.worlds.world import HEIGHT_STEP_M, Layer

SEASONS = ("summer", "snow")
_SIZE_PX = 1280
_MARGIN_M = 24.0
_RANGES_M = torch.cat([torch.arange(0.2, 20, 0.2), 20 * 1.02 ** torch.arange(85)])
_CROWN_BASE_M = 2.8
_SKY = torch.tensor([0.72, 0.82, 0.93]).view(1, 3, 1, 1)


class Scene:
    """The map frame's origin is the middle of the world. `route` is a lane of its main road, in points (n, 2)."""

    def __init__(self, seed: int, kind: str = "town", season: str = "summer") -> None:
        if season not in SEASONS:
            raise CrossviewError(f"there is no season called {season!r}; choose from {', '.join(SEASONS)}")
        self._seed, self._season = seed, season
        self._world = world = generate(seed, kind, _SIZE_PX)
        lane = world.tracks[0]
        outside = np.flatnonzero(np.r_[True, (abs(lane[1:-1]) > world.half_m - _MARGIN_M).any(axis=1), True])
        longest = np.diff(outside).argmax()
        self.route = lane[outside[longest] + 1 : outside[longest + 1]]
        world.line(world.layers[Layer.SOLID], self.route, 2.4, 0)
        vehicles = world.layers[Layer.VEHICLES + 1]
        vehicles[np.isin(vehicles, world.at(vehicles, self.route))] = 0

    def aerial(self) -> tuple[np.ndarray, Grid]:
        return to_bytes(self._from_above[0]), self._world.grid

    def photo(self, camera: Camera, base_T_optical: np.ndarray, map_T_base: Pose2) -> np.ndarray:
        """What the camera sees, as (height, width, 3) uint8."""
        map_R_optical = base_T_optical[:3, :3].copy()
        map_R_optical[:2] = rotation(map_T_base.yaw_rad) @ map_R_optical[:2]
        east, north, up = (torch.from_numpy(map_R_optical).float() @ _rays(camera)).view(3, 1, 1, camera.height, -1)
        rays = torch.zeros_like(up, dtype=torch.long), north.atan2(east), up / east.hypot(north).clamp_min(1e-6)
        origin = torch.tensor([[[*map_T_base.apply(base_T_optical[:2, 3]), base_T_optical[2, 3]]]]).float()
        land, half_m = self._land, self._world.half_m
        hits = cast(land.terrain_m, land.solid_m, half_m, origin, rays, _RANGES_M, 1440)
        rgb = self._shade(land.rgb, hits, 0.05 + 0.1 * hits.upright).where(~hits.missed, _SKY)

        rows = (up > 0).any(-1).flatten()
        if rows.any():
            upward = rays[0][:, :, rows], rays[1][:, :, rows], rays[2][:, :, rows]
            crowns = cast(land.terrain_m, self._canopy_m, half_m, origin, upward, _RANGES_M, 720)
            nearer = crowns.upright & (crowns.z_m > _CROWN_BASE_M) & (crowns.range_m < hits.range_m[:, :, rows])
            rgb[:, :, rows] = self._shade(self._from_above, crowns, 0.25).where(nearer, rgb[:, :, rows])
        return to_bytes(rgb[0])

    def _shade(self, rgb: Tensor, hits: Hits, grain: Tensor | float) -> Tensor:
        """The colour at each hit, with grain finer than the world's pixels that fades before it would alias."""
        colour = sample(rgb, hits.x_m, hits.y_m, self._world.half_m)
        detail = sample(self._grain, hits.x_m + 0.6 * hits.z_m, hits.y_m + 0.8 * hits.z_m, 13.0)
        return colour * (1 + detail * grain / (1 + (hits.range_m / 12).square() * ~hits.upright))

    def _layers(self) -> Tensor:
        return torch.from_numpy(self._world.layers)[None].float()

    def _dice(self, stream: int) -> Dice:
        return Dice(4 * self._seed + stream, 1, torch.device("cpu"))

    @cached_property
    def _from_above(self) -> Tensor:
        return appearance.from_above(self._layers(), torch.zeros(1, 1, 1, 1), self._dice(0))

    @cached_property
    def _land(self) -> appearance.Land:
        layers, dice = self._layers(), self._dice(1)
        east, north = self.route[-1] - self.route[0]
        travel_rad = torch.full((1, 1, 1, 1), math.atan2(north, east))
        land = appearance.from_the_ground(layers, torch.zeros(1, 1, 1, 1), travel_rad, dice)
        return appearance.snowed(land, layers, dice) if self._season == "snow" else land

    @cached_property
    def _canopy_m(self) -> Tensor:
        return torch.from_numpy(self._world.layers[Layer.CANOPY])[None, None] * HEIGHT_STEP_M

    @cached_property
    def _grain(self) -> Tensor:
        dice = self._dice(2)
        return 0.7 * dice.noise(1024, 3) + 0.7 * dice.noise(1024, 9)


@lru_cache(maxsize=8)
def _rays(camera: Camera) -> Tensor:
    """Each pixel's ray, (3, pixels)."""
    uv = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=-1).astype(float)
    return torch.from_numpy(np.nan_to_num(camera.rays(uv)).reshape(-1, 3).T.copy()).float()
