"""Replay's own duties, with a matcher that knows the answer. test_demo.py runs the real one."""

import csv
import json
import os
import signal
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from bag_kit import FLAT, GRID, GROUND, RIG
from synthetic_drive import PeakMatcher
from tile_server import TileServer
from typer.testing import CliRunner

from crossview_ros.cli.main import app
from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.mounts import mount
from crossview_ros.imagery.files import write_geotiff
from crossview_ros.imagery.warping import blank
from crossview_ros.measurements import Fix, Frame
from crossview_ros.messages.bags import Bag, BagWriter
from crossview_ros.messages.topics import TopicChoice
from crossview_ros.replay.job import ReplayJob
from crossview_ros.replay.recording import check_coverage
from crossview_ros.settings.files import read_settings_file
from crossview_ros.settings.loading import build_settings
from crossview_ros.simulation.drive import SITE, START_NS, Rig, simulate_drive
from crossview_ros.simulation.recording import write_recording


@pytest.fixture(scope="module")
def drive():
    return simulate_drive(FLAT, length_m=36, rigs=[RIG], antenna_xy=(-0.8, 0.3))


@pytest.fixture(scope="module")
def files(drive, tmp_path_factory):
    return write_recording(tmp_path_factory.mktemp("drive"), drive)


@pytest.fixture(scope="module")
def whole(drive, files, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    replay(drive, files, out, truth=str(files.truth), write_bag=True, write_video=True)
    return out


def replay(drive, files, out, values=(), **options):
    given = {"imagery.source": str(files.imagery), "fusion.datum": f"{SITE[0]}, {SITE[1]}", **dict(values)}
    return ReplayJob(files.bag, out, build_settings(given), **options).run(matcher=PeakMatcher(drive))


def changed(drive, folder, measurements):
    return write_recording(folder, replace(drive, measurements=list(measurements)))


def rows(out):
    with (out / "trajectory.csv").open() as file:
        return list(csv.DictReader(file))


def command(files, out, *arguments):
    return CliRunner().invoke(
        app, ["replay", *map(str, (files.bag, "--imagery", files.imagery, "--out", out, *arguments))]
    )


def test_each_image_gets_a_row_and_the_errors_are_those_of_the_rows(drive, whole):
    table, figures = rows(whole), json.loads((whole / "metrics.json").read_text())
    assert [int(row["stamp_ns"]) for row in table] == [
        each.stamp_ns for each in drive.measurements if isinstance(each, Frame)
    ]
    places = [drive.frame.to_xy(float(row["latitude"]), float(row["longitude"])) for row in table]
    errors_m = np.linalg.norm(np.array(places) - [drive.pose_at(int(row["stamp_ns"])).xy for row in table], axis=1)
    assert (table[-1]["state"], errors_m[-1] < 1) == ("tracking", True)
    assert figures["errors"]["rmse_m"] == pytest.approx(np.sqrt(np.mean(errors_m**2)), abs=1e-3)
    assert figures["gnss_errors"]["rmse_m"] > 3
    ours, truth = (np.loadtxt(whole / name) for name in ("trajectory.tum", "truth.tum"))
    assert np.linalg.norm(ours[:, 1:3] - truth[:, 1:3], axis=1) == pytest.approx(errors_m, abs=1e-3)
    assert build_settings(read_settings_file(whole / "settings.yaml")).imagery.source.endswith("imagery.tif")
    assert {"report.html", "tracks.geojson", "video.mp4"} <= {path.name for path in whole.iterdir()}


def test_the_output_bag_holds_the_same_poses(whole):
    with Bag(whole / "outputs.mcap") as bag:
        latitudes = [message.latitude for _, _, message in bag.messages(["/crossview/fix"])]
        assert {"/crossview/pose", "/crossview/match", "/crossview/datum", "/tf", "/diagnostics"} <= set(bag.kinds)
    assert latitudes == pytest.approx([float(row["latitude"]) for row in rows(whole)], abs=1e-9)


def test_no_row_depends_on_what_comes_after_it(drive, files, whole, tmp_path):
    replay(drive, files, tmp_path, duration_s=6.0)
    assert rows(tmp_path) == rows(whole)[:30]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_keeps_the_drive_so_far(drive, files, whole, tmp_path, monkeypatch, number):
    class Interrupting(PeakMatcher):
        def match(self, query):
            if len(self.queries) == 2:
                os.kill(os.getpid(), number)
            return super().match(query)

    monkeypatch.setattr("crossview_ros.matching.loading.load_matcher", lambda _: Interrupting(drive))
    assert command(files, tmp_path, "--write-bag", "--set", f"fusion.datum={SITE[0]},{SITE[1]}").exit_code == 130
    assert 2 < len(rows(tmp_path)) < len(rows(whole))
    assert rows(tmp_path) == rows(whole)[: len(rows(tmp_path))]
    assert json.loads((tmp_path / "metrics.json").read_text())["complete"] is False
    with Bag(tmp_path / "outputs.mcap") as bag:
        assert len(list(bag.messages(["/crossview/pose"]))) == len(rows(tmp_path))


def test_an_earlier_result_is_replaced_only_on_request_and_then_wholly(drive, files, tmp_path):
    for name in ("trajectory.csv", "truth.tum", "notes.txt"):
        (tmp_path / name).write_text("earlier")
    assert "already holds files" in str(command(files, tmp_path).exception)
    assert (tmp_path / "trajectory.csv").read_text() == "earlier"
    replay(drive, files, tmp_path, duration_s=1.0, overwrite=True)
    assert (len(rows(tmp_path)), (tmp_path / "truth.tum").exists(), (tmp_path / "notes.txt").exists()) == (
        5,
        False,
        True,
    )


def test_imagery_of_another_place_is_refused_but_blank_imagery_and_a_late_arrival_are_not(drive, files, tmp_path):
    write_geotiff(tmp_path / "elsewhere.tif", GROUND, LocalFrame(48.3, 11.6), GRID)
    with pytest.raises(CrossviewError, match=r"covers none of the drive, which starts at 48\.\d+, 11\.\d+"):
        replay(drive, replace(files, imagery=tmp_path / "elsewhere.tif"), tmp_path / "a")
    assert not (tmp_path / "a").exists()
    write_geotiff(tmp_path / "ahead.tif", np.full((50, 50, 3), 204, np.uint8), drive.frame, Grid.around(50, 8, 0.2, 50))
    assert replay(drive, replace(files, imagery=tmp_path / "ahead.tif"), tmp_path / "b")["poses"] > 40


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--set", "robot.base_frame=body"], "robot.base_frame"),
        (["--set", "robot.camera_time_offset_s=100"], "robot.camera_time_offset_s"),
        (["--fix", "/gps"], "try --fix /gnss/fix"),
        (["--truth", "absent.csv"], "cannot read absent.csv"),
        (["--truth", "/odom"], "place on Earth is unknown"),
        (["--start", "99"], "past the end"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(files, tmp_path, arguments, words):
    result = command(files, tmp_path / "out", *arguments)
    assert isinstance(result.exception, CrossviewError)
    assert words in str(result.exception)
    assert (result.output, list(tmp_path.iterdir())) == ("", [])


def test_a_truth_file_on_another_clock_is_refused_first(files, tmp_path):
    (tmp_path / "truth.csv").write_text("stamp_s,latitude,longitude\n0,48.2,11.6\n9,48.2,11.6\n")
    assert "from 0.0 to 9.0 s but the drive from 1800000000.0" in str(
        command(files, tmp_path / "out", "--truth", tmp_path / "truth.csv").exception
    )


def test_a_receiver_that_never_has_a_fix_is_named(drive, tmp_path):
    lost = (
        replace(each, latitude=0.0, longitude=0.0) if isinstance(each, Fix) else each
        for each in drive.measurements[:40]
    )
    assert "/gnss/fix: the receiver has no fix" in str(
        command(changed(drive, tmp_path, lost), tmp_path / "out").exception
    )


def test_several_cameras_are_named_and_each_image_gets_a_row(drive, tmp_path):
    rear = Rig(RIG.camera, mount(-1.0, 0.0, 1.2, 0.0, 0.3, np.pi), "rear")
    files = write_recording(tmp_path, simulate_drive(drive.scene, length_m=8, rigs=[RIG, rear]))
    flags = "--image /camera/image_raw/compressed or --image /rear/image_raw/compressed"
    assert flags in str(command(files, tmp_path / "out").exception)
    topics = TopicChoice(images=flags.split()[1::3])
    replay(drive, files, tmp_path / "out", topics=topics)
    assert [int(row["stamp_ns"]) - START_NS for row in rows(tmp_path / "out")[:4]] == [0, 0, 2 * 10**8, 2 * 10**8]


def test_a_wild_first_fix_moves_the_datum_and_not_the_drive(drive, tmp_path):
    first = next(each for each in drive.measurements if isinstance(each, Fix))
    files = changed(
        drive, tmp_path, (replace(each, latitude=10.0) if each is first else each for each in drive.measurements)
    )
    matcher = PeakMatcher(drive, lambda time_s, truth: None)
    figures = ReplayJob(files.bag, tmp_path / "out", build_settings({"imagery.source": str(files.imagery)})).run(
        matcher=matcher
    )
    assert figures["datum"] == pytest.approx(SITE, abs=1e-3)
    assert [round(float(rows(tmp_path / "out")[index]["latitude"]), 2) for index in (0, -1)] == [10, 48.2]


def test_a_refusing_provider_is_one_warning_without_the_key_and_poses_go_on(drive, files, tmp_path):
    with TileServer(None) as tiles:
        tiles.fail("403")
        values = {"imagery.source": f"{tiles.xyz}?key=s3cr3t", "imagery.cache_folder": str(tmp_path / "cache")}
        figures = replay(drive, files, tmp_path / "out", values, duration_s=2.0)
    assert (figures["poses"], ["403" in line for line in figures["warnings"]]) == (10, [True])
    assert not any(b"s3cr3t" in path.read_bytes() for path in (tmp_path / "out").iterdir())


def test_a_bag_whose_odometry_is_on_tf_alone_gives_the_same_poses(drive, files, whole, tmp_path):
    with Bag(files.bag) as bag, BagWriter(tmp_path / "bag") as writer:
        for record in bag.messages(set(bag.kinds) - {"/odom"}):
            writer.write(*record)
    replay(drive, replace(files, bag=tmp_path / "bag"), tmp_path / "out", duration_s=3.0)
    assert rows(tmp_path / "out") == rows(whole)[:15]


def test_auto_says_how_to_name_a_source_where_no_preset_covers(drive, tmp_path):
    at_sea = simulate_drive(FLAT, length_m=3, rigs=[RIG], frame=LocalFrame(-40, -120))
    with pytest.raises(CrossviewError, match=r"No open imagery preset .* --imagery"):
        replay(drive, write_recording(tmp_path, at_sea), tmp_path / "out", {"imagery.source": "auto"})


def test_a_corrupt_image_costs_one_warning_and_no_row(drive, files, whole, tmp_path):
    with Bag(files.bag) as bag, BagWriter(tmp_path / "bag") as writer:
        for topic, arrival_ns, message in bag.messages(bag.kinds):
            if topic.endswith("compressed") and 10**9 < arrival_ns - START_NS < 2 * 10**9:
                png = cv2.imencode(".png", cv2.imdecode(message.data, cv2.IMREAD_COLOR))[1].ravel()
                message.data = png[:200]  # the header is whole, so only decoding shows the damage
            writer.write(topic, arrival_ns, message)
    figures = replay(drive, replace(files, bag=tmp_path / "bag"), tmp_path / "out", duration_s=3.0, write_video=True)
    assert [row["stamp_ns"] for row in rows(tmp_path / "out")] == [row["stamp_ns"] for row in rows(whole)[:15]]
    assert (figures["complete"], ["corrupt" in line for line in figures["warnings"]]) == (True, [True])


def test_overwriting_deletes_nothing_in_a_folder_that_held_no_replay(drive, files, tmp_path):
    (tmp_path / "video.mp4").write_text("the user's own")
    replay(drive, files, tmp_path, duration_s=0.5, overwrite=True)
    assert (tmp_path / "video.mp4").read_text() == "the user's own"


def test_a_truth_that_meets_no_pose_is_said_to_be_useless(drive, files, tmp_path):
    (tmp_path / "truth.csv").write_text(f"stamp_ns,latitude,longitude\n{START_NS + 5 * 10**9},48.2,11.6\n")
    figures = replay(drive, files, tmp_path / "out", duration_s=0.5, truth=str(tmp_path / "truth.csv"))
    assert (figures["errors"], ["no errors" in line for line in figures["warnings"]]) == (None, [True])


def test_no_imagery_is_asked_for_at_a_wild_first_fix():
    asked = []

    def read(frame, grid):
        asked.append((frame.latitude, frame.longitude))
        return blank(grid, "the provider is down")

    fixes = [Fix(0, -40, -120), Fix(1, *SITE), Fix(2, *SITE)]
    assert (check_coverage(fixes, SimpleNamespace(read=read), "auto"), asked) == ("the provider is down", [SITE])
