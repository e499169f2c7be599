"""Late messages, clocks, threads and long drives."""

import gc
import math
import threading
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from synthetic_drive import AT_SITE, IMAGERY, PeakMatcher, Run, drive_along, localize, observing, seconds

from crossview_ros.estimate import State
from crossview_ros.fusion.graph import PoseGraph
from crossview_ros.geometry.poses import Pose2
from crossview_ros.localizer import Localizer
from crossview_ros.measurements import Fix, Frame, InitialPose, Odometry


def delayed(drive, delay_s):
    return sorted(drive.measurements, key=lambda m: seconds(m.stamp_ns) + delay_s(m))


@pytest.fixture
def drive():
    drive = drive_along()
    with observing(drive):
        yield drive


@pytest.mark.parametrize(("late", "delay_s"), [(Fix, 0.9), (Frame, 0.9), (Odometry, 0.15)])
@pytest.mark.parametrize("gnss", ["consumer", "rtk"])
def test_late_measurements_enter_at_their_own_time(late, delay_s, gnss):
    drive = drive_along(gnss=gnss)
    run = localize(drive, measurements=delayed(drive, lambda m: delay_s * isinstance(m, late))).settled
    assert run.rmse_m < (0.1 if gnss == "rtk" else 0.3)


def test_out_of_order_fixes_and_odometry_reset_nothing(drive):
    rng = np.random.default_rng(0)
    run = localize(drive, measurements=delayed(drive, lambda m: 0 if isinstance(m, Frame) else rng.uniform(0, 0.3)))
    assert run.settled.tracked and run.settled.rmse_m < 0.3


def test_images_take_over_while_the_wheels_are_silent(drive):
    kept = [m for m in drive.measurements if not (isinstance(m, Odometry) and 25 < seconds(m.stamp_ns) < 40)]
    run = localize(drive, measurements=kept).settled
    assert run.inside_95 > 0.9
    assert run.between(32).errors_m.max() < 1


def test_a_looping_bag_starts_cleanly_again(drive):
    run = Run(drive, Localizer(AT_SITE, PeakMatcher(drive), IMAGERY))
    first = run.play(drive.measurements).errors
    second = run.play(drive.measurements).errors[len(first) :]
    third = run.play(drive.measurements).errors[len(first) + len(second) :]
    np.testing.assert_allclose(third, second, atol=1e-6)
    np.testing.assert_allclose(second[-100:], first[-100:], atol=0.05)  # the stamp that reveals the jump is dropped


@pytest.mark.parametrize("kind", [Frame, Fix, Odometry])
def test_one_wild_stamp_costs_only_itself(drive, kind):
    wild = replace(next(m for m in drive.measurements if isinstance(m, kind)), stamp_ns=3 * 10**18)
    run = localize(drive, measurements=[*drive.measurements[:500], wild, *drive.measurements[500:]])
    assert run.estimates[-1].map_T_base == localize(drive).estimates[-1].map_T_base


def test_a_frame_that_arrived_before_a_reset_does_not_hold_the_clock(drive):
    localizer = Localizer(AT_SITE, PeakMatcher(drive), IMAGERY, stamps_checked=True)
    Run(drive, localizer).play(drive.measurements[:900])
    epoch, late = localizer.epoch, next(m for m in drive.measurements[900:] if isinstance(m, Frame))
    localizer.reset()
    assert localizer.add(late, epoch) is None
    assert Run(drive, localizer).play(drive.measurements[:600]).between(12).tracked


def test_an_initial_pose_voids_a_query_that_is_being_built(drive):
    localizer = Localizer(AT_SITE, PeakMatcher(drive), IMAGERY)
    Run(drive, localizer).play(drive.measurements[:600])
    observer, click = localizer.epoch.observer, Pose2(500, 0, 0)
    observer.snapshot = lambda: localizer.add(InitialPose(observer.stamp_ns, click, np.eye(3)))
    query = next(filter(None, map(localizer.add, drive.measurements[600:])))
    assert localizer.add_match(query, localizer.match(query)) is None
    assert localizer.estimate(query.stamp_ns).map_T_base.xy == pytest.approx(click.xy)


def test_odometry_and_poses_never_wait_for_a_solve(drive):
    localizer, release, threads = Localizer(AT_SITE, PeakMatcher(drive), IMAGERY), threading.Event(), set()
    Run(drive, localizer).play(drive.measurements[:600])
    solve = PoseGraph.add

    def stalled(*arguments):
        threads.add(threading.current_thread())
        release.wait(60)
        solve(*arguments)

    with patch.object(PoseGraph, "add", stalled):
        others = [m for m in drive.measurements[600:700] if not isinstance(m, Frame)]
        for measurement in others:
            localizer.add(measurement, wait=False)
        estimate = localizer.estimate()
        assert not release.is_set() and estimate.stamp_ns == others[-1].stamp_ns
        assert math.dist(estimate.map_T_base.xy, drive.pose_at(estimate.stamp_ns).xy) < 1
        release.set()
        Run(drive, localizer).play(drive.measurements[700:800])
    assert len(threads) == 1 and threading.current_thread() not in threads


def test_a_match_that_outlives_a_reset_is_ignored(drive):
    localizer = Localizer(AT_SITE, PeakMatcher(drive), IMAGERY)
    query = [query for m in drive.measurements[:300] if (query := localizer.add(m))][-1]
    localizer.prepare()
    match = localizer.match(query)
    localizer.reset()
    assert localizer.add_match(query, match) is None
    assert localizer.estimate() is None
    assert localizer.health.state is State.WAITING


def test_poses_go_out_while_an_image_is_being_worked_on(drive):
    busy, release = threading.Event(), threading.Event()

    def stall(time_s):
        busy.set()
        release.wait(60)
        return ""

    with observing(drive, problem=stall):
        localizer = Localizer(AT_SITE, PeakMatcher(drive), IMAGERY)
    frame = next(m for m in drive.measurements if isinstance(m, Frame))
    worker = threading.Thread(target=localizer.add, args=[frame])
    worker.start()
    assert busy.wait(60)
    others = [m for m in drive.measurements[:200] if not isinstance(m, Frame)]
    for measurement in others:
        localizer.add(measurement)
    assert localizer.estimate().stamp_ns == others[-1].stamp_ns
    assert worker.is_alive()
    release.set()
    worker.join()


def test_nothing_piles_up_over_a_drive_ten_times_as_long():
    x = np.arange(0, 2000, 40.0)
    drive = drive_along(np.column_stack([x, 30 * np.sin(x / 50)]), speed_m_s=8)
    matcher, objects, factors = PeakMatcher(drive), [], []
    with observing(drive):
        localizer = Localizer(AT_SITE, matcher, IMAGERY)
    for part in np.array_split(drive.measurements, 10):
        last = Run(drive, localizer).play(part)
        matcher.queries.clear()
        matcher.prepared.clear()
        gc.collect()
        objects.append(len(gc.get_objects()))
        factors.append(localizer.epoch.estimator._gnss_only.graph._smoother.getFactors().size())
    assert last.tracked and last.rmse_m < 0.4
    assert objects[-1] < objects[1] + 500
    assert factors[-1] < factors[1] + 20
