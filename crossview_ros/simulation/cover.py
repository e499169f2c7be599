"""What the simulator knows of each cell, and a network can be taught to see: the road beneath a tree, say."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from crossview_ros.model.layout import BLOCK_PX, CELL_M, CELL_PX, VIEW_PX
from crossview_ros.simulation.rasters import centres, sample
from crossview_ros.simulation.worlds.world import M_PER_PX, REGIONS_PER_MATERIAL, Layer, Material

KINDS = ("paving", "the edge of paving", "concrete", "grass", "trees", "buildings", "paint")


def of_land(layers: Tensor, photographed: Tensor) -> Tensor:
    """Each kind's share of each cell, (batch, KINDS, 98, 98). It is NaN where an orthophoto leaves it unknown."""
    material = layers[:, Layer.REGION, None] // REGIONS_PER_MATERIAL
    concrete = material == Material.CONCRETE
    trees = (material == Material.FOLIAGE) | (layers[:, Layer.CANOPY, None] > 0)
    masks = [(material == Material.ASPHALT) | concrete, concrete, material <= Material.FIELD, trees]
    masks += [material == Material.BUILDING, material == Material.DIRT, layers[:, Layer.PAINT, None] > 40]
    paving, *rest, other, paint = F.avg_pool2d(torch.cat(masks, 1).float(), CELL_PX).split(1, 1)
    nearby = F.avg_pool2d(paving, 3, 1, 1, count_include_pad=False)
    shares = torch.cat([paving, 4 * nearby * (1 - nearby), *rest], 1).where(other * photographed < 0.5, torch.nan)
    return torch.cat([shares, (3 * paint).clamp_max(1).where(photographed == 0, torch.nan)], 1)


def around(shares: Tensor, pose: Tensor) -> Tensor:
    """The same for the cells of a ground view at each pose (batch, 3)."""
    x_m, y_m, yaw_rad = pose[..., None, None].split(1, 1)
    ahead_m, left_m = centres(VIEW_PX // CELL_PX, CELL_M, pose.device)
    cos, sin = yaw_rad.cos(), yaw_rad.sin()
    east_m, north_m = x_m + cos * ahead_m - sin * left_m, y_m + sin * ahead_m + cos * left_m
    return sample(shares, east_m, north_m, BLOCK_PX * M_PER_PX / 2)
