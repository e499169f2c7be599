"""A scene driven with noisy sensors: plain measurements, and the truth behind them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import gaussian_filter1d

from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.mounts import body_rotation, mount
from crossview_ros.geometry.poses import Pose2, wrap_rad
from crossview_ros.measurements import Fix, Frame, Measurement, Odometry
from crossview_ros.simulation.sensors import (
    CLAIMED_SIGMA_M,
    GnssKind,
    OdometryKind,
    gnss_errors,
    wander,
    wheel_odometry,
)

if TYPE_CHECKING:
    from crossview_ros.simulation.scene import Scene

START_NS = 1_800_000_000 * 10**9
POSE_PERIOD_NS = 50_000_000
FIX_STRIDE = 4
SITE = (48.2, 11.6)
OUTAGE_AFTER = 0.35  # of the drive
CORNERING_M_S2 = 1.5
SWAY_RAD = math.radians(0.3)


@dataclass(frozen=True, eq=False)
class Rig:
    camera: Camera
    base_T_optical: np.ndarray
    name: str = "camera"


DEFAULT_RIG = Rig(Camera(640, 360, 320.0, 320.0, 319.5, 179.5), mount(1.0, 0.0, 1.6, 0.0, math.radians(10), 0.0))


@dataclass(frozen=True, eq=False)
class Drive:
    scene: Scene
    frame: LocalFrame  # of the scene's metres
    stamps_ns: np.ndarray
    poses: np.ndarray  # (stamps, 3): true east, north and unwrapped yaw
    measurements: list[Measurement]  # in the order of their arrival
    fix_clock_ns: int = 0  # how far the fixes' stamps are ahead of their arrival

    def pose_at(self, stamp_ns: int) -> Pose2:
        since_ns = self.stamps_ns - self.stamps_ns[0]
        x, y, yaw_rad = (float(np.interp(stamp_ns - self.stamps_ns[0], since_ns, column)) for column in self.poses.T)
        return Pose2(x, y, wrap_rad(yaw_rad))


def follow(route: np.ndarray, speed_m_s: float, length_m: float | None = None) -> np.ndarray:
    """A pose for each period along a route, with its corners rounded, gathering speed and slowing for bends."""
    step_m = 0.1
    corners_m = np.append(0, np.linalg.norm(np.diff(route, axis=0), axis=1).cumsum())
    along_m = np.arange(0, corners_m[-1], step_m)
    points = np.column_stack([np.interp(along_m, corners_m, column) for column in route.T])
    east_rate, north_rate = gaussian_filter1d(np.gradient(points, axis=0), 1.5 / step_m, axis=0, mode="nearest").T
    points = points[0] + np.column_stack([east_rate, north_rate]).cumsum(axis=0)
    yaws_rad = np.unwrap(np.arctan2(north_rate, east_rate))
    curvature = np.abs(np.gradient(yaws_rad, step_m)) + 1e-6
    speeds = np.minimum(np.sqrt(CORNERING_M_S2 / curvature), np.minimum(np.sqrt(1 + 3 * along_m), speed_m_s))
    times_s = np.cumsum(step_m / gaussian_filter1d(speeds, 2 / step_m, mode="nearest"))
    ticks_s = np.arange(times_s[0], np.interp(length_m or math.inf, along_m, times_s), POSE_PERIOD_NS / 1e9)
    return np.column_stack([np.interp(ticks_s, times_s, column) for column in (*points.T, yaws_rad)])


def simulate_drive(
    scene: Scene,
    *,
    seed: int = 0,
    gnss: GnssKind = "consumer",
    outage: bool = False,
    odometry: OdometryKind = "wheels",
    speed_m_s: float = 4.0,
    length_m: float | None = None,
    poses: np.ndarray | None = None,
    frame_rate_hz: float = 5.0,
    rigs: Sequence[Rig] = (DEFAULT_RIG,),
    antenna_xy: tuple[float, float] = (0.0, 0.0),
    frame: LocalFrame | None = None,
) -> Drive:
    """Drive the scene's route, or else through `poses`, one for each period. An image is rendered when it is read."""
    poses = follow(scene.route, speed_m_s, length_m) if poses is None else poses
    stamps_ns = START_NS + POSE_PERIOD_NS * np.arange(len(poses), dtype=np.int64)
    times_s = (stamps_ns - START_NS) / 1e9
    drive = Drive(scene, frame or LocalFrame(*SITE), stamps_ns, poses, [])
    wheel_rng, gnss_rng, sway_rng = (np.random.default_rng([seed, sensor]) for sensor in range(3))
    if odometry != "none":
        drive.measurements.extend(
            map(Odometry, stamps_ns.tolist(), wheel_odometry(times_s, poses, odometry, wheel_rng))
        )
    if gnss != "none":
        fixes = _fixes(drive, gnss, np.array(antenna_xy), gnss_rng)
        drive.measurements.extend(fixes[: round(len(fixes) * OUTAGE_AFTER)] if outage else fixes)
    drive.measurements.extend(_frames(drive, rigs, frame_rate_hz, sway_rng))
    drive.measurements.sort(key=lambda measurement: measurement.stamp_ns)
    return drive


def _fixes(drive: Drive, kind: GnssKind, antenna_xy: np.ndarray, rng: np.random.Generator) -> list[Fix]:
    stamps_ns = drive.stamps_ns[::FIX_STRIDE]
    antennas = np.array([Pose2(*pose).apply(antenna_xy) for pose in drive.poses[::FIX_STRIDE]])
    places = drive.frame.to_lat_lon(antennas + gnss_errors((stamps_ns - START_NS) / 1e9, kind, rng))
    covariance = CLAIMED_SIGMA_M[kind] ** 2 * np.eye(2)
    return [
        Fix(stamp_ns, latitude, longitude, covariance, antenna_xy)
        for stamp_ns, (latitude, longitude) in zip(stamps_ns.tolist(), places.tolist(), strict=True)
    ]


def _frames(drive: Drive, rigs: Sequence[Rig], rate_hz: float, rng: np.random.Generator) -> list[Frame]:
    """The body rolls and pitches on its springs, which no sensor reports."""
    since_ns = np.arange(0, drive.stamps_ns[-1] - START_NS + 1, round(1e9 / rate_hz))
    sways_rad = wander(since_ns / 1e9, SWAY_RAD, 0.3, np.zeros(2), rng)
    frames = []
    for stamp_ns, sway_rad in zip((START_NS + since_ns).tolist(), sways_rad, strict=True):
        for rig in rigs:
            photo = partial(_photo, drive, rig, stamp_ns, sway_rad)
            frames.append(Frame(stamp_ns, rig.camera, rig.base_T_optical, photo, rig.name))
    return frames


def _photo(drive: Drive, rig: Rig, stamp_ns: int, sway_rad: np.ndarray) -> np.ndarray:
    base_T_optical = rig.base_T_optical.copy()
    base_T_optical[:3] = body_rotation(sway_rad[0], sway_rad[1], 0.0) @ base_T_optical[:3]
    return drive.scene.photo(rig.camera, base_T_optical, drive.pose_at(stamp_ns))
