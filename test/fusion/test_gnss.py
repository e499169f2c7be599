"""The localizer on GNSS and odometry alone."""

import logging
import math
from dataclasses import replace

import numpy as np
import pytest
from synthetic_drive import AT_SITE, IMAGERY, STRAIGHT, PeakMatcher, drive_along, localize, seconds, with_turns

from crossview_ros.errors import CrossviewError
from crossview_ros.estimate import State
from crossview_ros.fusion.factors import SIZE, Factor, initial_state
from crossview_ros.fusion.gaussian import Gaussian, isotropic
from crossview_ros.fusion.gnss import LocalFix
from crossview_ros.fusion.graph import PoseGraph
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.motion import Motion
from crossview_ros.localizer import Localizer
from crossview_ros.measurements import Fix, InitialPose, Odometry
from crossview_ros.settings import Settings
from crossview_ros.settings.fusion import FusionSettings
from crossview_ros.simulation.drive import SITE, START_NS


def blind(drive, **options):
    return localize(drive, lambda time_s, truth: None, **options)


def with_fixes(drive, change):
    changed = (change(m) if isinstance(m, Fix) else m for m in drive.measurements)
    return [m for m in changed if m]


def moved(fix, north_m):
    return replace(fix, latitude=fix.latitude + north_m / 111_200)


def straight_poses(speed_m_s, duration_s, yaw_rad=0.0):
    way = speed_m_s * np.array([math.cos(yaw_rad), math.sin(yaw_rad), 0])
    return np.arange(0, duration_s, 0.05)[:, None] * way + [0, 0, yaw_rad]


@pytest.mark.parametrize("gnss", ["consumer", "overconfident"])
@pytest.mark.parametrize("seed", range(4))
def test_without_imagery_the_pose_is_no_worse_than_gnss_and_says_so(gnss, seed):
    run = blind(drive_along(gnss=gnss, seed=seed)).settled
    assert run.rmse_m < 1.05 * run.gnss_rmse_m
    assert run.inside_95 > 0.85
    assert np.median(run.yaw_errors_deg) < 4
    assert run.states == {State.GNSS_ONLY}


def test_a_receiver_that_is_three_times_as_far_off_as_it_claims_is_still_inside_the_ellipse():
    drive = drive_along(gnss="rtk")
    fixes = with_fixes(drive, lambda fix: replace(moved(fix, 9.5), covariance=3.0**2 * np.eye(2)))
    run = blind(drive, measurements=fixes).settled
    assert run.rmse_m > 9
    assert run.inside_95 == 1


def test_the_window_of_an_overconfident_receiver_holds_the_truth():
    drive = drive_along(gnss="overconfident", length_m=30)
    matcher = PeakMatcher(drive, lambda time_s, truth: None)
    localize(drive, matcher=matcher)
    for query in matcher.queries:
        assert np.linalg.norm(query.window.centre.xy - drive.pose_at(query.stamp_ns).xy) < query.window.radius_m - 2


@pytest.mark.parametrize("variance", [math.nan, math.inf, -1.0, 0.0])
def test_a_meaningless_covariance_gives_the_default_sigma(variance):
    for covariance in (np.diag([variance, variance]), None):
        assert LocalFix.of(Fix(0, *SITE, covariance), 0.0, np.zeros(2), 5.0).bias_m == 5.0


def test_a_multipath_jump_is_ridden_out():
    calm, canyon = (blind(drive_along(gnss=gnss)).settled for gnss in ("consumer", "canyon"))
    assert np.abs(canyon.errors_m - calm.errors_m).max() < 2


def test_a_jump_that_lasts_is_believed_in_the_end():
    drive = drive_along()
    run = blind(drive, measurements=with_fixes(drive, lambda fix: moved(fix, 40) if seconds(fix.stamp_ns) < 8 else fix))
    assert run.between(18).errors_m.max() < 9
    assert run.between(9).inside_95 > 0.95


@pytest.mark.parametrize("odometry", ["wheels", "slipping", "none"])
def test_rtk_is_trusted_and_the_pose_is_that_of_the_base(odometry):
    run = blind(drive_along(gnss="rtk", odometry=odometry, antenna_xy=(-1.2, 0.5))).settled
    assert run.rmse_m < 0.1
    assert np.median(run.yaw_errors_deg) < 0.5


def test_losing_rtk_keeps_the_position_that_it_gave():
    rtk, plain = drive_along(gnss="rtk").measurements, drive_along().measurements
    mixed = [a if seconds(a.stamp_ns) < 30 else b for a, b in zip(rtk, plain, strict=True)]
    run = blind(drive_along(), measurements=mixed)
    assert run.between(30, 40).errors_m.max() < 1
    assert run.between(30).inside_95 > 0.9


def test_the_odometrys_scale_and_drift_are_learnt_before_an_outage():
    run = blind(drive_along(gnss="rtk", outage=True))
    assert run.errors_m[-1] < 2  # uncorrected, 150 m end over 5 m off
    assert run.between(30).inside_95 == 1
    assert run.between(30).states == {State.DEAD_RECKONING}


def test_images_calibrate_the_turns_of_a_skid_steered_robot():
    drive = drive_along(gnss="rtk", outage=True)
    skidding = with_turns(drive, lambda turn_rad: 1.1 * turn_rad)
    assert blind(drive, measurements=skidding).between(25).yaw_errors_deg.max() < 1.5


