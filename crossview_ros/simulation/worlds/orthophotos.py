"""Worlds from real orthophotos. Trees, paving and shadows are told apart by colour and texture alone."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.simulation.worlds.roads import bank
from crossview_ros.simulation.worlds.world import (
    HEIGHT_STEP_M,
    M_PER_PX,
    REGIONS_PER_MATERIAL,
    Layer,
    Material,
    World,
    distance_m,
)


@dataclass(frozen=True)
class Tile:
    """A square of an orthophoto, after resampling to the worlds' scale."""

    path: Path
    scale: float
    left_px: int
    top_px: int


def find_tiles(folder: Path, size_px: int) -> list[Tile]:
    """Cut up each NAME.jpg with a NAME.jgw in ground metres. NAME_buildings.png, if there, marks its buildings."""
    tiles = []
    for world_file in sorted(folder.rglob("*.jgw")):
        path = world_file.with_suffix(".jpg")
        scale = float(world_file.read_text().split()[0]) / M_PER_PX
        reduced = cv2.imread(str(path), cv2.IMREAD_REDUCED_GRAYSCALE_8)
        if reduced is None:
            raise CrossviewError(f"{path} is missing or is no image; put the orthophoto beside its world file")
        spare = np.maximum(np.array(reduced.shape) * 8 * scale - size_px, 0)
        tops, lefts = (np.linspace(0, extent, int(extent / size_px + 1.7)).astype(int) for extent in spare)
        tiles += [Tile(path, scale, int(left), int(top)) for top in tops for left in lefts]
    if not tiles:
        raise CrossviewError(f"{folder} holds no orthophotos; it needs NAME.jpg files, each with a NAME.jgw")
    return tiles


def raise_world(tile: Tile, seed: int, size_px: int) -> World:
    world = World(size_px, np.random.default_rng(seed))
    world.photographed = True
    rgb = _cut(tile.path, tile, size_px)[..., ::-1]
    mask_path = tile.path.with_name(f"{tile.path.stem}_buildings.png")
    buildings = _cut(mask_path, tile, size_px)[..., 0] > 127 if mask_path.exists() else world.blank() > 0
    paved, trees, shadows, green = _classify(rgb, buildings)

    world.layers[Layer.TOP : Layer.TOP + 3] = rgb.transpose(2, 0, 1)
    # The ground view must not inherit the photo's shadows and crowns: no camera would see them there.
    hidden = cv2.dilate((shadows | trees).view(np.uint8), np.ones((3, 3), np.uint8)) > 0
    world.layers[Layer.GROUND : Layer.GROUND + 3] = _fill_in(rgb, hidden, ~hidden & ~buildings).transpose(2, 0, 1)
    material = np.select(
        [buildings, paved, trees, green], [Material.BUILDING, Material.ASPHALT, Material.FOLIAGE, Material.GRASS], 2
    )
    count, labels = cv2.connectedComponents(buildings.view(np.uint8))
    numbers = world.rng.integers(REGIONS_PER_MATERIAL, size=count)
    world.layers[Layer.REGION] = material * REGIONS_PER_MATERIAL + numbers.take(labels.astype(int))
    inside_trees_m = distance_m(~trees)
    canopy_m = np.minimum(3 + 2.5 * inside_trees_m, 11) * (1 + 0.2 * world.noise(4)) * trees
    thicket_m = np.clip(1.5 * (world.noise(1.0) + 0.8 * world.noise(25)), 0, 4) * (inside_trees_m > 0.8)
    solid_m = np.where(buildings, world.rng.uniform(3, 12, count).take(labels.astype(int)), thicket_m)
    world.layers[Layer.CANOPY] = np.clip(canopy_m / HEIGHT_STEP_M, 0, 255)
    world.layers[Layer.SOLID] = solid_m / HEIGHT_STEP_M
    bank(world, np.minimum(distance_m(paved), 50), 0.4)

    imaged = rgb.max(axis=2) > 0
    world.tracks = _wander(world, paved & imaged, 40) + _wander(world, ~buildings & ~trees & imaged, 4)
    return world


