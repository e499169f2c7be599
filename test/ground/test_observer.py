import math
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from flat_world import BARREL, FISHEYE, FRONT, PANORAMA, PINHOLE, arc, frame, likeness, photo, with_bonnet
from synthetic_drive import AT_SITE, PeakMatcher

from crossview_ros.errors import CrossviewError
from crossview_ros.estimate import Sensor
from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.poses import Pose2, wrap_rad
from crossview_ros.ground.egomotion import tilted
from crossview_ros.ground.observer import GroundObserver
from crossview_ros.localizer import Localizer
from crossview_ros.measurements import Fix, Odometry
from crossview_ros.settings.ground import GroundSettings

REAR = mount(-0.5, 0, 1.4, pitch_rad=0.2, yaw_rad=math.pi)


@pytest.fixture
def observer():
    return GroundObserver(GroundSettings())


def swaying(drive, sway_deg=0.3, true_mount=FRONT, told_mount=None, **options):
    """Frames of a drive, each with its true pose."""
    rng = np.random.default_rng(0)
    for time_s, pose in drive:
        swayed = tilted(true_mount, *np.radians(rng.normal(0, sway_deg, 2)))
        told = true_mount if told_mount is None else told_mount
        yield frame(time_s, pose, true_mount=swayed, told_mount=told, **options), pose


def steps_of(observations):
    return [seen.step for seen in observations if seen and seen.step]


def noise(low, high):
    return lambda rgb: np.random.default_rng(int(rgb.sum())).integers(low, high, rgb.shape, np.uint8)


@pytest.mark.parametrize(
    ("motion", "options"),
    [
        pytest.param((3, 0.2, 5, 14), {}, id="curve"),
        pytest.param((15, 0, 5, 10), {}, id="fast"),
        pytest.param((8, 0.1, 30, 40), {"camera": BARREL}, id="30 Hz"),
        pytest.param((5, 0.1, 2, 8), {}, id="2 Hz"),
        pytest.param((-2, 0.2, 5, 12), {}, id="reversing"),
        pytest.param((0, 0, 5, 30), {"sway_deg": 0.05}, id="standing"),
        pytest.param((0.15, 0, 5, 30), {"sway_deg": 0.1}, id="creeping"),
        pytest.param((0, 1.2, 5, 10), {}, id="on the spot"),
        pytest.param((2, 0, 5, 12), {"sway_deg": 2}, id="rough ground"),
        pytest.param((1.5, 0.2, 10, 14), {"true_mount": mount(0.3, 0, 0.5, pitch_rad=0.15)}, id="low"),
        pytest.param((4, -0.2, 5, 10), {"true_mount": REAR}, id="rear"),
        pytest.param((2, 0.2, 10, 12), {"true_mount": mount(1, 0, 2.5, pitch_rad=math.pi / 2)}, id="downward"),
        pytest.param((3, 0.2, 5, 10), {"camera": FISHEYE, "true_mount": mount(0, 1, 1.5, 0, 0.4, 1.6)}, id="side"),
        pytest.param((3, 0.2, 5, 10), {"camera": PANORAMA, "true_mount": mount(height_m=2)}, id="panorama"),
    ],
)
def test_images_alone_give_the_motion_and_an_honest_covariance(observer, motion, options):
    frames = list(swaying(arc(*motion), **options))
    truth = {shot.stamp_ns: pose for shot, pose in frames}
    steps = steps_of(observer.add(shot) for shot, _ in frames)
    assert [step.start_ns for step in steps] == [0, *(step.end_ns for step in steps[:-1])]
    assert steps[-1].end_ns == observer.stamp_ns > frames[-1][0].stamp_ns - 2e8

    pose, squares = truth[0], []
    for step in steps:
        pose @= step.motion
        true_motion = truth[step.start_ns].inverse() @ truth[step.end_ns]
        error = [*(step.motion.xy - true_motion.xy), step.motion.yaw_rad - true_motion.yaw_rad]
        squares.append(error @ np.linalg.solve(step.covariance, error))
    end = truth[observer.stamp_ns]
    assert math.dist(pose.xy, end.xy) < 0.015 * abs(motion[0]) * observer.stamp_ns / 1e9 + 0.02
    assert abs(wrap_rad(pose.yaw_rad - end.yaw_rad)) < math.radians(0.4)
    assert np.mean(squares) < 4.5
    assert likeness(observer.snapshot(), end, within_m=5) > 0.9


