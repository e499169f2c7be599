"""What the camera saw, beside the imagery it was matched against."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from crossview_ros.drawing.canvas import Canvas, ellipse_95
from crossview_ros.drawing.likelihood import heat
from crossview_ros.drawing.pictures import ESTIMATE, GNSS, MUTED, blank, fit, put_text
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.view import VIEW_GRID, GroundView
from crossview_ros.imagery.source import Patch
from crossview_ros.matching.interface import Match, Query, SearchWindow
from crossview_ros.measurements import Frame

PANEL_PX = 400
_WIDTHS_PX = 608, PANEL_PX, PANEL_PX
_GAP_PX = 8
_STRIP_PX = 32
SHEET_SIZE = sum(_WIDTHS_PX) + 4 * _GAP_PX, PANEL_PX + 2 * _STRIP_PX + 16
_VIEW_SIZE_M = VIEW_GRID.width * VIEW_GRID.m_per_px


def match_grid(window: SearchWindow) -> Grid:
    """Where to read imagery for a picture of this search. At the matcher's resolution, no other tile is needed."""
    size_px = max(VIEW_GRID.width, round(2.2 * window.radius_m / VIEW_GRID.m_per_px))
    return Grid.around(window.centre.x, window.centre.y, VIEW_GRID.m_per_px, size_px)


def draw_match(
    query: Query, match: Match | None, patch: Patch | None, grid: Grid, caption: str = "", credit: str = ""
) -> np.ndarray:
    """The photo, its ground projection, and the likelihood over the imagery. The size never changes."""
    window = query.window
    imagery = Canvas(grid, patch, PANEL_PX)
    if match is not None:
        imagery.heat(heat(match), match.scores.grid)
    imagery.dashed_circle(window.centre.xy, window.radius_m, GNSS)
    imagery.cross(window.centre.xy, GNSS)
    if match is not None:
        imagery.line(ellipse_95(match.map_T_base.xy, match.covariance), ESTIMATE, 1)
        imagery.arrow(match.map_T_base, ESTIMATE)
    imagery.scale_bar()
    panels = {
        "Camera": None if query.frame is None else upright(query.frame),
        "Ground projection, north up": draw_view(query.view, match.map_T_base if match else window.centre, grid),
        "Likelihood (orange: prior, blue: match, 95%)": imagery.rgb,
    }
    return draw_sheet(panels, f"{describe(match)}    {caption}", credit)


def draw_projection(
    photo_rgb: np.ndarray,
    view: GroundView,
    map_T_base: Pose2,
    patch: Patch | None,
    grid: Grid,
    caption: str = "",
    credit: str = "",
) -> np.ndarray:
    """With the right mount, the projection shows the imagery's roads at the same width, with parallel edges."""
    imagery = Canvas(grid, patch, PANEL_PX)
    imagery.arrow(map_T_base, ESTIMATE)
    imagery.scale_bar()
    panels = {"Camera": photo_rgb, "Ground projection": draw_view(view, map_T_base, grid), "Imagery": imagery.rgb}
    return draw_sheet(panels, caption, credit)


def describe(match: Match | None) -> str:
    if match is None:
        return "No match"
    verdict = "Accepted" if match.accepted else "Rejected"
    sigma_m = math.sqrt(np.trace(match.covariance[:2, :2]))
    sigma_deg = math.degrees(math.sqrt(match.covariance[2, 2]))
    return f"{verdict}: probability {match.probability:.2f}, sigma {sigma_m:.1f} m and {sigma_deg:.1f}°"


def upright(frame: Frame) -> np.ndarray:
    """The image with the sky on top, for a camera that is mounted on its side or upside down."""
    up_x, up_y = frame.base_T_optical[2, :2]
    if math.hypot(up_x, up_y) < 0.1:  # it looks straight down
        return frame.rgb
    return np.rot90(frame.rgb, round(math.atan2(up_x, -up_y) / (math.pi / 2)))


def draw_view(view: GroundView, map_T_base: Pose2, grid: Grid) -> np.ndarray:
    """On the imagery's own grid, so that the eye can compare them, unless a wide search would make it tiny."""
    if grid.width * grid.m_per_px > 1.5 * _VIEW_SIZE_M:
        grid = match_grid(SearchWindow(map_T_base, 0.0, 0.0))
    canvas = Canvas(grid, width=PANEL_PX)
    canvas.raster(view.rgb, view.seen, VIEW_GRID, map_T_base)
    canvas.arrow(map_T_base, ESTIMATE)
    canvas.scale_bar()
    return canvas.rgb


def draw_sheet(panels: Mapping[str, np.ndarray | None], caption: str, credit: str) -> np.ndarray:
    """One wide panel and two square ones, each under its title."""
    sheet = blank(*SHEET_SIZE)
    left = _GAP_PX
    for (title, panel), width in zip(panels.items(), _WIDTHS_PX, strict=True):
        put_text(sheet, title, left, _STRIP_PX - 10, MUTED)
        if panel is not None:
            rgb = fit(panel, width, PANEL_PX)
            v, u = _STRIP_PX + (PANEL_PX - rgb.shape[0]) // 2, left + (width - rgb.shape[1]) // 2
            sheet[v : v + rgb.shape[0], u : u + rgb.shape[1]] = rgb
        left += width + _GAP_PX
    put_text(sheet, caption, _GAP_PX, _STRIP_PX + PANEL_PX + 23)
    put_text(sheet, credit, sheet.shape[1] - _GAP_PX, sheet.shape[0] - 7, MUTED, align=1, scale=0.4)
    return sheet
