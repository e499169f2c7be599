"""The two cross-view papers' weights in the live node. They are untrained, so they must at least do no harm."""

from contextlib import closing

import numpy as np
import pytest
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import OccupancyGrid
from ros_harness import pose_of, to_ros
from sensor_msgs.msg import NavSatFix
from small_dataset import SmallDataset, tiny_recipe

from crossview_ros.geometry.cameras import pinhole_camera
from crossview_ros.geometry.mounts import mount
from crossview_ros.messages.bags import Bag
from crossview_ros.messages.fields import stamp_ns
from crossview_ros.model.weights import save_weights
from crossview_ros.node.inlet import LATCHED, message_class
from crossview_ros.node.live import LiveLocalizer
from crossview_ros.node.parameters import read_settings
from crossview_ros.simulation.drive import Rig, simulate_drive
from crossview_ros.simulation.recording import write_recording
from crossview_ros.simulation.scene import Scene


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    rig = Rig(pinhole_camera(160, 96, np.pi / 2), mount(1.0, 0.0, 1.6, 0.0, 0.2, 0.0))
    drive = simulate_drive(Scene(0, "suburb"), gnss="rtk", length_m=20, rigs=[rig])
    return drive, write_recording(tmp_path_factory.mktemp("drive"), drive)


@pytest.mark.parametrize("recipe", ["cross-attention", "unconstrained"])
def test_the_node_matches_with_a_papers_weights(robot, recorded, tmp_path, recipe):
    drive, files = recorded
    save_weights(weights := tmp_path / "w.safetensors", tiny_recipe(recipe, SmallDataset()).weights())
    node = robot.add_node("crossview", "-p", f"imagery.source:={files.imagery}", "-p", f"model.weights:={weights}")
    robot.listen("/crossview/pose", PoseWithCovarianceStamped)
    robot.listen("/crossview/datum", NavSatFix, LATCHED)
    robot.listen("/crossview/likelihood", OccupancyGrid)
    with Bag(files.bag) as bag, closing(LiveLocalizer(node, read_settings(node))):
        for topic, kind in bag.kinds.items():
            if topic != "/tf":
                robot.advertise(topic, message_class(kind))
        robot.connect()
        for topic, _, message in bag.messages(robot.publishers):
            robot.publish(topic, to_ros(message))
            robot.drain(5)
            if topic.endswith("compressed"):  # the imagery is read in the background, and must not be outrun
                robot.spin(0.5, until=lambda: robot.heard["/crossview/likelihood"])
        poses = robot.heard["/crossview/pose"]
        robot.wait(lambda: poses and stamp_ns(poses[-1].header.stamp) == drive.stamps_ns[-1])
        robot.wait(lambda: int(robot.values["matches"]) and robot.heard["/crossview/likelihood"])
        assert "failed" not in robot.status
    datum = robot.heard["/crossview/datum"][-1]
    found = pose_of(poses[-1]).xy + drive.frame.to_xy(datum.latitude, datum.longitude)
    assert found == pytest.approx(drive.poses[-1, :2], abs=0.3)
