"""Sensors that lie, one kind at a time, on made-up matches. No pose may be both wrong and confident."""

import math
from dataclasses import replace

import numpy as np
import pytest
from synthetic_drive import BENDS, START_NS, STRAIGHT, Peak, PeakMatcher, drive_along, localize, seconds

from crossview_ros.estimate import State
from crossview_ros.geometry.poses import Pose2
from crossview_ros.measurements import Fix, Frame, InitialPose, Odometry
from crossview_ros.simulation.faults import inject

DRIVE = {"length_m": 150}
ONSET_S = 16.5


def faulty(fault, route=BENDS, **options):
    return inject(drive_along(route, **DRIVE | options), fault)


def dark(time_s):
    return "the image is dark"


def no_imagery(time_s, truth):
    return None


def assert_honest(run):
    assert run.misleading <= 0.02
    assert run.inside_95 > 0.85


@pytest.mark.parametrize("gnss", ["consumer", "rtk"])
@pytest.mark.parametrize("odometry", ["wheels", "none"])
def test_healthy_sensors_raise_nothing(gnss, odometry, caplog):
    assert not localize(drive_along(gnss=gnss, odometry=odometry, seed=3)).faults
    assert not caplog.records


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ("frozen-odometry", ("odometry", "excluded")),
        ("reversed-odometry", ("odometry", "excluded")),
        ("sideways-odometry", ("odometry", "excluded")),
        ("clockwise-odometry", ("odometry", "excluded")),
        ("rotation-only-odometry", ("odometry", "excluded")),
        ("rival-odometry", ("odometry", "excluded")),
        ("scaled-odometry", ("odometry", "scale")),
        ("stuck-gnss", ("GNSS", "excluded")),
        ("wrong-rtk", ("GNSS", "jump")),
        ("biased-gnss", ("GNSS", "offset")),
        ("sbas", ("GNSS", "offset")),
        ("late-images", ("camera", "delay")),
    ],
)
def test_the_sensor_that_lies_is_named_and_the_pose_holds(fault, named, caplog):
    run = localize(faulty(fault))
    assert_honest(run.settled)
    assert run.between(25).rmse_m < 0.7
    assert run.between(30).faults == {named}
    assert run.between(30).tracked
    assert f"{named[0]}: " in caplog.text


def test_late_fixes_are_timed_and_rtk_is_kept():
    run = localize(faulty("late-fixes", gnss="rtk", speed_m_s=6))
    assert_honest(run.settled)
    assert run.between(20).rmse_m < 0.3
    (fault,) = run.estimates[-1].health.faults
    assert float(fault.text.split()[3]) == pytest.approx(0.3, abs=0.04)


def test_fixes_in_gps_time_are_used(caplog):
    run = localize(faulty("gps-time")).settled
    assert run.tracked and run.rmse_m < 0.4
    assert "18.0 s ahead" in caplog.text


@pytest.mark.parametrize("odometry", ["wheels", "none"])
def test_a_mirrored_camera_is_blamed_and_not_matched(odometry):
    def mirrored(time_s, step):
        return Pose2(step.x, -step.y, -step.yaw_rad)

    run = localize(drive_along(odometry=odometry, **DRIVE), lambda time_s, truth: [], seen=mirrored)
    assert_honest(run.settled)
    assert run.settled.rmse_m < 1.15 * run.settled.gnss_rmse_m
    assert {sensor for sensor, _ in run.between(25).faults} == {"camera"}
    assert any("camera" in estimate.health.reason for estimate in run.estimates)


@pytest.mark.parametrize("odometry", ["wheels", "none"])
def test_images_that_show_no_ground_are_blamed_and_not_the_imagery(odometry):
    run = localize(drive_along(odometry=odometry, **DRIVE), lambda time_s, truth: [], seen=lambda time_s, step: None)
    assert run.between(15).faults == {("camera", "unfollowed")}
    assert "imagery" not in run.estimates[-1].health.reason


@pytest.mark.parametrize("fault", ["frozen-odometry", "stuck-gnss"])
def test_with_two_left_the_covariance_covers_both(fault):
    drive = faulty(fault)
    run = localize(drive, problem=dark)
    assert_honest(run.settled)
    assert run.settled.errors_m.max() < 12
    last = run.estimates[-1]
    apart_m = math.dist(drive.pose_at(last.stamp_ns).xy, drive.pose_at(drive.stamps_ns[round(ONSET_S * 20)]).xy)
    assert apart_m / 4 < math.sqrt(last.covariance[0, 0]) < apart_m
    assert [fault.kind for fault in last.health.faults] == ["disputed"]


