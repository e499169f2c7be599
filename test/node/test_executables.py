"""What colcon installs, started as ROS starts it."""

import signal
import subprocess
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from rcl_interfaces.srv import DescribeParameters, GetParameters
from ros_harness import running, to_ros
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CompressedImage, NavSatFix
from tf2_msgs.msg import TFMessage
from tile_server import TileServer

import crossview_ros
from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.poses import Pose2
from crossview_ros.messages.bags import BagWriter, bag_message
from crossview_ros.messages.fields import stamp_ns
from crossview_ros.messages.outputs import Outputs
from crossview_ros.node.inlet import LATCHED
from crossview_ros.node.listening import listen
from crossview_ros.settings.loading import SPECS
from crossview_ros.simulation.recording import camera_info

MAKE = Outputs(bag_message, "map", "base_link")


@pytest.fixture
def start(installed, domain_id, tmp_path):
    def start(executable, *arguments):
        command = [installed.executables / executable, "--ros-args", *arguments]
        return running(command, tmp_path / "log", domain_id, installed.environment())

    return start


@pytest.fixture
def bag(tmp_path):
    with BagWriter(tmp_path / "bag") as writer:
        for child in ("camera", "gps"):
            writer.write("/tf_static", 10**9, MAKE.tf(0, [("base_link", child, Pose2())]), latched=True)
        for time_ns in range(10**9, 2 * 10**9, 10**8):
            writer.write("/tf", time_ns, MAKE.tf(time_ns, [("map", "odom", Pose2()), ("odom", "base_link", Pose2())]))
            for topic in ("/gps/fix", "/rtk/fix"):
                writer.write(topic, time_ns, MAKE.nav_sat_fix(time_ns, "gps", 47.0, 19.0, 0.0, np.eye(3)))
            fields = {"header": MAKE.header(time_ns), "format": "jpeg", "data": np.zeros(9, np.uint8)}
            writer.write("/cam/image/compressed", time_ns, bag_message("sensor_msgs/CompressedImage", **fields))
    return tmp_path / "bag"


def refusal(process, tmp_path):
    with process as started:
        assert started.wait(120) == 1
    *_, line = lines = (tmp_path / "log").read_text().splitlines()
    assert len(lines) <= 2  # ROS may add one of its own
    return line


def test_every_file_of_the_package_is_installed(installed, pytestconfig):
    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.*") if path.suffix != ".pyc"}

    assert files(Path(installed.packages, "crossview_ros")) == files(Path(crossview_ros.__file__).parent)
    for folder in ("launch", "config"):
        assert files(installed.share / folder) == files(pytestconfig.rootpath / folder)
    subprocess.run([installed.executables / "crossview", "--help"], env=installed.environment(), check=True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("/**: {ros__parameters: {imagery.sorce: a.tif}}", "did you mean imagery.source?"),
        ("/**: {ros__parameters: {model: {dropout_samples: 99}}}", "must be from 1 to 32, not 99"),
        ("/r2/crossview: {ros__parameters: {imagery.source: a.tif}}", "for another node than /crossview"),
        ("imagery.source: a.tif", "ros__parameters"),
        ("/**: {ros__parameters: {imagery.source: missing.tif}}", "missing.tif"),
    ],
)
def test_a_bad_set_up_gets_one_line_and_a_failing_exit(start, tmp_path, text, words):
    (tmp_path / "params.yaml").write_text(text)
    assert words in refusal(start("localizer", "--params-file", tmp_path / "params.yaml"), tmp_path)


def test_parameters_are_described_with_no_key_and_sigterm_ends_a_hanging_download(start, robot, tmp_path):
    def ask(kind, service, names):
        client = robot.node.create_client(kind, f"/crossview/{service}")
        robot.wait(client.service_is_ready)
        answer = client.call_async(kind.Request(names=list(names)))
        robot.wait(answer.done)
        return answer.result()

    robot.advertise("/fix", NavSatFix)
    with TileServer(None) as tiles:
        tiles.fail("hang")
        source, cache = f"imagery.source:={tiles.xyz}?key=s3cr3t", f"imagery.cache_folder:={tmp_path}/cache"
        with start("localizer", "-p", source, "-p", cache, "-p", "fusion.gnss_sigma_m:=7") as node:
            robot.connect()
            described = dict(zip(SPECS, ask(DescribeParameters, "describe_parameters", SPECS).descriptors, strict=True))
            assert all(each.description and each.read_only for each in described.values())
            assert described["model.dropout_samples"].integer_range[0].to_value == 32
            shown, sigma = ask(GetParameters, "get_parameters", ["imagery.source", "fusion.gnss_sigma_m"]).values
            assert (shown.string_value, sigma.double_value) == (f"{tiles.url}/…", 7.0)
            fixes = (MAKE.nav_sat_fix(ns, "base_link", 47.0, 19.0, 0.0, np.eye(3)) for ns in count(10**9, 10**9))
            robot.node.create_timer(0.1, lambda: robot.publish("/fix", to_ros(next(fixes))))
            robot.wait(lambda: tiles.requests)
            node.send_signal(signal.SIGTERM)
            assert node.wait(30) == 0
    assert "Traceback" not in (tmp_path / "log").read_text()