def test_gnss_alone_is_followed_with_no_heading():
    run = blind(drive_along(odometry="none"), problem=lambda time_s: "the image is dark").settled
    assert run.rmse_m < 1.1 * run.gnss_rmse_m
    assert run.covariances[:, 2, 2].min() > 1
    assert "dark" in run.estimates[-1].health.reason


def test_a_standing_start_has_no_heading_and_gains_no_confidence():
    run = localize(drive_along(poses=straight_poses(0, 120)))
    assert run.covariances[:, 2, 2].min() > 1
    assert run.sigmas_m[-1] > 0.95 * run.sigmas_m[0] > 4
    assert run.states == {State.SEARCHING}
    assert "heading is unknown" in run.estimates[-1].health.reason


def test_reversing_gives_the_heading_of_the_body():
    assert blind(drive_along(poses=straight_poses(-2, 20, 1.0))).between(8).yaw_errors_deg.max() < 15


def test_a_bearing_of_30_degrees_is_a_yaw_of_60():
    localizer, frame = Localizer(Settings(), PeakMatcher(None), IMAGERY), drive_along().frame
    for tick in range(20):
        stamp_ns, bearing_rad = START_NS + tick * 200_000_000, math.radians(30)
        localizer.add(Odometry(stamp_ns, Pose2(tick)))
        localizer.add(Fix(stamp_ns, *frame.to_lat_lon(tick * np.array([math.sin(bearing_rad), math.cos(bearing_rad)]))))
    assert math.degrees(localizer.estimate().map_T_base.yaw_rad) == pytest.approx(60, abs=0.1)


def test_the_covariance_is_in_the_maps_axes():
    """Driving north, a doubtful heading spreads the position along east."""
    localizer = Localizer(AT_SITE, PeakMatcher(None), IMAGERY)
    localizer.add(InitialPose(START_NS, Pose2(yaw_rad=math.pi / 2), np.diag([0.75, 3.75, 0.0])))
    assert localizer.estimate().covariance.diagonal()[:2] == pytest.approx([1, 4])
    for tick in range(101):
        localizer.add(Odometry(START_NS + tick * 100_000_000, Pose2(tick / 2)))
    east, north = localizer.estimate().covariance.diagonal()[:2]
    assert east > 20 > 12 > north


def test_a_fix_repeated_counts_once():
    drive = drive_along(length_m=40)
    repeated = [copy for m in drive.measurements for copy in [m] * (4 if isinstance(m, Fix) else 1)]
    np.testing.assert_array_equal(blind(drive, measurements=repeated).covariances, blind(drive).covariances)


@pytest.mark.parametrize("gnss", ["consumer", "rtk"])
@pytest.mark.parametrize("north_m", [math.nan, 10, 1e5, 1e9])
def test_one_absurd_fix_is_dropped(gnss, north_m):
    drive = drive_along(gnss=gnss, length_m=60)
    spoilt = with_fixes(drive, lambda fix: moved(fix, north_m) if seconds(fix.stamp_ns) == 8 else fix)
    assert np.abs(blind(drive, measurements=spoilt).errors - blind(drive).errors)[:, :2].max() < 0.4


@pytest.mark.parametrize("singular", [False, True])
def test_a_failed_solve_is_reported_and_the_graph_goes_on(caplog, singular):
    motion, start = Motion(), initial_state(Gaussian(np.zeros(3), isotropic(1, 0.1)))
    for tick in range(21):
        motion.add_wheels(tick * 10**8, Pose2(tick / 10))
    graph = PoseGraph(motion, 0.0, start)
    if singular:
        graph.restart(Gaussian(start.mean, 0 * start.covariance))
        graph.add(1.0)
        graph.restart(start)
    else:
        graph.add(1.0, Factor(1.0, np.eye(3), lambda pose, node: (pose * math.nan, np.eye(3), np.eye(3, SIZE))))
    graph.add(2.0)
    assert graph.belief.pose.xy == pytest.approx([2, 0])
    assert "dropped" in caplog.text


@pytest.mark.parametrize("north_m", [60, 3e5])
def test_a_wild_first_fix_is_forgotten_and_fetches_nothing_far_away(north_m):
    drive = drive_along(length_m=40)
    matcher = PeakMatcher(drive, lambda time_s, truth: None)
    spoilt = with_fixes(drive, lambda fix: moved(fix, north_m) if fix.stamp_ns == START_NS else fix)
    run = localize(drive, matcher=matcher, measurements=spoilt, settings=Settings())
    estimate = run.between(1.5).estimates[0]
    xy = drive.frame.to_xy(*run.localizer.frame.to_lat_lon(estimate.map_T_base.xy))
    assert np.linalg.norm(xy - drive.pose_at(estimate.stamp_ns).xy) < 8
    assert {frame for frame, _ in matcher.prepared} == {run.localizer.frame}


def test_the_automatic_datum_is_logged_ready_to_paste(caplog):
    caplog.set_level(logging.INFO)
    frame = blind(drive_along(length_m=5), settings=Settings()).localizer.frame
    assert f"fusion.datum: '{frame.latitude:.8f}, {frame.longitude:.8f}'" in caplog.text


def test_a_fixed_datum_holds_many_kilometres_away():
    run = localize(drive_along(STRAIGHT + 20_000, length_m=100))
    assert (run.localizer.frame.latitude, run.localizer.frame.longitude) == SITE
    assert run.between(12).rmse_m < 0.4


@pytest.mark.parametrize("datum", [(48.0,), (120.0, 48.0), (1.0, 2.0, 3.0)])
def test_a_datum_that_is_no_place_is_refused(datum):
    with pytest.raises(CrossviewError, match="latitude, longitude"):
        FusionSettings(datum=datum)