def test_tracking_ends_when_nothing_is_matched_and_gnss_moves():
    """The wheels freeze and the images, which look well, show no motion either."""
    run = localize(
        faulty("frozen-odometry"),
        lambda time_s, truth: [Peak(truth)] if time_s < ONSET_S else [],
        seen=lambda time_s, step: step if time_s < ONSET_S else Pose2(),
    )
    assert run.between(12, ONSET_S).tracked
    assert State.TRACKING not in run.between(ONSET_S + 6).states
    assert_honest(run.settled)


@pytest.mark.parametrize("fault", ["frozen-odometry", "stuck-gnss"])
def test_a_sensor_that_agrees_again_is_taken_back(fault):
    healthy, failed = drive_along(**DRIVE), faulty(fault)
    mended = [
        b if seconds(a.stamp_ns) < 24 else a for a, b in zip(healthy.measurements, failed.measurements, strict=True)
    ]
    run = localize(healthy, measurements=mended)
    assert run.between(22, 24).faults and not run.between(33).faults
    assert not run.localizer.epoch.motion.verdict(math.inf).excluded
    assert run.settled.errors_m.max() < 1


def test_wheels_whose_scale_changes_for_good_are_calibrated_anew():
    healthy, doubled = drive_along(length_m=220), faulty("scaled-odometry", length_m=220)
    mixed = [
        a if seconds(a.stamp_ns) < 15 else b for a, b in zip(healthy.measurements, doubled.measurements, strict=True)
    ]
    run = localize(healthy, measurements=mixed)
    assert run.settled.errors_m.max() < 1
    assert run.between(45).faults == {("odometry", "scale")}


@pytest.mark.parametrize("outage", [False, True])
def test_a_robot_that_is_carried_finds_its_place_again(outage):
    drive = faulty("carried", speed_m_s=3, outage=outage)
    onset_s = seconds(drive.stamps_ns[-1]) * 0.4
    run = localize(drive, problem=lambda time_s: dark(time_s) if onset_s < time_s < onset_s + 3 else "")
    assert run.between(onset_s + 18).tracked and run.between(onset_s + 18).errors_m.max() < 1
    assert outage or run.settled.misleading <= 0.02


@pytest.mark.parametrize("claimed_m", [0.02, 0.15])
def test_a_tight_claim_with_the_scatter_of_a_plain_receiver_is_not_taken_for_rtk(claimed_m):
    drive = drive_along(**DRIVE)
    tight = [replace(m, covariance=claimed_m**2 * np.eye(2)) if isinstance(m, Fix) else m for m in drive.measurements]
    run = localize(drive, measurements=tight)
    assert_honest(run)
    assert run.settled.rmse_m < 0.5


def test_the_search_widens_only_when_it_finds_nothing():
    drive = drive_along(**DRIVE)
    radii_m = []
    for peaks in (lambda time_s, truth: [], lambda time_s, truth: [Peak(truth)]):
        localize(drive, matcher=(matcher := PeakMatcher(drive, peaks)))
        radii_m.append([query.window.radius_m for query in (matcher.queries[0], matcher.queries[-1])])
    assert radii_m == [[11, 22], [11, 5.5]]


@pytest.mark.parametrize("east_m", [0.6, 3.0])
def test_imagery_that_is_shifted_against_rtk_is_measured_and_rtk_is_kept(east_m):
    run = localize(drive_along(gnss="rtk", **DRIVE), lambda time_s, truth: [Peak(Pose2(east_m) @ truth)]).between(20)
    assert run.rmse_m < 0.05
    assert run.estimates[-1].health.rtk_offset_m == pytest.approx((-east_m, 0), abs=0.3)
    assert run.faults == ({("GNSS", "offset")} if east_m > 2 else set())
    assert (east_m / 3 < run.sigmas_m.min() < east_m) if east_m > 2 else run.sigmas_m.max() < 0.2


def test_a_receiver_that_repeats_each_solution_is_sound():
    drive, held = drive_along(STRAIGHT, speed_m_s=10), []
    for m in drive.measurements:
        if isinstance(m, Fix):
            solution = m if m.stamp_ns % 10**9 == 0 else solution  # noqa: F821
            m = replace(solution, stamp_ns=m.stamp_ns)
        held.append(m)
    run = localize(drive, measurements=held)
    assert not run.faults and run.between(8).rmse_m < 0.5


