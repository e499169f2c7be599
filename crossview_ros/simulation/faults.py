"""Sensors that lie: each fault changes the measurements of a simulated drive, and leaves its truth alone."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.poses import Pose2
from crossview_ros.measurements import Fix, Frame, Measurement, Odometry
from crossview_ros.simulation.drive import Drive

ONSET = 0.4  # of the drive, for the faults that set in on the way
DELAY_NS = 300_000_000
LEAP_NS = 18 * 10**9  # GPS time less UTC
CARRIED_NS = 3 * 10**9


def inject(drive: Drive, fault: str) -> Drive:
    if fault not in FAULTS:
        raise CrossviewError(f"there is no fault called {fault!r}; choose from {', '.join(FAULTS)}")
    return FAULTS[fault](drive)


def _onset_ns(drive: Drive) -> int:
    return int(drive.stamps_ns[round(ONSET * len(drive.stamps_ns))])


def _changed(drive: Drive, kind: type, change: Callable) -> Drive:
    measurements: list[Measurement] = [change(each) if isinstance(each, kind) else each for each in drive.measurements]
    return replace(drive, measurements=sorted(measurements, key=lambda each: each.stamp_ns))


def _steps(change: Callable[[Pose2, int], Pose2], drive: Drive) -> Drive:
    """`change` takes each step of the odometry, and the nanoseconds since the onset."""
    last: list[Pose2] = []  # as it was, and as it is now reported

    def changed(odometry: Odometry) -> Odometry:
        before, reported = last or [odometry.odom_T_base] * 2
        step = change(before.inverse() @ odometry.odom_T_base, odometry.stamp_ns - _onset_ns(drive))
        last[:] = odometry.odom_T_base, reported @ step
        return replace(odometry, odom_T_base=last[1])

    return _changed(drive, Odometry, changed)


def _rival_publishers(drive: Drive) -> Drive:
    def changed(odometry: Odometry) -> Odometry:
        rival = np.searchsorted(drive.stamps_ns, odometry.stamp_ns) % 2
        return replace(odometry, odom_T_base=Pose2(20, -9) @ odometry.odom_T_base) if rival else odometry

    return _changed(drive, Odometry, changed)


def _fixes(drive: Drive, error_m: Callable[[int], tuple[float, float]], claimed_m: float, sbas: bool = False) -> Drive:
    """A receiver with little noise, whose error is a function of the nanoseconds since the onset."""
    rng = np.random.default_rng(0)

    def changed(fix: Fix) -> Fix:
        xy = drive.pose_at(fix.stamp_ns).apply(fix.antenna_xy) + error_m(fix.stamp_ns - _onset_ns(drive))
        latitude, longitude = drive.frame.to_lat_lon(xy + rng.normal(0, 0.02, 2)).tolist()
        return replace(fix, latitude=latitude, longitude=longitude, covariance=claimed_m**2 * np.eye(2), sbas=sbas)

    return _changed(drive, Fix, changed)


def _stuck(drive: Drive) -> Drive:
    later = [each for each in drive.measurements if isinstance(each, Fix) and each.stamp_ns >= _onset_ns(drive)]
    return _changed(drive, Fix, lambda fix: replace(later[0], stamp_ns=fix.stamp_ns) if fix in later else fix)


def _late(kind: type, drive: Drive) -> Drive:
    return _changed(drive, kind, lambda each: replace(each, stamp_ns=each.stamp_ns + DELAY_NS))


def _in_gps_time(drive: Drive) -> Drive:
    moved = [replace(m, stamp_ns=m.stamp_ns + LEAP_NS) if isinstance(m, Fix) else m for m in drive.measurements]
    return replace(drive, measurements=moved, fix_clock_ns=LEAP_NS)


def _pictures(change: Callable[[np.ndarray, int], np.ndarray], drive: Drive) -> Drive:
    def decode(frame: Frame) -> np.ndarray:
        return np.ascontiguousarray(change(frame.decode(), frame.stamp_ns - _onset_ns(drive)))

    return _changed(drive, Frame, lambda frame: replace(frame, decode=partial(decode, frame)))


def _carried(drive: Drive) -> Drive:
    still = _steps(lambda step, since_ns: Pose2() if 0 < since_ns <= CARRIED_NS else step, drive)
    return _pictures(lambda rgb, since_ns: rgb // 32 if 0 < since_ns <= CARRIED_NS else rgb, still)


FAULTS: dict[str, Callable[[Drive], Drive]] = {
    "frozen-odometry": partial(_steps, lambda step, since_ns: Pose2() if since_ns > 0 else step),
    "scaled-odometry": partial(_steps, lambda step, _: Pose2(2 * step.x, 2 * step.y, step.yaw_rad)),
    "reversed-odometry": partial(_steps, lambda step, _: Pose2(-step.x, -step.y, step.yaw_rad)),
    "sideways-odometry": partial(_steps, lambda step, _: Pose2(-step.y, step.x, step.yaw_rad)),
    "clockwise-odometry": partial(_steps, lambda step, _: Pose2(step.x, -step.y, -step.yaw_rad)),
    "rotation-only-odometry": partial(_steps, lambda step, _: Pose2(yaw_rad=step.yaw_rad)),
    "rival-odometry": _rival_publishers,
    "stuck-gnss": _stuck,
    "wrong-rtk": lambda drive: _fixes(drive, lambda since_ns: (0, 3.0 * (since_ns > 0)), 0.02),
    "biased-gnss": lambda drive: _fixes(drive, lambda _: (15 * math.cos(1), 15 * math.sin(1)), 2.0),
    "sbas": lambda drive: _fixes(drive, lambda _: (-2.0, 2.3), 0.05, sbas=True),
    "late-fixes": partial(_late, Fix),
    "gps-time": _in_gps_time,
    "late-images": partial(_late, Frame),
    "mirrored-images": partial(_pictures, lambda rgb, _: rgb[:, ::-1]),
    "upside-down-images": partial(_pictures, lambda rgb, _: rgb[::-1, ::-1]),
    "carried": _carried,
}