def localized(frames_and_wheels):
    """Through the whole localizer, with RTK and no imagery."""
    localizer = Localizer(AT_SITE, PeakMatcher(None), None)
    for shot, pose, wheels in frames_and_wheels:
        localizer.add(Odometry(shot.stamp_ns, wheels))
        localizer.add(Fix(shot.stamp_ns, *localizer.frame.to_lat_lon(pose.xy), 0.02**2 * np.eye(2)))
        localizer.add(shot)
    return localizer


def test_a_mismeasured_mount_sway_and_slip_leave_the_mosaic_true():
    told = tilted(FRONT, 0, math.radians(1))
    told[2, 3] *= 1.05
    wheels, last, drive = Pose2(30, 40, 2), None, []
    for index, (shot, pose) in enumerate(swaying(arc(4, 0.1, 5, 36), told_mount=told)):
        moved, gain = (last or pose).inverse() @ pose, 1.4 if 20 <= index < 30 else 1.02
        wheels, last = wheels @ Pose2(moved.x * gain, moved.y * gain, moved.yaw_rad + 0.002), pose
        drive.append((shot, pose, wheels))
    epoch = localized(drive).epoch
    slips = [index for index in range(30) if epoch.motion.verdict(index / 5 - 0.3).excluded == {Sensor.ODOMETRY}]
    assert slips == list(range(20, 30))
    assert likeness(epoch.observer.snapshot(), pose, within_m=5) > 0.93


def test_a_badly_wrong_height_is_calibrated_and_is_no_slip():
    told = FRONT.copy()
    told[2, 3] *= 0.7
    drive = [(shot, pose, pose) for shot, pose in swaying(arc(3, 0, 5, 20), told_mount=told)]
    localizer = localized(drive)
    assert not any(localizer.epoch.motion.verdict(index / 5).excluded for index in range(20))
    (fault,) = localizer.health.faults
    assert fault.sensor is Sensor.CAMERA and "1.4" in fault.text
    assert likeness(localizer.epoch.observer.snapshot(), drive[-1][1], within_m=5) > 0.93


@pytest.mark.parametrize(("speed_m_s", "most"), [(10, 10), (0.5, 6), (0, 2)])
def test_a_fast_camera_is_mostly_not_decoded(observer, speed_m_s, most):
    frames = list(swaying(arc(speed_m_s, 0, 30, 30), sway_deg=0))
    used = [observer.add(shot, pose) is not None for shot, pose in frames]
    assert ["rgb" in vars(shot) for shot, _ in frames] == used
    assert sum(used) == pytest.approx(most, abs=1)


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (noise(0, 12), "dark"),
        (noise(250, 256), "overexposed"),
        (noise(100, 110), "covered"),
        (noise(0, 256), "covered"),
        (lambda rgb: cv2.blur(rgb, (301, 301)), "covered"),
    ],
)
def test_a_useless_image_is_named_left_out_and_bridged(observer, edit, reason):
    (first, _), (second, second_pose), (third, _) = swaying(arc(2, 0, 5, 3))
    observer.add(first)
    before = observer.snapshot()
    seen = observer.add(frame(0.2, second_pose, edit=edit))
    assert reason in seen.problem
    np.testing.assert_array_equal(observer.snapshot().rgb, before.rgb)
    assert observer.add(second) is None
    assert observer.add(third).step.motion.x == pytest.approx(0.8, rel=0.03)


@pytest.mark.parametrize(("wheels", "frozen"), [(Pose2(2, 0), True), (None, True), (Pose2(), False)])
def test_a_repeated_image_is_frozen_unless_the_wheels_stand(observer, wheels, frozen):
    first = frame(0, Pose2())
    observer.add(first, wheels and Pose2())
    assert ("frozen" in observer.add(replace(first, stamp_ns=10**9), wheels).problem) == frozen


def test_unrelated_images_give_no_step_and_are_not_stitched(observer):
    for index, pose in enumerate([Pose2(), Pose2(20, 7, 2), Pose2(-9, 14, -1)]):
        assert observer.add(frame(index / 2, pose)).step is None
    assert likeness(observer.snapshot(), pose) > 0.9


