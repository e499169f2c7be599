"""The launch files under `ros2 launch`. It has no wheels, so these run only where ROS is installed."""

import os
import shutil

import pytest
from geometry_msgs.msg import PoseWithCovarianceStamped
from ros_harness import running

pytestmark = pytest.mark.skipif(not shutil.which("ros2"), reason="needs a sourced ROS")


@pytest.fixture
def launch(installed, domain_id, tmp_path):
    prefixes = os.pathsep.join([str(installed.share.parents[1]), os.environ["AMENT_PREFIX_PATH"]])
    environment = installed.environment() | {"AMENT_PREFIX_PATH": prefixes}
    return lambda *words: running(["ros2", "launch", "crossview_ros", *words], tmp_path / "log", domain_id, environment)


def test_the_demo_plays_its_bag_into_the_node_and_ends(launch, robot):
    robot.listen("/crossview/pose", PoseWithCovarianceStamped)
    with launch("demo.launch.py", "rviz:=false") as process:
        assert robot.spin(600, until=lambda: process.poll() is not None)
    assert process.returncode == 0
    assert len(robot.heard["/crossview/pose"]) > 500
    assert any(message.status[0].message.startswith("tracking") for message in robot.heard["/diagnostics"])


@pytest.mark.parametrize("argument", ["params_file", "imagery", "bag"])
def test_a_missing_file_ends_the_launch_with_its_name(launch, tmp_path, argument):
    with launch("localize.launch.py", "imagery:=missing.tif", f"{argument}:=missing.{argument}") as process:
        assert process.wait(120) != 0
    assert f"missing.{argument}" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("imagry:=ortho.tif", "unknown argument 'imagry'"),
        ("base_frame:=chassis", "unknown argument 'base_frame'"),
        ("robot.base_frme:=chassis", "did you mean robot.base_frame?"),
        ("model.dropout_samples:=99", "must be from 1 to 32, not 99"),
    ],
)
def test_no_argument_is_passed_over_in_silence(launch, tmp_path, argument, words):
    with launch("localize.launch.py", "imagery:=missing.tif", argument) as process:
        assert process.wait(120) != 0
    assert words in (tmp_path / "log").read_text()


@pytest.mark.skipif(bool(shutil.which("rviz2")), reason="RViz is installed")
def test_a_missing_rviz_is_named_before_any_node_starts(launch, tmp_path):
    with launch("localize.launch.py", "imagery:=missing.tif", "rviz:=true") as process:
        assert process.wait(120) != 0
    assert "RViz is not installed" in (tmp_path / "log").read_text()
