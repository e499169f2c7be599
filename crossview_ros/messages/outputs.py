"""Plain values to messages, for the node's topics and for a replay's bag."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from crossview_ros.estimate import Constraint, Estimate, Health, State
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.poses import Pose2
from crossview_ros.messages.fields import PLANAR, Message

UNOBSERVED_VARIANCE = 1e6  # tells another filter to take nothing from this axis
OK, WARN = 0, 1
STATUS_NO_FIX, STATUS_FIX = -1, 0


class Outputs:
    def __init__(self, make: Callable[..., Message], map_frame: str, base_frame: str) -> None:
        self._make, self._map_frame, self._base_frame = make, map_frame, base_frame

    def header(self, stamp_ns: int, frame: str | None = None) -> Message:
        sec, nanosec = divmod(int(stamp_ns), 10**9)
        stamp = self._make("builtin_interfaces/Time", sec=sec, nanosec=nanosec)
        return self._make("std_msgs/Header", stamp=stamp, frame_id=self._map_frame if frame is None else frame)

    def pose(self, estimate: Estimate) -> Message:
        """Height, roll and pitch are zero by the map's definition, with no variance, which RViz draws as an ellipse."""
        return self._stamped(estimate, 0.0)

    def match(self, constraint: Constraint) -> Message:
        return self._stamped(constraint, UNOBSERVED_VARIANCE)

    def fix(self, estimate: Estimate, frame: LocalFrame, altitude_m: float = math.nan) -> Message:
        covariance = np.diag([0.0, 0.0, UNOBSERVED_VARIANCE])
        covariance[:2, :2] = estimate.covariance[:2, :2]
        latitude, longitude = frame.to_lat_lon(estimate.map_T_base.xy)
        status = STATUS_NO_FIX if estimate.health.state is State.DEAD_RECKONING else STATUS_FIX
        return self.nav_sat_fix(
            estimate.stamp_ns, self._base_frame, latitude, longitude, altitude_m, covariance, status
        )

    def datum(self, frame: LocalFrame, stamp_ns: int) -> Message:
        return self.nav_sat_fix(stamp_ns, self._map_frame, frame.latitude, frame.longitude, 0.0, np.zeros((3, 3)))

    def nav_sat_fix(
        self,
        stamp_ns: int,
        frame: str,
        latitude: float,
        longitude: float,
        altitude_m: float,
        covariance: np.ndarray,
        status: int = STATUS_FIX,
    ) -> Message:
        return self._make(
            "sensor_msgs/NavSatFix",
            header=self.header(stamp_ns, frame),
            status=self._make("sensor_msgs/NavSatStatus", status=status, service=1),
            latitude=float(latitude),
            longitude=float(longitude),
            altitude=float(altitude_m),
            position_covariance=covariance.ravel(),
            position_covariance_type=3 if covariance.any() else 0,
        )

    def odometry(self, estimate: Estimate) -> Message:
        """The twist is measured motion, so a correction never looks like speed."""
        pose, twist = (estimate.map_T_base, estimate.covariance), (estimate.twist, estimate.twist_variances)
        return self.motion(estimate.stamp_ns, self._map_frame, *pose, *twist)

    def motion(
        self,
        stamp_ns: int,
        frame: str,
        pose: Pose2,
        covariance: np.ndarray,
        rate: np.ndarray,
        rate_variances: np.ndarray | float = UNOBSERVED_VARIANCE,
    ) -> Message:
        """nav_msgs/Odometry of the base. `rate` is forward, left and yaw."""
        linear, angular = self._vector(rate[0], rate[1]), self._vector(0.0, 0.0, rate[2])
        twist = self._make("geometry_msgs/Twist", linear=linear, angular=angular)
        rate_covariance = _in_six_axes(rate_variances * np.eye(3), UNOBSERVED_VARIANCE)
        return self._make(
            "nav_msgs/Odometry",
            header=self.header(stamp_ns, frame),
            child_frame_id=self._base_frame,
            pose=self._with_covariance(pose, covariance, UNOBSERVED_VARIANCE),
            twist=self._make("geometry_msgs/TwistWithCovariance", twist=twist, covariance=rate_covariance),
        )

    def stamped_pose(self, stamp_ns: int, pose: Pose2) -> Message:
        return self._make("geometry_msgs/PoseStamped", header=self.header(stamp_ns), pose=self._pose(pose))

    def path(self, stamp_ns: int, stamped_poses: Iterable[Message]) -> Message:
        return self._make("nav_msgs/Path", header=self.header(stamp_ns), poses=list(stamped_poses))

    def tf(self, stamp_ns: int, edges: Iterable[tuple[str, str, Pose2]]) -> Message:
        """Each edge is parent, child and `parent_T_child`."""
        transforms = [
            self.edge(stamp_ns, parent, child, (pose.x, pose.y, 0.0), yaw_quaternion(pose.yaw_rad))
            for parent, child, pose in edges
        ]
        return self._make("tf2_msgs/TFMessage", transforms=transforms)

    def edge(self, stamp_ns: int, parent: str, child: str, xyz: Sequence[float], xyzw: Sequence[float]) -> Message:
        transform = self._make("geometry_msgs/Transform", translation=self._vector(*xyz), rotation=self._rotation(xyzw))
        header = self.header(stamp_ns, parent)
        return self._make("geometry_msgs/TransformStamped", header=header, child_frame_id=child, transform=transform)

    def diagnostics(
        self, stamp_ns: int, health: Health, problems: Sequence[str] = (), values: Mapping[str, object] | None = None
    ) -> Message:
        pairs = {"state": health.state.value, "reason": health.reason, "relocks": health.relocks, **(values or {})}
        if health.rtk_offset_m:
            pairs |= {
                f"rtk_offset_{axis}_m": f"{m:.2f}"
                for axis, m in zip(("east", "north"), health.rtk_offset_m, strict=True)
            }
        problems = [*map(str, health.faults), *problems]
        rows = [*pairs.items(), *(("problem", problem) for problem in problems)]
        status = self._make(
            "diagnostic_msgs/DiagnosticStatus",
            level=OK if health.state is State.TRACKING and not problems else WARN,
            name="crossview: localization",
            message="; ".join(filter(None, [health.state.value, health.reason, *problems])),
            hardware_id="crossview",
            values=[self._make("diagnostic_msgs/KeyValue", key=key, value=str(value)) for key, value in rows],
        )
        return self._make("diagnostic_msgs/DiagnosticArray", header=self.header(stamp_ns, ""), status=[status])

    def image(self, stamp_ns: int, rgb: np.ndarray) -> Message:
        height, width = rgb.shape[:2]
        layout = {"height": height, "width": width, "encoding": "rgb8", "is_bigendian": 0, "step": 3 * width}
        return self._make("sensor_msgs/Image", header=self.header(stamp_ns), data=rgb.ravel(), **layout)

    def _stamped(self, value: Estimate | Constraint, other_variance: float) -> Message:
        pose = self._with_covariance(value.map_T_base, value.covariance, other_variance)
        return self._make("geometry_msgs/PoseWithCovarianceStamped", header=self.header(value.stamp_ns), pose=pose)

    def _with_covariance(self, pose: Pose2, covariance: np.ndarray, other_variance: float) -> Message:
        full = _in_six_axes(covariance, other_variance)
        return self._make("geometry_msgs/PoseWithCovariance", pose=self._pose(pose), covariance=full)

    def _pose(self, pose: Pose2) -> Message:
        position = self._make("geometry_msgs/Point", x=float(pose.x), y=float(pose.y), z=0.0)
        return self._make(
            "geometry_msgs/Pose", position=position, orientation=self._rotation(yaw_quaternion(pose.yaw_rad))
        )

    def _vector(self, x: float, y: float, z: float = 0.0) -> Message:
        return self._make("geometry_msgs/Vector3", x=float(x), y=float(y), z=float(z))

    def _rotation(self, xyzw: Sequence[float]) -> Message:
        return self._make("geometry_msgs/Quaternion", **dict(zip("xyzw", map(float, xyzw), strict=True)))


def _in_six_axes(planar: np.ndarray, other_variance: float) -> np.ndarray:
    full = np.eye(6) * other_variance
    full[PLANAR] = planar
    return full.ravel()


def yaw_quaternion(yaw_rad: float) -> tuple[float, float, float, float]:
    return 0.0, 0.0, math.sin(yaw_rad / 2), math.cos(yaw_rad / 2)
