import numpy as np
import pytest
from bag_kit import Robot, ns


@pytest.fixture
def robot():
    return Robot()


def play(robot, inputs, start_s, length_s, image_s=0.0, fix_s=0.0, odom_s=0.0):
    """Images and odometry at 10 Hz and fixes at 1 Hz, each off by its seconds or absent. The share taken of each."""
    taken = {"image": [], "odom": [], "fix": []}
    for tick in range(round(length_s * 10)):
        time_s = start_s + tick / 10
        if image_s is not None:
            taken["image"].append(inputs.image(robot.raw(time_s=time_s + image_s), "/image"))
        if odom_s is not None:
            taken["odom"].append(inputs.odometry(robot.odometry(time_s + odom_s), "/odom"))
        if fix_s is not None and tick % 10 == 5:
            taken["fix"].append(inputs.fix(robot.fix(time_s + fix_s), "/fix"))
    return {name: np.mean([each is not None for each in results]) for name, results in taken.items() if results}


def test_one_fix_four_times_is_one_fix(robot):
    inputs = robot.inputs()
    assert [inputs.fix(robot.fix(), "/fix") is not None for _ in range(4)] == [True, False, False, False]
    assert robot.warnings == []


@pytest.mark.parametrize("absent", [{}, {"odom_s": None}, {"odom_s": None, "image_s": None}])
@pytest.mark.parametrize("restart_s", [162.5, 200.0, 5000.0])
def test_a_jump_of_the_clock_resets_once_and_measurements_resume(robot, absent, restart_s):
    inputs = robot.inputs()
    play(robot, inputs, 193.5, 10, **absent)
    play(robot, inputs, restart_s, 2, **absent)
    assert set(play(robot, inputs, restart_s + 2, 8, **absent).values()) == {1}
    assert len(robot.jumps) == 1
    assert inputs.problems == []


def test_a_pause_in_the_recording_resets_nothing(robot):
    inputs = robot.inputs()
    play(robot, inputs, 100, 3)
    assert min(play(robot, inputs, 130, 3).values()) > 0.9
    assert robot.jumps == []


def test_a_late_message_is_taken_and_resets_nothing(robot):
    inputs = robot.inputs()
    assert all(inputs.odometry(robot.odometry(time_s), "/odom") for time_s in (203.4, 203.38, 203.42))
    assert robot.jumps == robot.warnings == []


@pytest.mark.parametrize("wild_s", [0, 50, 2e9])
def test_one_wild_stamp_on_each_topic_in_turn_is_dropped_and_reported(robot, wild_s):
    inputs = robot.inputs()
    sources = [
        (inputs.fix, robot.fix, "/fix"),
        (inputs.odometry, robot.odometry, "/odom"),
        (inputs.image, robot.raw, "/image"),
    ]
    for turn, (take, make, topic) in enumerate(sources):
        assert set(play(robot, inputs, 100 + 2 * turn, 2).values()) == {1}
        assert take(make(time_s=wild_s), topic) is None
    assert robot.jumps == []
    assert len(robot.warnings) == 3


def test_an_image_and_its_camera_may_stamp_zero_at_once_without_a_reset(robot):
    inputs = robot.inputs()
    play(robot, inputs, 100, 2, odom_s=None)
    for _ in range(100):
        assert inputs.image(robot.raw(time_s=0), "/image") is None
    assert robot.jumps == []


def test_a_camera_on_another_clock_is_named_with_the_gap_and_the_offset_mends_it(robot):
    inputs = robot.inputs()
    play(robot, inputs, 1.8e9, 2, image_s=653.5 - 1.8e9)
    assert play(robot, inputs, 1.8e9 + 2, 20, image_s=653.5 - 1.8e9) == {"image": 0, "odom": 1, "fix": 1}
    (problem,) = inputs.problems
    assert problem.startswith("/image: stamp 675.4 s is 1799999346.4 s behind /odom")
    assert "robot.camera_time_offset_s" in problem
    mended = robot.inputs(camera_time_offset_s=1799999346.5)
    assert mended.image(robot.raw(time_s=653.5), "/image").stamp_ns == ns(1.8e9)


@pytest.mark.parametrize("name", ["image", "odom"])
def test_a_topic_that_leaves_the_clock_midway_does_not_take_the_others_along(robot, name):
    inputs = robot.inputs()
    play(robot, inputs, 100, 3)
    assert play(robot, inputs, 103, 20, **{f"{name}_s": -37.0}) == {"image": 1, "odom": 1, "fix": 1, name: 0}
    assert robot.jumps == []
    assert inputs.problems[0].startswith(f"/{name}")
    assert set(play(robot, inputs, 123, 2).values()) == {1}


@pytest.mark.parametrize("offset_s", [18.0, -37.0, 2.0, 3600.0])
@pytest.mark.parametrize("first", ["fix", "others", "midway"])
def test_a_receiver_on_its_own_clock_is_moved_to_the_robots_and_named(robot, offset_s, first):
    inputs = robot.inputs()
    if first == "fix":
        inputs.fix(robot.fix(99.5 + offset_s), "/fix")
    play(robot, inputs, 100, 3, fix_s=0.0 if first == "midway" else offset_s)
    play(robot, inputs, 103, 3, fix_s=offset_s)
    assert play(robot, inputs, 106, 20, fix_s=offset_s) == {"image": 1, "odom": 1, "fix": 1}
    assert inputs.fix(robot.fix(126 + offset_s), "/fix").stamp_ns == ns(126)
    assert inputs.problems == robot.warnings[-1:]
    assert inputs.problems[0].startswith(f"/fix: its stamps are {abs(offset_s):.1f} s")
    play(robot, inputs, 126.1, 4)
    assert inputs.problems == [] and play(robot, inputs, 130.1, 3)["fix"] == 1


def test_fixes_that_overtake_a_backlog_of_other_messages_keep_their_stamps(robot):
    inputs = robot.inputs()
    play(robot, inputs, 100, 3, image_s=None)
    for tick in range(60):
        inputs.odometry(robot.odometry(103 + tick / 20), "/odom")
        if tick < 15 and (fix := inputs.fix(robot.fix(103 + tick / 5), "/fix")):
            assert fix.stamp_ns == ns(103 + tick / 5)
    assert play(robot, inputs, 106, 3, image_s=None) == {"odom": 1, "fix": 1}
    assert robot.warnings == robot.jumps == []


def test_a_camera_that_never_stamps_is_named(robot):
    inputs = robot.inputs()
    for _ in range(30):
        inputs.image(robot.raw(time_s=0), "/image")
    assert inputs.problems == ["/image: every stamp is 0.000 s; stamp each message"]


def test_a_receiver_that_never_stamps_does_not_set_the_clock(robot):
    inputs = robot.inputs()
    assert inputs.fix(robot.fix(0), "/fix") is None
    assert play(robot, inputs, 100, 1, fix_s=None) == {"image": 1, "odom": 1}
    assert inputs.fix(robot.fix(0), "/fix") is None
    assert inputs.problems[0].startswith("/fix: stamp 0.0 s is 100.9 s behind")
