import math

import numpy as np
import pytest

from crossview_ros.drawing.canvas import Canvas, ellipse_95
from crossview_ros.drawing.charts import COLUMNS, Axis, outline
from crossview_ros.drawing.likelihood import heat
from crossview_ros.drawing.match import SHEET_SIZE, draw_match, draw_view, match_grid
from crossview_ros.drawing.recall import draw_recall
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.view import VIEW_GRID, GroundView
from crossview_ros.matching.interface import Match, PoseScores, Query, SearchWindow

SCORES_GRID = Grid.around(1000, -500, 1.0, 21)


def view_with_a_mark_ahead():
    rgb = np.zeros((224, 224, 3), np.uint8)
    rgb[np.hypot(*np.meshgrid(VIEW_GRID.xs - 10, VIEW_GRID.ys)) < 1, 0] = 255
    return GroundView(rgb, np.ones((224, 224), np.float32), np.zeros((224, 224), np.float32))


def match_with(peak, radius_m=10.0):
    log_ratio = np.zeros((3, 21, 21), np.float32)
    log_ratio[1, 4, 15] = peak  # 5 m east and 6 m north of the middle
    query = Query(0, view_with_a_mark_ahead(), SearchWindow(Pose2(1000, -500), radius_m, math.pi))
    return Match(query, PoseScores(log_ratio, np.arange(3.0), SCORES_GRID), Pose2(1005, -494), np.eye(3), 0.9)


def centre_of(mask, grid):
    return grid.to_xy(np.argwhere(mask).mean(axis=0)[::-1])


def test_the_likelihood_is_drawn_where_it_peaks():
    canvas = Canvas(match_grid(match_with(500).query.window), width=400)
    canvas.heat(heat(match_with(500)), SCORES_GRID)
    assert centre_of(canvas.rgb[..., 0] > 150, canvas.grid) == pytest.approx([1005, -494], abs=0.1)


def test_scores_that_say_little_are_not_stretched():
    assert heat(match_with(0)).max() == 0
    assert 0 < heat(match_with(1)).max() < 0.2


def test_the_view_is_turned_north_up():
    grid = Grid.around(1000, -500, 0.1, 400)
    rgb = draw_view(view_with_a_mark_ahead(), Pose2(1002, -500, math.pi / 2), grid)
    assert centre_of((rgb[..., 0] > 200) & (rgb[..., 1] < 50), grid) == pytest.approx([1002, -490], abs=0.1)


def test_the_ellipse_holds_95_percent():
    covariance = np.array([[4.0, 1.5], [1.5, 1.0]])
    offsets = ellipse_95(np.array([7.0, 8.0]), covariance) - [7, 8]
    assert np.sum(offsets @ np.linalg.inv(covariance) * offsets, axis=1) == pytest.approx(-2 * math.log(0.05), 1e-3)


@pytest.mark.parametrize("radius_m", [0.1, 100.0])
def test_a_match_is_drawn_at_one_size_whatever_is_missing(radius_m):
    match = match_with(5, radius_m)
    for shown in (match, None):
        rgb = draw_match(match.query, shown, None, match_grid(match.query.window), "Straße 東京", "© someone")
        assert rgb.shape == (*SHEET_SIZE[::-1], 3)


def test_a_long_series_keeps_its_peak_and_its_gap():
    times, values = np.arange(200_000.0), np.random.default_rng(0).uniform(0, 0.2, 200_000)
    values[50_000], values[100_000:120_000] = 1.0, np.nan
    path = outline(Axis(0, 200_000), times, Axis(0, 1), values)
    assert "L250.0 0.0" in path
    assert path.count("M") == 2
    assert path.count("L") <= 2 * COLUMNS


def test_recall_has_distances_down_and_angles_across():
    rgb = draw_recall(np.array([[0.0, 0.0, 0.0], [0.0, 0.0, 1.0]]), [1, 3], [1, 5, 10])
    yellow = np.argwhere((rgb[..., 0] > 240) & (rgb[..., 2] < 60))
    purple = np.argwhere((np.abs(rgb.astype(int) - [68, 1, 84]) < 3).all(axis=-1))
    assert (yellow.max(axis=0) == purple.max(axis=0)).all()
    assert len(purple) == pytest.approx(5 * len(yellow), rel=0.2)