def test_the_player_loses_no_message_and_leaves_map_to_odom_to_the_node(start, robot, bag):
    with start("bag_player", "-p", f"bag:={bag}", "-r", "fix:=/gps/fix", "-r", "image:=/cam/image") as player:
        robot.listen("/clock", Clock)
        robot.listen("/tf", TFMessage)
        robot.listen("/tf_static", TFMessage, LATCHED)
        robot.wait(lambda: all(map(robot.node.count_publishers, ("/clock", "/tf", "/tf_static"))))
        robot.listen("/gps/fix", NavSatFix)
        robot.listen("/cam/image/compressed", CompressedImage)
        robot.wait(lambda: player.poll() is not None)
        robot.drain()
    assert player.returncode == 0
    assert [len(robot.heard[topic]) for topic in ("/gps/fix", "/cam/image/compressed", "/tf")] == [10, 10, 10]
    assert {edge.header.frame_id for message in robot.heard["/tf"] for edge in message.transforms} == {"odom"}
    assert [edge.child_frame_id for edge in robot.heard["/tf_static"][-1].transforms] == ["camera", "gps"]
    assert [stamp_ns(tick.clock) for tick in robot.heard["/clock"]] == list(range(10**9, 1_900_000_001, 20_000_000))


def test_the_player_lists_rival_topics_as_launch_arguments(start, bag, tmp_path):
    assert "choose with fix:=/gps/fix or fix:=/rtk/fix" in refusal(start("bag_player", "-p", f"bag:={bag}"), tmp_path)


def test_the_player_in_a_namespace_plays_only_what_the_node_there_would_find(start, robot, bag, tmp_path):
    assert "in the namespace /r1" in refusal(start("bag_player", "-p", f"bag:={bag}", "-r", "__ns:=/r1"), tmp_path)
    with start("bag_player", "-p", f"bag:={bag}", "-r", "__ns:=/rtk", "-r", "image:=/cam/image"):
        robot.wait(lambda: "subscriber to /cam/image/compressed and /rtk/fix" in (tmp_path / "log").read_text())


def test_the_player_asks_for_no_camera_info_beside_a_calibration_file(start, robot, tmp_path):
    with BagWriter(tmp_path / "bag") as writer:
        writer.write("/fix", 1, MAKE.nav_sat_fix(1, "gps", 47.0, 19.0, 0.0, np.eye(3)))
        fields = {"header": MAKE.header(1), "format": "jpeg", "data": np.zeros(9, np.uint8)}
        writer.write("/cam/compressed", 1, bag_message("sensor_msgs/CompressedImage", **fields))
        for topic in ("/left/camera_info", "/right/camera_info"):
            writer.write(topic, 1, camera_info(MAKE.header(1), Camera(160, 90, 80.0, 80.0, 79.5, 44.5)))
    with start("bag_player", "-p", f"bag:={tmp_path}/bag", "-p", "robot.calibration:=cam.yaml") as player:
        robot.wait(lambda: (tmp_path / "log").read_text() or player.poll() is not None)
    assert "waiting for a subscriber" in (tmp_path / "log").read_text()


def test_the_doctors_listener_hears_a_looping_bag(start, robot, bag, domain_id, monkeypatch):
    monkeypatch.setenv("ROS_DOMAIN_ID", str(domain_id))
    with start("bag_player", "-p", f"bag:={bag}", "-r", "fix:=/gps/fix", "-p", "loop:=true", "-p", "rate:=2"):
        robot.listen("/gps/fix", NavSatFix)
        robot.listen("/cam/image/compressed", CompressedImage)
        robot.wait(lambda: len(robot.heard["/gps/fix"]) > 10)
        kinds, records = listen(2.0, lambda kinds: ["/gps/fix", "/tf_static"])
    assert kinds["/cam/image/compressed"] == "sensor_msgs/msg/CompressedImage"
    assert {topic for topic, _, _ in records} == {"/gps/fix", "/tf_static"}
