"""Rasters as messages that RViz's stock displays can show."""

from __future__ import annotations

from array import array

import cv2
import numpy as np
from geometry_msgs.msg import Point, Pose, Vector3
from nav_msgs.msg import MapMetaData, OccupancyGrid
from sensor_msgs.msg import CompressedImage
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray, UVCoordinate

from crossview_ros.geometry.grid import Grid
from crossview_ros.imagery.source import Patch

IMAGERY_Z_M = -0.2  # under the tracks and the likelihood, which would flicker in one plane with it
HOTTEST = 98  # the costmap colours keep 99 and 100 for obstacles
# Two triangles that face up, as fractions of the texture from its top-left corner.
CORNERS_UV = ((0.0, 0.0), (0.0, 1.0), (1.0, 1.0), (0.0, 0.0), (1.0, 1.0), (1.0, 0.0))


def imagery_markers(header: Header, patch: Patch, grid: Grid, credit: str, serial: int) -> MarkerArray:
    """A textured square and its credit. RViz leaks a texture when a marker is updated, so each gets a new id."""
    width_m, height_m = grid.width * grid.m_per_px, grid.height * grid.m_per_px
    white = ColorRGBA(r=1.0, g=1.0, b=1.0, a=1.0)
    bgra = np.dstack([patch.rgb[..., ::-1], patch.valid * np.uint8(255)])
    square = Marker(
        header=header,
        ns="imagery",
        id=serial,
        type=Marker.TRIANGLE_LIST,
        scale=Vector3(x=1.0, y=1.0, z=1.0),
        color=white,
        points=[Point(x=grid.left_m + u * width_m, y=grid.top_m - v * height_m, z=IMAGERY_Z_M) for u, v in CORNERS_UV],
        uv_coordinates=[UVCoordinate(u=u, v=v) for u, v in CORNERS_UV],
        texture_resource=f"embedded://imagery_{serial}.png",
        texture=CompressedImage(format="png", data=array("B", cv2.imencode(".png", bgra)[1].tobytes())),
    )
    label = Marker(
        header=header,
        ns="credit",
        type=Marker.TEXT_VIEW_FACING,
        pose=Pose(position=Point(x=grid.left_m + width_m / 2, y=grid.top_m - height_m - 2.0)),
        scale=Vector3(z=2.0),
        color=white,
        text=credit,
    )
    return MarkerArray(markers=[Marker(header=header, action=Marker.DELETEALL), square, *([label] if credit else [])])


def likelihood_grid(header: Header, heat: np.ndarray, grid: Grid) -> OccupancyGrid:
    """`heat` is from 0 to 1 with north on top. An OccupancyGrid starts at its south-west corner."""
    origin = Pose(position=Point(x=float(grid.left_m), y=float(grid.top_m - grid.height * grid.m_per_px)))
    return OccupancyGrid(
        header=header,
        info=MapMetaData(resolution=float(grid.m_per_px), width=grid.width, height=grid.height, origin=origin),
        data=array("b", np.round(heat[::-1] * HOTTEST).astype(np.int8).tobytes()),
    )
