"""Late messages, clocks, threads and long drives."""

import gc
import threading
from unittest.mock import patch

import numpy as np
import pytest
from synthetic_drive import AT_SITE, PeakMatcher, Run, TrueObserver, drive_along, localize, seconds

from crossview_ros.estimate import State
from crossview_ros.localizer import Localizer
from crossview_ros.measurements import Fix, Frame, Odometry


def delayed(drive, delay_s):
    return sorted(drive.measurements, key=lambda m: seconds(m.stamp_ns) + delay_s(m))


@pytest.fixture
def drive():
    drive = drive_along()
    with patch("crossview_ros.localizer.GroundObserver", lambda _: TrueObserver(drive)):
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
    run = Run(drive, Localizer(AT_SITE, PeakMatcher(drive), None))
    first = run.play(drive.measurements).errors
    np.testing.assert_allclose(run.play(drive.measurements).errors[len(first) :], first, atol=1e-6)


def test_a_match_that_outlives_a_reset_is_ignored(drive):
    localizer = Localizer(AT_SITE, PeakMatcher(drive), None)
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

    with patch("crossview_ros.localizer.GroundObserver", lambda _: TrueObserver(drive, stall)):
        localizer = Localizer(AT_SITE, PeakMatcher(drive), None)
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
    with patch("crossview_ros.localizer.GroundObserver", lambda _: TrueObserver(drive)):
        localizer = Localizer(AT_SITE, matcher, None)
    for part in np.array_split(drive.measurements, 10):
        last = Run(drive, localizer).play(part)
        matcher.queries.clear()
        matcher.prepared.clear()
        gc.collect()
        objects.append(len(gc.get_objects()))
        factors.append(localizer._fuser._free.graph._smoother.getFactors().size())
    assert last.tracked and last.rmse_m < 0.4
    assert objects[-1] < objects[1] + 500
    assert factors[-1] < factors[1] + 20