def _cut(path: Path, tile: Tile, size_px: int) -> np.ndarray:
    interpolation = cv2.INTER_AREA if tile.scale < 1 else cv2.INTER_CUBIC
    image = cv2.resize(np.asarray(cv2.imread(str(path))), None, None, tile.scale, tile.scale, interpolation)
    part = image[tile.top_px : tile.top_px + size_px, tile.left_px : tile.left_px + size_px]
    return np.pad(part, [(0, size_px - part.shape[0]), (0, size_px - part.shape[1]), (0, 0)], "symmetric")


def _classify(rgb: np.ndarray, buildings: np.ndarray) -> tuple[np.ndarray, ...]:
    """Masks of paving, trees, shadows and green land."""
    red, green, blue = cv2.GaussianBlur(rgb.astype(np.float32) + 1, (0, 0), 1.2).transpose(2, 0, 1)
    grey = (red + green + blue) / 3
    # Bright land is mostly paving, so its colour is the photo's cast.
    bright = (grey > np.percentile(grey, 93)) & ~buildings
    if bright.any():
        cast = np.clip([np.median(channel[bright] / grey[bright]) for channel in (red, green, blue)], 0.93, 1.07)
        red, green, blue = red / cast[0], green / cast[1], blue / cast[2]
    darkest, typical = np.percentile(grey, [0.5, 55])
    light = (grey - darkest) / max(typical - darkest, 30)
    texture = np.sqrt(cv2.GaussianBlur((light - cv2.GaussianBlur(light, (0, 0), 4)) ** 2, (0, 0), 5))
    is_green = (2 * green - red - blue) / grey > 0.07
    colourless = (np.maximum(red, blue) - np.minimum(red, blue)) / grey < 0.16
    paved = _smooth(~is_green & colourless & (light > 0.95) & ~buildings, 2.0)
    trees = _smooth((texture > 0.11) & (cv2.GaussianBlur(light, (0, 0), 5) < 0.95) & ~paved & ~buildings, 4.0)
    shadows = _smooth((light < 0.42) & ~buildings, 1.0)
    return paved, trees & ~paved & ~buildings, shadows, is_green


def _smooth(mask: np.ndarray, sigma_px: float) -> np.ndarray:
    return cv2.GaussianBlur(mask.astype(np.float32), (0, 0), sigma_px) > 0.55


def _fill_in(rgb: np.ndarray, holes: np.ndarray, known: np.ndarray) -> np.ndarray:
    weighted = np.dstack([rgb * known[..., None], known]).astype(np.float32)
    spread = weighted.mean(axis=(0, 1)) * 1e-5 + 1e-9
    for size_px, weight in ((7, 1.0), (21, 0.05), (61, 0.002)):
        spread = spread + weight * cv2.blur(cv2.blur(weighted, (size_px, size_px)), (size_px, size_px))
    return np.where(holes[..., None], np.clip(spread[..., :3] / spread[..., 3:], 0, 255), rgb).astype(np.uint8)


def _wander(world: World, allowed: np.ndarray, count: int) -> list[np.ndarray]:
    """Tracks that keep to the middle of the allowed land."""
    clearance_m = np.minimum(distance_m(~allowed), 2.5)
    rows, columns = np.nonzero(clearance_m > 1.2)
    tracks = []
    for start in world.rng.integers(len(rows), size=count) if len(rows) else ():
        track, yaws = [world.grid.to_xy(np.array([columns[start], rows[start]]))], np.linspace(-np.pi, np.pi, 36)
        while len(track) < 60 and world.at(clearance_m, track[-1]) > 0.3 and (abs(track[-1]) < world.half_m).all():
            directions = np.column_stack([np.cos(yaws), np.sin(yaws)])
            room = world.at(clearance_m, track[-1] + np.arange(2, 12)[:, None, None] * directions).sum(axis=0)
            best = int(np.argmax(room - 3 * abs(yaws - yaws.mean()) * (len(track) > 1)))
            track.append(track[-1] + directions[best])
            yaws = yaws[best] + np.linspace(-0.12, 0.12, 7)
        if len(track) > 20:
            tracks.append(np.array(track[:-2]))
    return tracks