def test_a_lorry_that_keeps_pace_is_not_taken_for_standing(observer):
    lorry = photo(PINHOLE, mount(pitch_rad=1.0), Pose2())

    def hide(rgb):
        rgb[40:, 110:370] = lorry[40:, 110:370]
        return rgb

    steps = steps_of(observer.add(shot) for shot, _ in swaying(arc(5, 0, 5, 8), sway_deg=0, edit=hide))
    assert all(step.motion.x == pytest.approx(1.0, abs=0.15) for step in steps)


def test_a_lorry_that_crosses_is_not_taken_for_driving_sideways(observer):
    lorry = np.random.default_rng(0).integers(30, 220, (10, 90, 3), np.uint8).repeat(20, 0).repeat(10, 1)

    def hide(index):
        def edit(rgb):
            rgb[35:235, : 30 * index] = np.roll(lorry, 30 * index, axis=1)[:, : min(30 * index, 480)]
            return rgb

        return edit

    steps = steps_of(observer.add(frame(index / 5, Pose2(), edit=hide(max(index - 3, 0)))) for index in range(26))
    assert len(steps) > 20
    assert np.abs(np.sum([step.motion.xy for step in steps], axis=0)).max() < 0.1


def test_a_camera_that_pans_is_no_robot_that_turns(observer):
    observer.add(frame(0, Pose2()))
    assert observer.add(frame(0.2, Pose2(), true_mount=mount(1, 0.1, 1.6, 0, 0.1, 0.1))).step is None


def test_a_bonnet_is_found_without_a_mask(observer):
    for shot, pose in swaying(arc(4, 0, 5, 20), edit=with_bonnet):  # noqa: B007
        observer.add(shot)
    view = observer.snapshot()
    assert not (view.rgb[..., 0] > view.rgb[..., 1] + 80.0).any()
    assert likeness(view, pose, within_m=6) > 0.9


@pytest.mark.parametrize("wheels", [True, False])
def test_two_cameras_share_one_mosaic_and_one_takes_over(observer, wheels):
    observations = []
    for index, (time_s, pose) in enumerate(arc(3, 0.1, 10, 24)):
        if index % 2:
            shot = frame(time_s, pose, true_mount=REAR, name="rear")
        else:
            shot = frame(time_s, pose, edit=noise(0, 9) if index > 12 else None)
        observations.append(observer.add(shot, pose if wheels else None))
    steps, view = steps_of(observations), observer.snapshot()
    assert all(later.start_ns >= earlier.end_ns for earlier, later in pairwise(steps))
    assert sum(step.end_ns - step.start_ns for step in steps) >= 2.2e9
    assert view.seen[112, 30]
    assert view.seen[112, 170]
    assert likeness(view, pose, within_m=5) > 0.9


def test_odometry_that_is_reset_does_not_tear_the_mosaic(observer):
    for index, (shot, pose) in enumerate(swaying(arc(4, 0, 5, 10))):
        observer.add(shot, pose if index < 5 else Pose2(500, 0, 1) @ pose)
    assert observer.snapshot().seen[112, 110]
    assert likeness(observer.snapshot(), pose, within_m=5) > 0.93


def test_a_corrupt_image_costs_only_itself(observer):
    def corrupt():
        raise CrossviewError("the image is corrupt")

    first, second, third, fourth = (shot for shot, _ in swaying(arc(3, 0, 5, 4)))
    observer.add(first)
    with pytest.raises(CrossviewError, match="corrupt"):
        observer.add(replace(second, decode=corrupt))
    assert observer.add(second).step
    observer.add(third)
    assert observer.add(fourth).step.motion.x == pytest.approx(0.6, rel=0.03)


def test_the_same_frames_give_the_same_result():
    frames, results = list(swaying(arc(3, 0.1, 5, 5))), []
    for observer in (GroundObserver(GroundSettings()), GroundObserver(GroundSettings())):
        motions = [step.motion for step in steps_of(observer.add(shot) for shot, _ in frames)]
        results.append((motions, observer.snapshot().rgb.tobytes()))
    assert results[0] == results[1]
