import json
import math

import numpy as np
import pytest
from bag_kit import Robot, ns, shifted

from crossview_ros.errors import CrossviewError
from crossview_ros.estimate import Estimate, Health, State
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.poses import Pose2
from crossview_ros.messages.bags import Bag, BagWriter
from crossview_ros.replay.exports import save_geojson, save_tum
from crossview_ros.replay.metrics import metrics
from crossview_ros.replay.result import ReplayResult, Track
from crossview_ros.replay.truth import Truth
from crossview_ros.settings import Settings
from crossview_ros.settings.loading import build_settings

FRAME = LocalFrame(47.478, 19.05666)
NORTHWARD = Track.of_poses([(ns(time_s), Pose2(0, time_s - 100, math.pi / 2)) for time_s in range(100, 111)])


def result(truth, frame=FRAME, poses=None):
    poses = poses or [Pose2(3, 4 + step, math.radians(92)) for step in range(10)]
    health = [Health(State.SEARCHING, ""), Health(State.TRACKING, "")]
    estimates = [
        Estimate(ns(100 + step), pose, np.eye(3) * (1 if step else 9), Pose2(), health[step > 1])
        for step, pose in enumerate(poses)
    ]
    return ReplayResult("bag", frame, estimates, NORTHWARD, truth)


def test_a_constant_offset_is_an_error_and_is_not_aligned_away():
    figures = metrics(result(NORTHWARD))
    errors = figures["errors"]
    assert (errors["rmse_m"], errors["lateral_rmse_m"], errors["longitudinal_rmse_m"]) == (5, 3, 4)
    assert (errors["yaw_median_deg"], errors["inside_95"], errors["count"]) == (2, 0.1, 10)
    assert (figures["errors_while_tracking"]["count"], figures["gnss_errors"]["max_m"]) == (8, 0)
    assert figures["states"] == {"searching": 0.2, "tracking": 0.8}


def test_truth_is_interpolated_across_180_degrees_but_not_across_gaps_or_ends():
    track = Track.of_poses(
        [(ns(1), Pose2(0, 0, math.radians(179))), (ns(2), Pose2(2, 0, math.radians(-179))), (ns(9), Pose2())]
    )
    at = track.at(np.array([ns(time_s) for time_s in (0.9, 1, 1.25, 2, 5, 9, 9.1)]))
    np.testing.assert_array_equal(at.xy[:, 0], [np.nan, 0, 0.5, 2, np.nan, 0, np.nan])
    assert math.degrees(at.yaw_rad[2]) == pytest.approx(179.5)


@pytest.mark.parametrize(
    "text",
    [
        "stamp_ns,latitude,longitude,yaw_deg\n1800000000123000000,47.47889944,19.05666,60\n1800000001000000000,,,\n",
        "Time (s);Lat;Lon;Bearing (deg)\n1800000000,123;47,47889944;19,05666;30\n",
        "timestamp,lat,lon,yaw_rad\n1800000000123,47.47889944,19.05666,1.0471976\n",
        "timestamp,lat,lon,yaw_deg\n1800000000123000,47.47889944,19.05666,-300\n",
    ],
)
def test_a_truth_file_reads_as_people_write_it(tmp_path, text):
    (tmp_path / "truth.csv").write_text(text)
    track = Truth.open(str(tmp_path / "truth.csv"), None, Settings()).track(FRAME, NORTHWARD)
    assert track.stamps_ns.tolist() == [1800000000123000000]
    assert track.xy[0] == pytest.approx([0, 100], abs=0.005)
    assert math.cos(track.yaw_rad[0] - math.radians(60)) == pytest.approx(1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("latitude,longitude\n1,2", "no stamp_ns or stamp_s"),
        ("stamp_s,latitude,longitude\n1800000000123000000,1,2", "line 2: stamp_s"),
        ("stamp_s,latitude,longitude\n1,100,2", "line 2: latitude"),
        ("stamp_s,latitude,longitude,heading\n1,1,2,30", "yaw_deg .* bearing_deg"),
    ],
)
def test_a_bad_truth_file_names_the_line(tmp_path, text, words):
    (tmp_path / "truth.csv").write_text(text)
    with pytest.raises(CrossviewError, match=words):
        Truth.open(str(tmp_path / "truth.csv"), None, Settings())


def test_a_truth_antenna_is_moved_to_the_base():
    robot, truth = Robot(), Truth("/rtk")
    inputs = robot.inputs()
    inputs.tf(robot.tf(("base_link", "rtk", shifted(x=2))), static=True)
    truth.add_message(robot.fix(105, FRAME.to_lat_lon(np.array([0.0, 7.0])), "rtk"), inputs)
    truth.add_message(robot.fix(106, status=-1), inputs)
    assert truth.track(FRAME, NORTHWARD).xy == pytest.approx(np.array([[0, 5]]), abs=1e-6)


def test_poses_are_truth_only_where_the_maps_place_is_known(tmp_path):
    robot = Robot()
    message = robot.out.stamped_pose(ns(100), Pose2(1, 2, 0.5))
    with BagWriter(tmp_path / "bag") as writer:
        writer.write("/mocap", ns(100), message)
    with Bag(tmp_path / "bag") as bag:
        with pytest.raises(CrossviewError, match=r"fusion\.datum"):
            Truth.open("/mocap", bag, Settings())
        truth = Truth.open("/mocap", bag, build_settings({"fusion.datum": "47.478, 19.05666"}))
    truth.add_message(message, robot.inputs())
    assert truth.track(FRAME, NORTHWARD).xy.tolist() == [[1, 2]]


def test_tum_keeps_every_digit_of_the_stamp(tmp_path):
    save_tum(tmp_path / "a.tum", Track.of_poses([(1800000000_000000007, Pose2(1, -2, math.pi / 2))]), FRAME)
    line = (tmp_path / "a.tum").read_text().splitlines()[1]
    assert line == "1800000000.000000007 1.0000 -2.0000 0 0 0 0.707106781 0.707106781"


def test_geojson_is_longitude_first_and_cut_at_the_antimeridian(tmp_path):
    save_geojson(tmp_path / "a.geojson", result(None, LocalFrame(-16.8, 180), [Pose2(x) for x in (-9, -5, 5)]))
    ours = json.loads((tmp_path / "a.geojson").read_text())["features"][0]["geometry"]
    assert ours["type"] == "MultiLineString"
    assert np.round(ours["coordinates"], 2).tolist() == [[[180, -16.8]] * 2, [[-180, -16.8]] * 2]


@pytest.mark.parametrize("column", ["yaw_deg", "yaw_rad", "bearing_deg"])
def test_a_truth_row_may_have_no_heading(tmp_path, column):
    (tmp_path / "truth.csv").write_text(f"stamp_s,latitude_deg,longitude_deg,{column}\n100,47.478,19.05666,nan\n")
    track = Truth.open(str(tmp_path / "truth.csv"), None, Settings()).track(FRAME, NORTHWARD)
    assert (track.xy[0], np.isnan(track.yaw_rad[0])) == (pytest.approx([0, 0], abs=1e-6), True)
