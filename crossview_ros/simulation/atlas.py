"""Many worlds on one device, and batches of ground and aerial views drawn from them."""

from __future__ import annotations

import math
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from crossview_ros.model.layout import BLOCK_PX, TRAINING_RADIUS_M
from crossview_ros.simulation import appearance, conditions, cover, mosaics
from crossview_ros.simulation.dice import Dice
from crossview_ros.simulation.rasters import centres, sample
from crossview_ros.simulation.worlds import catalogue
from crossview_ros.simulation.worlds.world import M_PER_PX, Layer


@dataclass(frozen=True)
class Views:
    """Colours run from 0 to 1. The aerial frame is east and north of the aerial picture's centre."""

    aerial: Tensor  # (batch, 3, 392, 392)
    imaged: Tensor  # (batch, 1, 392, 392) bool: where there is imagery
    ground: Tensor  # (batch, 3, 224, 224)
    range_m: Tensor  # (batch, 1, 224, 224)
    movable: Tensor  # (batch, 1, 224, 224)
    pose: Tensor  # (batch, 3): x, y and yaw of the base in the aerial frame
    matched: Tensor  # (batch,) bool: false where the aerial picture is of another place, though a similar one
    # Where it is known: what each cell of the aerial and of the ground view holds, and which ground pixels stand up.
    cover: tuple[Tensor, ...] = ()


