import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
from bag_kit import FLAT, GRID, GROUND, RIG
from typer.testing import CliRunner

from crossview_ros.cli.main import app
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.imagery.files import ImageFiles, write_geotiff
from crossview_ros.imagery.online import NO_PRESET
from crossview_ros.imagery.warping import blank
from crossview_ros.measurements import Fix, Frame
from crossview_ros.messages.bags import Bag
from crossview_ros.messages.topics import TopicChoice, choose_topics
from crossview_ros.replay.doctor import Examination
from crossview_ros.replay.findings import Level
from crossview_ros.replay.recording import Recording
from crossview_ros.settings.loading import build_settings
from crossview_ros.simulation.drive import simulate_drive
from crossview_ros.simulation.faults import inject
from crossview_ros.simulation.recording import write_recording


@pytest.fixture(scope="module")
def drive():
    return simulate_drive(FLAT, length_m=14, speed_m_s=2.5, rigs=[replace(RIG, camera=RIG.camera.resized(320, 180))])


@pytest.fixture(scope="module")
def files(drive, tmp_path_factory):
    return write_recording(tmp_path_factory.mktemp("drive"), drive)


def faults(files, out, values=(), duration_s=1.5):
    settings = build_settings({"imagery.source": str(files.imagery), **dict(values)})
    with Bag(files.bag) as bag:
        topics = choose_topics(bag.kinds, TopicChoice())
        findings = Examination(Recording(bag, topics, 0, duration_s).records, topics, settings, out).findings()
        return [finding for finding in findings if finding.level is Level.FAULT]


def test_a_sound_robot_passes_and_gets_its_picture(files, tmp_path):
    result = CliRunner().invoke(
        app, ["doctor", *map(str, ("--bag", files.bag, "--imagery", files.imagery, "--out", tmp_path))]
    )
    assert (result.exit_code, result.output.splitlines()[-1]) == (0, "Faults: 0. Warnings: 0.")
    subjects = {line.split()[1] for line in result.output.splitlines()}
    assert {"device", "weights", "camera", "GNSS", "odometry", "clock", "calibration", "mount", "imagery"} <= subjects
    assert "/odom: 20.0 Hz" in result.output
    assert "90° wide" in result.output
    assert cv2.imread(str(tmp_path / "camera_image_raw_compressed.png")).std() > 10


def test_every_fault_is_listed_and_the_exit_is_not_zero(files, tmp_path):
    arguments = ["--bag", files.bag, "--fix", "/gps", "--set", f"model.weights={tmp_path}/absent", "--out", tmp_path]
    result = CliRunner().invoke(app, ["doctor", *map(str, arguments)])
    assert result.exit_code == 1
    assert re.findall(r"^FAULT +(\w+)", result.output, re.MULTILINE) == ["topics", "weights"]


def test_a_wrong_height_and_pitch_are_measured_and_offered_ready_to_paste(files, tmp_path):
    (fault,) = faults(files, tmp_path, {"robot.camera_mount": [1, 0, 1.1, 0, 11, 0]}, None)
    offered = build_settings({"robot.camera_mount": fault.text[fault.text.index("[") :]}).robot.camera_mount
    assert offered[:3] == pytest.approx((1, 0, 1.6), abs=0.15)
    assert offered[3:] == pytest.approx((0, np.degrees(0.3), 0), abs=1)


@pytest.mark.parametrize(
    ("values", "subject", "words"),
    [
        ({"robot.camera_time_offset_s": -2}, "clock", "add 2.00 to robot.camera_time_offset_s"),
        ({"robot.camera_time_offset_s": -700}, "camera", "add 700.00 to robot.camera_time_offset_s"),
        ({"robot.base_frame": "body"}, "camera", "robot.base_frame"),
        ({"robot.camera_mount": [0, 0, 1, 0, -60, 0]}, "mount", "sees only 0 m²"),
        ({"imagery.source": "absent.tif"}, "imagery", "absent.tif"),
        ({"ground.mask": "absent.png"}, "mask", "absent.png"),
    ],
)
def test_a_wrong_setting_is_a_fault_with_its_remedy(files, tmp_path, values, subject, words):
    assert any(fault.subject == subject and words in fault.text for fault in faults(files, tmp_path, values))


def test_imagery_that_is_elsewhere_or_blank_is_a_fault(drive, files, tmp_path):
    write_geotiff(tmp_path / "elsewhere.tif", GROUND, LocalFrame(40, 10), GRID)
    write_geotiff(tmp_path / "blank.tif", np.full_like(GROUND, 204), drive.frame, GRID)
    for name, words in (("elsewhere.tif", "covers none"), ("blank.tif", "is blank")):
        (fault,) = faults(replace(files, imagery=tmp_path / name), tmp_path)
        assert words in fault.text


def test_a_covered_lens_is_a_fault(drive, tmp_path):
    def covered(each):
        return replace(each, decode=lambda: np.zeros((180, 320, 3), np.uint8)) if isinstance(each, Frame) else each

    files = write_recording(tmp_path, replace(drive, measurements=list(map(covered, drive.measurements[:60]))))
    assert [fault.subject for fault in faults(files, tmp_path)] == ["images"]


def test_one_wild_fix_that_no_preset_covers_is_no_fault_of_the_imagery(drive, files, tmp_path, monkeypatch):
    first = next(each for each in drive.measurements if isinstance(each, Fix))
    wild = [replace(each, latitude=-40.0) if each is first else each for each in drive.measurements[:60]]
    local = ImageFiles.read
    monkeypatch.setattr(
        ImageFiles, "read", lambda self, at, grid: blank(grid, NO_PRESET) if at.latitude < 0 else local(self, at, grid)
    )
    assert faults(write_recording(tmp_path, replace(drive, measurements=wild)), tmp_path) == []


@pytest.mark.parametrize(
    ("fault", "subject", "words"),
    [("frozen-odometry", "odometry", "check the encoders"), ("stuck-gnss", "GNSS", "check the receiver")],
)
def test_a_sensor_that_the_others_outvote_is_the_only_fault(tmp_path, fault, subject, words):
    drive = simulate_drive(FLAT, length_m=24, speed_m_s=2.2, rigs=[replace(RIG, camera=RIG.camera.resized(320, 180))])
    (found,) = faults(write_recording(tmp_path, inject(drive, fault)), tmp_path, duration_s=None)
    assert found.subject == subject and words in found.text


def test_a_tight_claim_for_sbas_fixes_is_pointed_out(drive, tmp_path):
    files = write_recording(tmp_path, inject(replace(drive, measurements=drive.measurements[:60]), "sbas"))
    arguments = "--bag", files.bag, "--imagery", files.imagery, "--out", tmp_path / "out"
    assert "claims 0.05 m for SBAS fixes" in CliRunner().invoke(app, ["doctor", *map(str, arguments)]).output