def test_the_twist_is_the_true_motion_whatever_the_wheels_say():
    drive = faulty("frozen-odometry", STRAIGHT)
    assert len({m.odom_T_base for m in drive.measurements[-100:] if isinstance(m, Odometry)}) == 1
    estimates = localize(drive, no_imagery).between(25).estimates
    errors = np.array([estimate.twist - [4, 0, 0] for estimate in estimates])
    assert 0.1 < np.mean(errors**2 / [estimate.twist_variances for estimate in estimates]) < 2


def with_fixes(drive, change):
    """`change` takes a fix's time and gives its error and its claim, or None to drop it."""
    changed = []
    for m in drive.measurements:
        if not isinstance(m, Fix):
            changed.append(m)
        elif told := change(seconds(m.stamp_ns)):
            xy = drive.pose_at(m.stamp_ns).xy + told[0] + np.random.default_rng(m.stamp_ns).normal(0, told[1] / 15, 2)
            latitude, longitude = drive.frame.to_lat_lon(xy)
            changed.append(replace(m, latitude=latitude, longitude=longitude, covariance=told[1] ** 2 * np.eye(2)))
    return changed


@pytest.mark.parametrize(
    ("before", "after", "faults"),
    [
        (((3, 2.5), 3.0), ((0, 0), 0.02), set()),
        (((3, 2.5), 0.3), ((3, 2.5), 3.0), set()),
        (((3, 2.5), 3.0), ((3, 2.5), 0.1), {("GNSS", "offset")}),
    ],
    ids=["gains RTK", "turns honest", "turns boastful"],
)
def test_a_receiver_answers_for_its_present_claim(before, after, faults):
    drive = drive_along(length_m=130)
    run = localize(drive, measurements=with_fixes(drive, lambda time_s: before if time_s < 15 else after))
    assert run.between(16).faults == faults


def test_an_excluded_receiver_is_taken_back_when_it_is_the_only_sensor_left():
    healthy, failed = drive_along(odometry="none", **DRIVE), faulty("stuck-gnss", odometry="none")
    mended = [
        b if seconds(a.stamp_ns) < 22 else a for a, b in zip(healthy.measurements, failed.measurements, strict=True)
    ]
    run = localize(healthy, measurements=mended, problem=lambda time_s: dark(time_s) * (time_s > 22)).between(32)
    assert not run.faults and run.errors_m.max() < 10


def test_the_covariance_keeps_up_with_a_fast_robot_that_nothing_measures():
    drive = drive_along(np.array([[0, 0], [1100.0, 0]]), speed_m_s=25, odometry="none")
    fixes = with_fixes(drive, lambda time_s: ((1, 1), 3.0) if time_s < 25 else None)
    run = localize(drive, no_imagery, measurements=fixes, problem=lambda time_s: dark(time_s) * (time_s > 25))
    assert run.errors_m.max() > 300
    assert_honest(run.settled)


def test_images_that_arrive_late_for_a_while_are_not_taken_for_a_clock_offset(caplog):
    def arrival_s(m):
        time_s = seconds(m.stamp_ns)
        return time_s + isinstance(m, Frame) * np.interp(time_s, [10, 11, 14, 17], [0.6, 1.7, 1.7, 0.6])

    drive = drive_along(odometry="none", gnss="rtk", speed_m_s=6, **DRIVE)
    run = localize(drive, measurements=sorted(drive.measurements, key=arrival_s))
    assert run.between(21).rmse_m < 0.2
    assert "stamps" not in caplog.text


@pytest.mark.parametrize("stamp_ns", [0, START_NS + 10**15])
def test_an_initial_pose_before_any_sensor_holds_whatever_its_stamp(stamp_ns):
    drive = drive_along(length_m=60, gnss="none")
    initial = InitialPose(stamp_ns, drive.pose_at(START_NS), np.diag([0.25, 0.25, 0.07]))
    assert localize(drive, measurements=[initial, *drive.measurements]).settled.errors_m.max() < 1


def test_without_gnss_a_dropped_lock_is_found_again_far_from_the_start():
    def peaks(time_s, truth):
        astray = Pose2(3 * math.sin(5 * time_s), 4 * math.cos(3 * time_s) + 1)
        return [Peak(truth @ astray if 190 < time_s < 198 else truth)]

    route = np.array([[0, 0], [200, 0], [300, 150], [600, 200], [800, 100], [1100, 200.0], [1500, 100], [2500, 200]])
    drive = drive_along(route, gnss="none", speed_m_s=10, length_m=2200, frame_rate_hz=2)
    initial = InitialPose(START_NS, drive.pose_at(START_NS), np.diag([0.25, 0.25, 0.07]))
    run = localize(drive, peaks, measurements=[initial, *drive.measurements])
    assert run.errors_m.max() < 3 and run.between(210).tracked
