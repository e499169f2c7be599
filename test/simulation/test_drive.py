import json
from types import SimpleNamespace

import numpy as np
import pytest
from synthetic_drive import BENDS, drive_along, seconds
from typer.testing import CliRunner

from crossview_ros.cli.main import app
from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.poses import wrap_rad
from crossview_ros.measurements import Fix, Frame, Odometry
from crossview_ros.simulation.drive import simulate_drive
from crossview_ros.simulation.faults import FAULTS, inject


def fix_errors_m(gnss):
    drive = drive_along(gnss=gnss, antenna_xy=(1, 1))
    fixes = [m for m in drive.measurements if isinstance(m, Fix)]
    antennas = [drive.pose_at(fix.stamp_ns).apply(fix.antenna_xy) for fix in fixes]
    return np.array([drive.frame.to_xy(fix.latitude, fix.longitude) for fix in fixes]) - antennas


def test_the_robot_faces_the_way_it_goes_and_slows_for_bends():
    poses = drive_along(speed_m_s=8).poses
    steps = np.diff(poses, axis=0)
    speeds = np.hypot(steps[:, 0], steps[:, 1]) * 20
    assert np.abs(wrap_rad(np.arctan2(steps[:, 1], steps[:, 0]) - poses[1:, 2])).max() < 0.05
    assert speeds.max() == pytest.approx(8, rel=0.01)
    assert speeds[np.abs(steps[:, 2]).argmax()] < 4


def test_each_kind_of_receiver_errs_in_its_own_way():
    consumer, canyon, rtk = map(fix_errors_m, ("consumer", "canyon", "rtk"))
    assert np.linalg.norm(consumer[:5].mean(axis=0)) == pytest.approx(5, abs=1)
    assert np.linalg.norm(canyon - consumer, axis=1).max() == pytest.approx(15, abs=0.01)
    assert np.abs(rtk).max() < 0.1


def test_an_outage_ends_the_fixes_and_slip_adds_distance():
    def rolled_m(drive):
        xy = [m.odom_T_base.xy for m in drive.measurements if isinstance(m, Odometry)]
        return np.linalg.norm(np.diff(xy, axis=0), axis=1).sum()

    drive = drive_along(outage=True, odometry="slipping")
    assert max(seconds(m.stamp_ns) for m in drive.measurements if isinstance(m, Fix)) < seconds(drive.stamps_ns[-1]) / 2
    assert 1.5 < rolled_m(drive) - rolled_m(drive_along()) < 3.5


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_changes_one_kind_of_measurement_and_not_the_truth(fault):
    def readings(drive, kind):
        found = [m for m in drive.measurements if isinstance(m, kind)]
        if kind is Frame:
            return [(m.stamp_ns, m.decode().tobytes()) for m in found]
        return [(m.stamp_ns, m.odom_T_base if kind is Odometry else m.latitude) for m in found]

    picture = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    healthy = simulate_drive(SimpleNamespace(route=BENDS, photo=lambda *_: picture), length_m=60)
    failed = inject(healthy, fault)
    changed = [kind for kind in (Odometry, Fix, Frame) if readings(failed, kind) != readings(healthy, kind)]
    assert len(changed) == 1 + (fault == "carried")
    assert failed.poses is healthy.poses


def test_the_command_injects_faults_that_replay_names(tmp_path):
    options = ["--fault", "gps-time", "--fault", "reversed-odometry", "--length-m", "14", "--frame-rate-hz", "4"]
    assert CliRunner().invoke(app, ["simulate", "--out", str(tmp_path), *options]).exit_code == 0
    replay = ["replay", tmp_path / "bag", "--imagery", tmp_path / "imagery.tif", "--out", tmp_path / "out"]
    assert CliRunner().invoke(app, list(map(str, replay))).exit_code == 0
    warnings = json.loads((tmp_path / "out" / "metrics.json").read_text())["warnings"]
    assert [warning.partition(":")[0] for warning in warnings] == ["/gnss/fix", "odometry"]


def test_an_unknown_fault_is_refused_with_the_choices():
    with pytest.raises(CrossviewError, match="frozen-odometry"):
        inject(drive_along(length_m=5), "gremlins")
