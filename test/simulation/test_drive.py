import numpy as np
import pytest
from synthetic_drive import drive_along, seconds

from crossview_ros.geometry.poses import wrap_rad
from crossview_ros.measurements import Fix, Odometry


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