class Atlas:
    """`count` worlds. Those of different seeds share no procedural land, and `unseen` ones no orthophoto."""

    def __init__(
        self, count: int, seed: int, device: torch.device, orthophotos: Path | None = None, unseen: bool = False
    ) -> None:
        plans = catalogue.plan(count, seed, orthophotos, unseen)
        self._layers = torch.empty((count, *[catalogue.SIZE_PX] * 2, Layer.COUNT), dtype=torch.uint8, device=device)
        self._tracks: list[list[np.ndarray]] = []
        self._styles = np.array([plan.style for plan in plans])
        self._photographed = torch.tensor([plan.tile is not None for plan in plans], device=device).float()
        workers = min(len(os.sched_getaffinity(0)), 1 + count // 16)
        with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
            for index, (layers, tracks) in enumerate((pool.map if workers > 1 else map)(catalogue.build, plans)):
                self._layers[index] = torch.from_numpy(layers).permute(1, 2, 0)
                self._tracks.append(tracks)

    @torch.no_grad()
    def draw(self, batch: int, seed: int, mismatched: int = 0) -> Views:
        """Each pair is turned, rescaled and has the robot off its centre: a network cannot learn the answer's place."""
        rng, device = np.random.default_rng(seed), self._layers.device
        usable = np.flatnonzero([len(tracks) for tracks in self._tracks])
        worlds = rng.choice(usable, batch)
        # The last few show one style of world, and pass their aerial pictures round.
        alike = usable[self._styles[usable] == self._styles[worlds[-1]]]
        worlds[batch - mismatched :] = rng.choice(alike, mismatched, replace=len(alike) < mismatched)
        owner = torch.arange(batch, device=device)
        owner[batch - mismatched :] = owner[batch - mismatched :].roll(1)
        # One view at a time stays in a CPU's cache, and takes two thirds as long.
        parts = [self._render(some, rng) for some in np.split(worlds, batch if device.type == "cpu" else 1)]
        aerial, imaged, ground, range_m, movable, travel, base_yaw, *covers = map(torch.cat, zip(*parts, strict=True))
        matched = owner == torch.arange(batch, device=device)
        pose, covers[0] = travel[owner] + base_yaw, covers[0][owner]
        return Views(aerial[owner], imaged[owner], ground, range_m, movable, pose, matched, tuple(covers))

    def _render(self, worlds: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, ...]:
        device = self._layers.device
        dice = Dice(int(rng.integers(2**60)), len(worlds), device)
        placed = [_place(self._tracks[world], rng) for world in worlds]
        world_T_aerial, trail = (
            torch.tensor(np.array(part), device=device).float() for part in zip(*placed, strict=True)
        )
        index = torch.from_numpy(worlds).to(device)
        layers = _cut(self._layers, index, world_T_aerial)
        photographed = self._photographed[index].view(-1, 1, 1, 1)

        layers[:, Layer.PAINT, None].mul_(dice.uniform(1, 1.8)).clamp_max_(300)
        aerial = appearance.from_above(layers, photographed, dice)
        x_m, y_m = centres(BLOCK_PX, M_PER_PX, device)
        edge = dice.uniform(0, math.tau)
        imaged = x_m * edge.cos() + y_m * edge.sin() < dice.uniform(0, 30) / dice.chance(0.08)
        _clear_the_way(layers, trail)
        # From close by, paint stands out more than it does from the air.
        layers[:, Layer.PAINT + 1, None].mul_(dice.uniform(1, 2.5)).clamp_max_(330)
        land = appearance.from_the_ground(layers, photographed, trail[:, :1, 2:, None], dice)
        rig = mosaics.Rig.draw(dice)
        ground, range_m, movable, upright = mosaics.render(conditions.dappled(land, layers, dice), trail, rig, dice)
        base_yaw = torch.nn.functional.pad(rig.base_yaw_rad.view(-1, 1), (2, 0))
        above = cover.of_land(layers, photographed)
        covers = above, cover.around(above, trail[:, 0] + base_yaw), upright
        return aerial * imaged, imaged, ground, range_m, movable, trail[:, 0], base_yaw, *covers


def _place(tracks: list[np.ndarray], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The 2×3 map from the aerial frame to the world, and the robot's trail in the aerial frame."""
    lengths = np.array([len(track) for track in tracks], float)
    track = tracks[rng.choice(len(tracks), p=lengths / lengths.sum())]
    steps = np.maximum(rng.integers(3, len(track)) - np.arange(mosaics.FRAMES) * rng.integers(1, 4), 0)
    turn = rng.uniform(0, math.tau)
    linear = np.array([[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]])
    linear = linear * [1, rng.choice([1, -1], p=[0.75, 0.25])] * rng.uniform(0.85, 1.15)
    position = rng.uniform(-TRAINING_RADIUS_M, TRAINING_RADIUS_M, 2)
    origin = track[steps[0]] + rng.normal(0, 0.45, 2) - linear @ position
    to_aerial = np.linalg.inv(linear).T
    xy = position + (track[steps] - track[steps[0]]) @ to_aerial
    east, north = (np.gradient(track, axis=0)[steps] @ to_aerial).T
    return np.column_stack([linear, origin]), np.column_stack([xy, np.arctan2(north, east) + rng.normal(0, 0.05)])


def _cut(worlds: Tensor, index: Tensor, world_T_aerial: Tensor) -> Tensor:
    """The layers (batch, Layer.COUNT, 392, 392) under each aerial picture. Beyond its edge, a world is mirrored."""
    size = catalogue.SIZE_PX
    x_m, y_m = centres(BLOCK_PX, M_PER_PX, worlds.device)
    per_x, per_y, origin = world_T_aerial[..., None, None].unbind(2)
    world_x, world_y = (per_x * x_m + per_y * y_m + origin).unbind(1)
    middle = (size - 1) / 2
    u, v = (middle + at / M_PER_PX for at in (world_x, -world_y))
    u, v = ((size - 1 - (size - 1 - at.abs()).abs()).clamp(0, size - 1.001) for at in (u, v))

    def pixels(column: Tensor, row: Tensor) -> Tensor:
        flat = (index.view(-1, 1, 1) * size + row.long()) * size + column.long()
        return worlds.flatten(0, 2).index_select(0, flat.flatten()).view(*flat.shape, -1).float()

    upper, lower = (pixels(u, row).lerp(pixels(u + 1, row), u.frac()[..., None]) for row in (v, v + 1))
    layers = upper.lerp(lower, v.frac()[..., None])
    layers[..., Layer.SOLID :] = pixels(u + 0.5, v + 0.5)[..., Layer.SOLID :]
    return layers.permute(0, 3, 1, 2).contiguous()


def _clear_the_way(layers: Tensor, trail: Tensor) -> None:
    """Take away the vehicles that stand where the robot drove."""
    vehicles = layers[:, Layer.VEHICLES + 1 : Layer.VEHICLES + 2]
    x_m, y_m = trail[:, None, :, None, 0], trail[:, None, :, None, 1]
    met = sample(vehicles, x_m, y_m, BLOCK_PX * M_PER_PX / 2, "nearest").transpose(1, 2)
    vehicles *= (vehicles != met).all(1, keepdim=True)
