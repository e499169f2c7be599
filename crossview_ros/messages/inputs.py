"""Messages in, measurements out. It takes rclpy's messages and rosbags' alike, and raises on none."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from decimal import Decimal

import numpy as np

from crossview_ros.clock import MAX_PAUSE_NS, Clock, Rank
from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.poses import rotation
from crossview_ros.geometry.transforms import frame_name, rigid
from crossview_ros.measurements import Fix, Frame, InitialPose, Odometry
from crossview_ros.messages.camera_input import CameraInput
from crossview_ros.messages.fields import PLANAR, Message, matrix, planar, stamp_ns, usable_covariance
from crossview_ros.messages.fixes import read_fix
from crossview_ros.messages.mounting import FOOTPRINT, Mounting
from crossview_ros.problems import Problems
from crossview_ros.settings.robot import MOUNT_FIELDS, RobotSettings

START_UP_NS = 10**9  # TF and camera_info may trail a topic's first messages by this much without a word
CLICKED_COVARIANCE = np.diag([0.5, 0.5, math.radians(15)]) ** 2  # RViz's own
MOVING_M_S = 0.2


class Inputs:
    def __init__(
        self,
        settings: RobotSettings,
        cameras: Sequence[str],
        warn: Callable[[str], object],
        on_clock_jump: Callable[[], object] = lambda: None,
    ) -> None:
        self.odom_frame: str | None = None
        self._settings = settings
        self._offset_ns = round(Decimal(str(settings.camera_time_offset_s)) * 10**9)
        self._problems = Problems(warn)
        self._clock = Clock(self._problems, on_clock_jump)
        self._mounting = Mounting(settings)
        self._cameras: dict[str, CameraInput] = {}
        self._first_ns: dict[str, int] = {}
        self._last_odometry = 0, np.zeros((4, 4))  # the stamp and the pose, as they came
        self._integrated: np.ndarray | None = None
        for topic in cameras:
            self.add_camera(topic)
        for name, count in self._given_cameras().items():
            if cameras and count > len(cameras):
                raise CrossviewError(f"robot.{name} is for {count} cameras; give one for each of {', '.join(cameras)}")

    def add_camera(self, topic: str) -> None:
        """In the order that the settings' lists have."""
        if topic in self._cameras:
            raise CrossviewError(f"{topic} is named as two cameras; name it once")
        index = len(self._cameras)
        for name, count in self._given_cameras().items():
            if 0 < count <= index:
                raise CrossviewError(
                    f"robot.{name} lacks {topic}; give one for each of {', '.join([*self._cameras, topic])}"
                )
        self._cameras[topic] = CameraInput(topic, index, self._settings, self._mounting, self._problems)

    @property
    def body(self) -> tuple[str, np.ndarray]:
        """The topmost frame that is rigid with the base, such as base_footprint, and the base's pose in it."""
        return self._mounting.tree.top(self._mounting.base)

    @property
    def problems(self) -> list[str]:
        return self._problems.standing()

    def problems_of(self, topic: str) -> list[str]:
        return self._problems.standing(topic)

    def mount_of(self, frame: str) -> np.ndarray | None:
        return self._mounting.sensor(frame)

    def tf(self, message: Message, static: bool) -> None:
        for edge in message.transforms:
            with self._reporting(f"TF {edge.header.frame_id} → {edge.child_frame_id}"):
                parent_T_child = matrix(edge.transform.translation, edge.transform.rotation)
                # ROS 1 robots and legged ones send the footprint's edge on /tf, yet it is no motion of the robot.
                on_body = static or edge.header.frame_id.endswith(FOOTPRINT)
                self._mounting.tree.add(edge.header.frame_id, edge.child_frame_id, parent_T_child, on_body)

    def camera_info(self, message: Message, image_topic: str) -> None:
        self._cameras[image_topic].calibrate(message)

    def image(self, message: Message, topic: str) -> Frame | None:
        time_ns = stamp_ns(message.header.stamp) + self._offset_ns
        if self._clock.admit(topic, Rank.IMAGE, time_ns):
            with self._reporting(topic, quietly=self._starting(topic, time_ns)):
                return self._cameras[topic].frame(message, time_ns)
        return None

    def fix(self, message: Message, topic: str) -> Fix | None:
        with self._reporting(topic):
            if (fix := self._clock.admit_fix(topic, read_fix(message))) is None:
                return None
            if fix.covariance is None:
                self._problems.report(topic, "covariance", "no usable covariance; assuming fusion.gnss_sigma_m")
            else:
                self._problems.clear(topic, "covariance")
            if self._settings.antenna_xy_m:
                return replace(fix, antenna_xy=np.array(self._settings.antenna_xy_m))
            base_T_antenna = self._lever_arm(
                topic, message.header.frame_id, fix.stamp_ns, ", or set robot.antenna_xy_m"
            )
            return fix if base_T_antenna is None else replace(fix, antenna_xy=base_T_antenna[:2, 3])
        return None

    def odometry(self, message: Message, topic: str) -> Odometry | None:
        with self._reporting(topic):
            odom_T_child = matrix(message.pose.pose.position, message.pose.pose.orientation)
            return self._odometry(topic, message, self._travelled(topic, message, odom_T_child))
        return None

    def tf_odometry(self, message: Message, topic: str) -> Odometry | None:
        """For a robot whose odometry is on /tf alone. An edge from map or world is some localizer's, and is left."""
        root, _ = self.body
        for edge in message.transforms:
            if frame_name(edge.child_frame_id) == root and "odom" in edge.header.frame_id:
                with suppress(CrossviewError):  # `tf` reports it
                    return self._odometry(topic, edge, matrix(edge.transform.translation, edge.transform.rotation))
        return None

    def initial_pose(self, message: Message, map_frame: str = "map") -> InitialPose | None:
        """It holds now: RViz stamps it by another computer's clock, and people leave the stamp out."""
        with self._reporting("initialpose"):
            if frame_name(message.header.frame_id) not in ("", frame_name(map_frame)):
                raise CrossviewError(f"it is in {message.header.frame_id}; set RViz's fixed frame to {map_frame}")
            pose = planar(matrix(message.pose.pose.position, message.pose.pose.orientation))
            covariance = usable_covariance(np.reshape(message.pose.covariance, (6, 6))[PLANAR])
            time_ns = stamp_ns(message.header.stamp) if self._clock.now_ns is None else self._clock.now_ns
            return InitialPose(time_ns, pose, CLICKED_COVARIANCE if covariance is None else covariance)
        return None

    def _odometry(self, topic: str, message: Message, odom_T_child: np.ndarray) -> Odometry | None:
        time_ns = stamp_ns(message.header.stamp)
        if not self._clock.admit(topic, Rank.ODOMETRY, time_ns):
            return None
        self.odom_frame = frame_name(message.header.frame_id) or None
        base_T_child = self._lever_arm(topic, message.child_frame_id or self._mounting.base, time_ns)
        if base_T_child is None:  # were TF to come a moment later, the robot would seem to jump
            return None
        odom_T_base = odom_T_child @ np.linalg.inv(base_T_child)
        up = odom_T_base[2, :3]
        return Odometry(time_ns, planar(odom_T_base), math.atan2(up[1], up[2]), math.atan2(-up[0], math.hypot(*up[1:])))

    def _given_cameras(self) -> dict[str, int]:
        mounts = len(self._settings.camera_mount) // len(MOUNT_FIELDS)
        return {"camera_mount": mounts, "calibration": len(self._settings.calibration)}

    def _lever_arm(self, topic: str, frame: str, time_ns: int, remedy: str = "") -> np.ndarray | None:
        """`base_T_frame`. None while TF may still be on its way; after that an unknown frame is at the base."""
        starting, base = self._starting(topic, time_ns), self._mounting.base
        base_T_frame = self._mounting.sensor(frame)
        if base_T_frame is not None:
            self._problems.clear(topic, "frame")
        elif not starting:
            frames = self._mounting.tree.frames
            cure = "set robot.base_frame" if frames and base not in frames else f"publish it on /tf_static{remedy}"
            text = f"no transform {base} → {frame!r}, so it is taken to be at {base}; {cure}"
            self._problems.report(topic, "frame", text)
            return np.eye(4)
        return base_T_frame

    def _travelled(self, topic: str, message: Message, odom_T_child: np.ndarray) -> np.ndarray:
        """The pose, or the integral of the twist if the driver leaves the pose at zero."""
        time_ns, twist = stamp_ns(message.header.stamp), message.twist.twist
        (before_ns, before), self._last_odometry = self._last_odometry, (time_ns, odom_T_child)
        stuck = not odom_T_child[:2, 3].any() and np.array_equal(odom_T_child, before)
        rates = np.array([twist.linear.x, twist.linear.y, twist.angular.z])
        if not stuck or (self._integrated is None and not abs(rates[0]) > MOVING_M_S):
            self._integrated = None
            self._problems.clear(topic, "pose")
            return odom_T_child
        self._problems.report(topic, "pose", "its pose stays at zero while its twist moves, so the twist is integrated")
        if not (np.isfinite(rates).all() and 0 < time_ns - before_ns < MAX_PAUSE_NS):
            rates[:] = 0
        x, y, turn_rad = rates * (time_ns - before_ns) / 1e9
        step = rigid((*rotation(turn_rad / 2) @ (x, y), 0), (0, 0, math.sin(turn_rad / 2), math.cos(turn_rad / 2)))
        self._integrated = (odom_T_child if self._integrated is None else self._integrated) @ step
        return self._integrated

    def _starting(self, topic: str, time_ns: int) -> bool:
        return 0 <= time_ns - self._first_ns.setdefault(topic, time_ns) < START_UP_NS

    @contextmanager
    def _reporting(self, topic: str, quietly: bool = False) -> Iterator[None]:
        """Turn a refusal into a problem that stands until the topic's next good message."""
        try:
            yield
        except CrossviewError as error:
            self._problems.report(topic, "message", str(error), quietly)
        else:
            self._problems.clear(topic, "message")
