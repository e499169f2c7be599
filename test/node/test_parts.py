"""The node's parts that need no running graph, and the files that ship beside it."""

import re
import threading
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import yaml
from std_msgs.msg import Header

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.grid import Grid
from crossview_ros.imagery.source import Patch
from crossview_ros.node.parameters import read_settings
from crossview_ros.node.reference import generated
from crossview_ros.node.rviz_messages import imagery_markers, likelihood_grid
from crossview_ros.node.wiring import named_odom
from crossview_ros.node.worker import Worker
from crossview_ros.settings import Settings
from crossview_ros.settings.files import read_settings_file
from crossview_ros.settings.loading import SPECS, build_settings

GRID = Grid(left_m=100.0, top_m=50.0, m_per_px=0.5, width=8, height=4)


def test_a_worker_that_falls_behind_takes_the_newest_of_each_camera():
    worker, started, release, finished, done = Worker("test"), *(threading.Event() for _ in range(3)), []
    worker.submit(lambda: (started.set(), release.wait()))
    assert started.wait(60)
    for name in ("front 1", "rear 1", "front 2", "front 3"):
        worker.submit(lambda name=name: done.append(name), key=name.split()[0])
    worker.submit(finished.set)
    release.set()
    assert finished.wait(60)
    worker.close()
    assert (done, worker.skipped) == (["front 3", "rear 1"], 2)


@pytest.mark.parametrize("error", [CrossviewError("no such band"), ZeroDivisionError("no such band")])
def test_a_failing_job_is_reported_once_and_the_worker_lives(error, caplog):
    def fail():
        raise error

    worker, finished, problems = Worker("test"), threading.Event(), []
    for key, job in enumerate([fail, fail, lambda: problems.append(worker.problem), finished.set]):
        worker.submit(job, str(key))
    assert finished.wait(60)
    worker.close()
    assert "no such band" in problems[0]
    assert (len(caplog.records), worker.problem) == (1, "")


def test_the_imagery_marker_puts_a_known_pixel_on_its_place_and_faces_up():
    rgb, valid = np.zeros((4, 8, 3), np.uint8), np.ones((4, 8), bool)
    rgb[0, 6], valid[3, 0] = (255, 0, 0), False
    clear, square, credit = imagery_markers(Header(), Patch(rgb, valid), GRID, "© Someone", 7).markers
    xy = np.array([[point.x, point.y, 1.0] for point in square.points])
    xy_to_uv = np.linalg.lstsq(xy, [[each.u, each.v] for each in square.uv_coordinates], rcond=None)[0]
    texture = cv2.imdecode(np.array(square.texture.data, np.uint8), cv2.IMREAD_UNCHANGED)

    def bgra_at(x, y):
        return texture[tuple(([x, y, 1] @ xy_to_uv * [8, 4]).astype(int)[::-1])].tolist()

    assert bgra_at(103.25, 49.75) == [0, 0, 255, 255]
    assert bgra_at(100.25, 48.25)[3] == 0
    assert np.linalg.det(xy.reshape(2, 3, 3)) == pytest.approx([8.0, 8.0])  # anticlockwise, and half of 4 m × 2 m each
    assert (clear.action, square.id, square.texture.format, credit.text) == (clear.DELETEALL, 7, "png", "© Someone")
    assert square.texture_resource.startswith("embedded://")


def test_the_likelihood_grid_starts_in_the_south_west():
    heat = np.zeros((4, 8), np.float32)
    heat[0, 6] = 1.0
    grid = likelihood_grid(Header(), heat, GRID)
    assert (grid.info.origin.position.x, grid.info.origin.position.y, grid.info.resolution) == (100.0, 48.0, 0.5)
    assert np.flatnonzero(grid.data).tolist() == [3 * 8 + 6]


def test_the_config_file_and_the_reference_follow_the_settings(pytestconfig):
    for path, text in generated(pytestconfig.rootpath).items():
        assert path.read_text(encoding="utf-8") == text, "run `make reference`"
    values = read_settings_file(pytestconfig.rootpath / "config" / "localize.yaml")
    assert values.keys() >= SPECS.keys()
    assert build_settings(values) == Settings()


@pytest.mark.parametrize(("name", "publish_tf"), [("nav2", True), ("robot_localization", False)])
def test_ros_reads_the_example_configs_for_a_node_in_any_namespace(robot, pytestconfig, name, publish_tf):
    path = pytestconfig.rootpath / "config" / f"{name}.yaml"
    for namespace in ("/", "/r1"):
        node = robot.add_node("crossview", "--params-file", str(path), "-r", f"__ns:={namespace}")
        assert read_settings(node) == build_settings(read_settings_file(path))
        assert node.get_parameter("output.publish_tf").value is publish_tf


def test_a_key_after_a_space_in_the_url_stays_out_of_the_parameters(robot):
    node = robot.add_node("crossview", "-p", "imagery.source:='http://localhost/my layer/s3cr3t/{z}/{x}/{y}'")
    assert "s3cr3t" in read_settings(node).imagery.source
    assert node.get_parameter("imagery.source").value == "http://localhost/…"


@pytest.mark.parametrize("word", ["none", "None", "NONE"])
def test_odometry_is_turned_off_in_any_case_as_in_replay(robot, word):
    assert named_odom(robot.add_node("crossview", "-r", f"odom:={word}", "-r", "__ns:=/r1")) == "none"


def test_package_xml_names_every_ros_package_that_is_imported(pytestconfig):
    root = pytestconfig.rootpath
    code = "".join(
        path.read_text("utf-8") for path in [*root.glob("crossview_ros/node/*.py"), *root.glob("launch/*.py")]
    )
    imported = re.findall(r"^from (\w+_(?:msgs|srvs|interfaces)|rclpy|launch\w*|ament\w+)", code, re.MULTILINE)
    assert set(imported) <= {each.text for each in ElementTree.parse(root / "package.xml").iter("exec_depend")}


def test_robot_localization_shares_our_datum(pytestconfig):
    path = pytestconfig.rootpath / "config" / "robot_localization.yaml"
    theirs = yaml.safe_load(path.read_bytes())["navsat_transform"]["ros__parameters"]["datum"]
    assert list(build_settings(read_settings_file(path)).fusion.datum) == theirs[:2]
