"""The messages of a small robot, any field of which a test can spoil."""

import math
from types import SimpleNamespace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.poses import Pose2
from crossview_ros.messages.bags import bag_message
from crossview_ros.messages.inputs import Inputs
from crossview_ros.messages.outputs import Outputs
from crossview_ros.settings.robot import RobotSettings
from crossview_ros.simulation.drive import Rig

MOUNT = mount(1.0, 0.1, 1.5, 0.0, math.radians(5), 0.0)


GRID = Grid.around(20, 0, 0.2, 500)
RIG = Rig(Camera(160, 90, 80.0, 80.0, 79.5, 44.5), mount(1.0, 0.0, 1.6, 0.0, 0.3, 0.0))
GROUND = cv2.resize(np.random.default_rng(0).integers(30, 220, (125, 125, 3), np.uint8), (500, 500))


def _photo(camera, base_T_optical, map_T_base):
    rays = camera.rays(camera.pixels()) @ base_T_optical[:3, :3].T
    xy = base_T_optical[:2, 3] - rays[..., :2] * base_T_optical[2, 3] / np.minimum(rays[..., 2:], -0.02)
    return cv2.remap(GROUND, GRID.to_uv(map_T_base.apply(xy)).astype(np.float32), None, cv2.INTER_LINEAR)


FLAT = SimpleNamespace(route=np.array([[0.0, 0], [50, 10]]), aerial=lambda: (GROUND, GRID), photo=_photo)


def ns(time_s):
    return round(time_s * 1e9)


def shifted(x=0.0, y=0.0, z=0.0, roll=0.0, pitch=0.0, yaw=0.0):
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_euler("xyz", [roll, pitch, yaw], degrees=True).as_matrix()
    transform[:3, 3] = x, y, z
    return transform


class Robot:
    def __init__(self, make=bag_message):
        self.make, self.out = make, Outputs(make, "map", "base_link")
        self.warnings, self.jumps = [], []

    def inputs(self, cameras=("/image",), ready=True, **settings):
        inputs = Inputs(RobotSettings(**settings), cameras, self.warnings.append, lambda: self.jumps.append(1))
        if ready:
            inputs.tf(self.tf(("base_link", "optical", MOUNT), ("base_link", "gnss", np.eye(4))), static=True)
            for camera in cameras:
                inputs.camera_info(self.info(), camera)
        return inputs

    def tf(self, *edges):
        transforms = [
            self.out.edge(0, parent, child, pose[:3, 3], Rotation.from_matrix(pose[:3, :3]).as_quat())
            for parent, child, pose in edges
        ]
        return self.make("tf2_msgs/TFMessage", transforms=transforms)

    def info(self, width=8, height=6, f=8.0, time_s=100.0, roi=(0, 0, 0, 0), **changes):
        k = np.array([[f, 0, (width - 1) / 2], [0, f, (height - 1) / 2], [0, 0, 1]])
        window = dict(zip(("x_offset", "y_offset", "width", "height"), roi, strict=True))
        fields = {
            "header": self.out.header(ns(time_s), "optical"),
            "width": width,
            "height": height,
            "distortion_model": "plumb_bob",
            "d": np.zeros(5),
            "k": k.ravel(),
            "r": np.eye(3).ravel(),
            "p": (k @ np.eye(3, 4)).ravel(),
            "binning_x": 0,
            "binning_y": 0,
            "roi": self.make("sensor_msgs/RegionOfInterest", do_rectify=False, **window),
        } | changes
        if self.make is not bag_message:
            fields["d"] = fields["d"].tolist()
        return self.make("sensor_msgs/CameraInfo", **fields)

    def raw(self, data=None, encoding="rgb8", width=8, height=6, step=None, time_s=100.0, frame="optical", big=False):
        data = np.zeros(width * height * 3, np.uint8) if data is None else np.frombuffer(bytes(data), np.uint8)
        layout = {"width": width, "height": height, "step": len(data) // height if step is None else step}
        header = self.out.header(ns(time_s), frame)
        return self.make(
            "sensor_msgs/Image", header=header, encoding=encoding, is_bigendian=int(big), data=data, **layout
        )

    def compressed(self, pixels, codec=".jpg", label="jpeg", time_s=100.0):
        data = cv2.imencode(codec, pixels)[1].ravel() if codec else np.frombuffer(pixels, np.uint8)
        return self.make(
            "sensor_msgs/CompressedImage", header=self.out.header(ns(time_s), "optical"), format=label, data=data
        )

    def fix(self, time_s=100.0, place=(48.2, 11.6), frame="gnss", covariance=None, kind=2, status=0):
        covariance = np.diag([4.0, 9.0, 16.0]) if covariance is None else np.array(covariance, float)
        message = self.out.nav_sat_fix(ns(time_s), frame, *place, 500.0, covariance)
        message.status.status, message.position_covariance_type = status, kind
        return message

    def odometry(self, time_s=100.0, pose=None, child="base_link", speed=0.0):
        message = self.out.motion(ns(time_s), "odom", Pose2(), np.zeros((3, 3)), np.array([speed, 0, 0]))
        pose, body = shifted(1, 2) if pose is None else pose, message.pose.pose
        body.position.x, body.position.y, body.position.z = pose[:3, 3].tolist()
        turn = body.orientation
        turn.x, turn.y, turn.z, turn.w = Rotation.from_matrix(pose[:3, :3]).as_quat().tolist()
        message.child_frame_id = child
        return message
