"""Finding, keeping and dropping a lock, on made-up matches."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from synthetic_drive import STRAIGHT, Peak, PeakMatcher, drive_along, localize, with_turns

from crossview_ros.estimate import State
from crossview_ros.fusion.gaussian import Gaussian
from crossview_ros.fusion.lock import shown_offset, tempered
from crossview_ros.geometry.poses import Pose2, wrap_rad
from crossview_ros.measurements import InitialPose
from crossview_ros.settings import Settings
from crossview_ros.simulation.drive import START_NS, follow


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "faults",
    [{}, {"gnss": "canyon"}, {"outage": True}, {"odometry": "none"}, {"odometry": "slipping"}, {"speed_m_s": 12}],
    ids=str,
)
def test_matches_hold_the_pose_through_sensor_faults(faults, seed):
    run = localize(drive_along(seed=seed, **faults)).settled
    assert run.tracked
    assert run.rmse_m < 0.4
    assert run.errors_m.max() < 1
    assert np.median(run.yaw_errors_deg) < 0.5
    assert run.inside_95 > 0.9
    assert np.median(run.sigmas_m) < 1


def test_rtk_outweighs_imagery_that_is_off():
    run = localize(drive_along(gnss="rtk"), lambda time_s, truth: [Peak(Pose2(0.8) @ truth)]).settled
    assert run.rmse_m < 0.05


def test_a_straight_road_fixes_only_the_lateral_position():
    run = localize(drive_along(STRAIGHT), lambda time_s, truth: [Peak(truth, 5, along_m=1e3)]).settled
    along, across = np.array([0.8, 0.6]), np.array([-0.6, 0.8])
    assert np.abs(run.errors[:, :2] @ across).max() < 0.5
    assert (along @ run.covariances[:, :2, :2] @ along).min() > 2**2
    assert run.inside_95 > 0.9


def test_rival_places_are_kept_until_one_wins():
    def parking_rows(time_s, truth):
        rivals = [Pose2(4, 0) @ truth, Pose2(0, 4) @ truth, Pose2(-4, -4) @ truth] if time_s < 20 else []
        return [Peak(pose, 6 + math.sin(time_s + index)) for index, pose in enumerate([truth, *rivals])]

    run = localize(drive_along(), parking_rows)
    assert run.inside_95 > 0.95
    assert run.between(32).errors_m.max() < 0.6


@pytest.mark.parametrize("seed", range(3))
def test_confident_nonsense_is_never_followed(seed):
    def somewhere_new_every_few_views(time_s, truth):
        offset = np.random.default_rng([seed, int(time_s / 2)]).uniform(-8, 8, 2)
        return [Peak(Pose2(*offset) @ truth, 12)]

    run = localize(drive_along(seed=seed), somewhere_new_every_few_views).settled
    assert run.rmse_m < 1.05 * run.gnss_rmse_m
    assert run.inside_95 > 0.9


def test_imagery_that_matches_nothing_is_named():
    run = localize(drive_along(), lambda time_s, truth: [])
    assert run.estimates[-1].health.state is State.GNSS_ONLY
    assert "imagery" in run.estimates[-1].health.reason
    assert not run.constraints


@pytest.mark.parametrize("speed_m_s", [1, 5])
def test_vision_never_overrules_the_direction_of_travel(speed_m_s):
    drive = drive_along(STRAIGHT, speed_m_s=speed_m_s, length_m=60)
    run = localize(drive, lambda time_s, truth: [Peak(truth @ Pose2(yaw_rad=math.pi), 12), Peak(truth, 4)])
    assert run.settled.yaw_errors_deg.max() < 20
    assert run.inside_95 > 0.95


@pytest.mark.parametrize("wrong", [Pose2(0, 4), Pose2(-5, -5)])
def test_a_wrong_lock_is_dropped_and_the_relock_announced(wrong):
    run = localize(drive_along(), lambda time_s, truth: [Peak(wrong @ truth if time_s < 15 else truth)])
    before, after = run.between(12, 15), run.between(28)
    assert before.tracked and before.errors_m.min() > 2
    assert after.tracked and after.errors_m.max() < 0.8 and after.inside_95 == 1
    assert after.estimates[0].health.relocks > before.estimates[-1].health.relocks


@pytest.mark.parametrize("meanwhile", [None, []], ids=["no imagery", "changed ground"])
def test_a_lock_is_carried_over_a_stretch_that_does_not_match(meanwhile):
    run = localize(drive_along(), lambda time_s, truth: meanwhile if 30 < time_s < 38 else [Peak(truth)])
    assert State.TRACKING not in run.between(36, 38).states
    assert run.settled.errors_m.max() < 1
    assert run.between(45).tracked


def test_where_imagery_ends_the_pose_returns_to_gnss_without_a_jump():
    drive = drive_along(np.array([[0.0, 0], [100, 30], [1200, 0]]), speed_m_s=8)
    run = localize(drive, lambda time_s, truth: [Peak(truth)] if time_s < 15 else None).between(16)
    assert run.states == {State.GNSS_ONLY}
    assert run.inside_95 > 0.9
    assert run.rmse_m < run.gnss_rmse_m
    assert np.linalg.norm(np.diff(run.errors[:, :2], axis=0), axis=1).max() < 0.6


def test_after_a_long_gap_a_few_false_matches_are_not_followed():
    def peaks(time_s, truth):
        if 15 < time_s < 80:
            return None
        return [Peak(Pose2(3, 3) @ truth if 80 <= time_s < 81.2 else truth, 9)]

    run = localize(drive_along(np.array([[0.0, 0], [100, 30], [800, 0]]), speed_m_s=8), peaks)
    assert State.TRACKING not in run.between(80, 81.2).states
    assert run.between(92).tracked and run.between(92).errors_m.max() < 0.8


def test_wheels_far_noisier_than_usual_are_found_out():
    drive, rng = drive_along(), np.random.default_rng(0)
    run = localize(drive, measurements=with_turns(drive, lambda turn_rad: turn_rad + rng.normal(0, 0.005))).settled
    assert run.tracked and run.inside_95 > 0.9
    assert np.mean(run.errors[:, 2] ** 2 < 4 * run.covariances[:, 2, 2]) > 0.85


def test_a_covered_lens_is_named_and_not_matched():
    drive = drive_along()
    matcher = PeakMatcher(drive)
    run = localize(drive, matcher=matcher, problem=lambda time_s: "the image is dark").settled
    assert {(e.health.state, e.health.reason) for e in run.estimates} == {(State.GNSS_ONLY, "the image is dark")}
    assert not matcher.queries


def test_stopping_turning_on_the_spot_and_reversing_keep_the_lock():
    out = follow(STRAIGHT, 3, 60)
    stand = np.repeat(out[-1:], 600, axis=0)
    turn = out[-1] + np.linspace(0, 1, 200)[:, None] * [0, 0, math.pi]
    onward = follow(STRAIGHT, 2, 30)
    backwards = onward - onward[0] + turn[-1]
    run = localize(drive_along(poses=np.vstack([out, stand, turn, backwards])))
    assert run.between(15).errors_m.max() < 0.7
    assert run.between(15).tracked
    standing = run.between(22, 50)
    assert standing.sigmas_m[-1] > 0.98 * standing.sigmas_m[0]


def test_overlapping_views_count_once():
    slow, fast = (localize(drive_along(STRAIGHT, speed_m_s=speed, length_m=70)) for speed in (0.7, 4))
    assert len(slow.constraints) > 2 * len(fast.constraints)
    assert slow.sigmas_m[-1] == pytest.approx(fast.sigmas_m[-1], rel=0.25)


@pytest.mark.parametrize("yaw_sigma_rad", [0.2, 10])
def test_an_initial_pose_is_enough_without_gnss(yaw_sigma_rad):
    drive = drive_along(gnss="none", length_m=120)
    start = drive.pose_at(START_NS) @ Pose2(1.5, -1, min(yaw_sigma_rad, 2))
    initial = InitialPose(START_NS, start, np.diag([4, 4, yaw_sigma_rad**2]))
    run = localize(drive, measurements=[initial, *drive.measurements]).between(20)
    assert run.tracked and run.errors_m.max() < 0.6


def test_gnss_mends_a_wrong_initial_pose():
    drive = drive_along(length_m=120)
    initial = InitialPose(START_NS, drive.pose_at(START_NS) @ Pose2(40, 0, 2.5), 0.01 * np.eye(3))
    assert localize(drive, measurements=[initial, *drive.measurements]).between(20).errors_m.max() < 0.6


def test_while_tracking_the_window_is_narrow_and_corrections_are_small():
    drive = drive_along()
    matcher = PeakMatcher(drive)
    estimates = localize(drive, matcher=matcher).settled.estimates
    assert matcher.queries[-1].window.radius_m == 5.5
    assert min(query.window.radius_m for query in matcher.queries) >= 5
    assert min(query.window.yaw_range_rad for query in matcher.queries) >= math.radians(10)
    assert estimates[0].health.relocks == estimates[-1].health.relocks
    for before, after in pairwise(estimates):
        uncorrected = before.map_T_odom @ after.odom_T_base
        assert np.linalg.norm(uncorrected.xy - after.map_T_base.xy) < 0.1
        assert abs(wrap_rad(uncorrected.yaw_rad - after.map_T_base.yaw_rad)) < math.radians(0.3)


@pytest.mark.parametrize("speed_m_s", [0.5, 2, 3, 8, 25])
@pytest.mark.parametrize("rate_hz", [5, 30])
def test_a_match_is_due_every_two_metres_or_half_second(speed_m_s, rate_hz):
    drive = drive_along(poses=np.arange(0, 5, 0.05)[:, None] * [speed_m_s, 0, 0], frame_rate_hz=rate_hz, gnss="rtk")
    matcher = PeakMatcher(drive, lambda time_s, truth: None)
    localize(drive, matcher=matcher)
    gaps_s = np.diff([query.stamp_ns for query in matcher.queries[1:]]) / 1e9
    assert gaps_s.max() <= min(max(0.5, 2 / speed_m_s), 1) + 1e-3
    assert gaps_s.min() > 0.39


def test_the_first_lock_counts_as_one_jump():
    estimates = localize(drive_along(length_m=60)).estimates
    assert {(e.health.state is State.TRACKING, e.health.relocks) for e in estimates} == {(False, 0), (True, 1)}


def test_good_imagery_is_never_called_unusable_and_late_imagery_is_tried_again_while_parked():
    parked = drive_along(poses=np.zeros((200, 3)))
    assert localize(parked, settings=Settings()).states == {State.SEARCHING}
    late = localize(parked, lambda time_s, truth: [Peak(truth)] if time_s > 3 else None)
    assert (late.between(1, 3).states, late.between(4.5).states) == ({State.GNSS_ONLY}, {State.SEARCHING})


def test_scores_that_are_not_finite_are_blamed_on_the_matcher(caplog):
    class Broken(PeakMatcher):
        def match(self, query):
            match = super().match(query)
            return replace(match, scores=replace(match.scores, log_ratio=match.scores.log_ratio * math.nan))

    drive = drive_along(length_m=20)
    assert "not finite" in localize(drive, matcher=Broken(drive)).estimates[-1].health.reason
    assert "check the weights" in caplog.text


def test_poses_without_imagery_neither_gain_nor_change_the_others_scores():
    drive = drive_along(length_m=10)
    matcher = PeakMatcher(drive)
    localize(drive, matcher=matcher)
    match = matcher.match(matcher.queries[-1])
    imaged = match.scores.log_ratio > -3
    noisy = np.where(imaged, match.scores.log_ratio, np.float32(1e-7))  # as an FFT leaves them
    view = tempered(replace(match, scores=replace(match.scores, log_ratio=noisy, imaged=imaged), probability=0.5))
    assert np.exp(view.log_ratio[imaged]).mean() == pytest.approx(1, abs=1e-3)
    assert not view.log_ratio[~imaged].any()


def test_a_lock_on_a_straight_road_shows_an_offset_only_across_it():
    along, across = np.array([0.6, 0.8]), np.array([-0.8, 0.6])
    covariance = np.eye(3)
    covariance[:2, :2] = 25 * np.outer(along, along) + 0.1 * np.outer(across, across)
    rtk = Gaussian(np.append(13 * along + 0.5 * across, 0), np.eye(3))
    assert shown_offset(Gaussian(np.zeros(3), covariance), rtk)[:2] == pytest.approx(0.5 * across)
