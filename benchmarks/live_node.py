"""What the live benchmarks share: a simulated drive, the node as a process, and a robot to play one into the other."""

import math
import os
import re
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
os.environ.setdefault("AMENT_PREFIX_PATH", sys.prefix)
sys.path.append(str(Path(__file__).parents[1] / "test"))

import domain_coordinator
from geometry_msgs.msg import PoseWithCovarianceStamped
from ros_harness import Robot, pose_of, running, to_ros
from tile_server import TileServer

from crossview_ros.imagery.files import write_geotiff
from crossview_ros.imagery.opening import open_imagery
from crossview_ros.messages.fields import stamp_ns
from crossview_ros.node.inlet import message_class, published_topics
from crossview_ros.settings.imagery import ImagerySettings
from crossview_ros.simulation.drive import DEFAULT_RIG, simulate_drive
from crossview_ros.simulation.recording import messages_of, static_tf
from crossview_ros.simulation.scene import Scene

LOCALIZER = [sys.executable, "-c", "from crossview_ros.node.main import localizer; localizer()"]


def record(width, height, **driving):
    """A drive, and each of its messages as (seconds from the start, topic, message)."""
    rig = replace(DEFAULT_RIG, camera=DEFAULT_RIG.camera.resized(width, height))
    drive = simulate_drive(Scene(0, "town"), rigs=[rig], **driving)
    return drive, [
        ((measurement.stamp_ns - drive.stamps_ns[0]) / 1e9, topic, to_ros(message))
        for measurement in drive.measurements
        for topic, message in messages_of(measurement)
    ]


class Trial:
    def __init__(self, drive, robot, process, tiles):
        self.drive, self.robot, self.process, self.tiles = drive, robot, process, tiles
        self.pose = None
        robot.listen("/crossview/pose", PoseWithCovarianceStamped, keep=lambda pose: setattr(self, "pose", pose))

    def play(self, records, on_send=lambda topic, message: None):
        start_s = time.monotonic()
        for time_s, topic, message in records:
            self.robot.spin(start_s + time_s - time.monotonic())
            on_send(topic, message)
            self.robot.publish(topic, message)
        self.robot.spin(0.3)
        if self.process.poll() is not None:
            sys.exit("the node has died")

    def watch_like_rviz(self):
        viewer = Robot(self.robot.context.get_domain_id(), "viewer")
        for topic, kind in published_topics(self.robot.node).items():
            if topic.startswith("/crossview/"):
                viewer.listen(topic, message_class(kind), 1)  # never spun, so only the newest is held
        self._viewer = viewer

    def error_m(self):
        return math.dist(pose_of(self.pose).xy, self.drive.pose_at(stamp_ns(self.pose.header.stamp)).xy)

    def memory_mb(self, field):
        return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024

    def cpu_s(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def started(drive, records):
    """The node starts with an empty tile cache. Its log is printed at the end."""
    with tempfile.TemporaryDirectory() as folder, domain_coordinator.domain_id() as domain_id:
        path, (rgb, grid) = Path(folder, "imagery.tif"), drive.scene.aerial()
        write_geotiff(path, rgb, drive.frame, grid)
        imagery = open_imagery(ImagerySettings(source=str(path)))
        with TileServer(imagery, max_zoom=19) as tiles, closing(Robot(domain_id)) as robot:
            mounts = to_ros(static_tf(drive.measurements))
            # As on a robot, the camera's driver has DDS buffers of its own, which its images may fill.
            camera = Robot(domain_id, "camera")
            for topic, kind in {
                "/tf_static": type(mounts),
                **{topic: type(each) for _, topic, each in records},
            }.items():
                driver = camera if "image" in topic else robot
                driver.advertise(topic, kind)
                robot.publishers[topic] = driver.publishers[topic]
            robot.publish("/tf_static", mounts)
            parameters = [
                *("-p", f"imagery.source:={tiles.xyz}"),
                *("-p", f"imagery.cache_folder:={folder}/cache"),
                *("-p", f"fusion.datum:=[{drive.frame.latitude}, {drive.frame.longitude}]"),
            ]
            with running([*LOCALIZER, "--ros-args", *parameters], Path(folder, "log"), domain_id) as process:
                robot.connect()
                yield Trial(drive, robot, process, tiles)
