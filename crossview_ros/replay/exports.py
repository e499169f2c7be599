"""A replay's tracks in the formats that other tools read."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.locating.answers import POSE_COLUMNS, pose_cells
from crossview_ros.messages.outputs import yaw_quaternion
from crossview_ros.replay.result import ReplayResult, Track
from crossview_ros.saving import save_table, save_text


def save_trajectory(path: Path, result: ReplayResult) -> None:
    rows = (
        [
            estimate.stamp_ns,
            *pose_cells(result.local_frame, estimate.map_T_base, estimate.covariance),
            estimate.health.state.value,
            estimate.health.reason,
        ]
        for estimate in result.estimates
    )
    save_table(path, ["stamp_ns", *POSE_COLUMNS, "state", "reason"], rows)


def save_tum(path: Path, track: Track, frame: LocalFrame) -> None:
    lines = [f"# timestamp tx ty tz qx qy qz qw; east and north of {frame.latitude:.9f}, {frame.longitude:.9f}"]
    for stamp_ns, (x, y), yaw_rad in zip(track.stamps_ns.tolist(), track.xy, np.nan_to_num(track.yaw_rad), strict=True):
        if np.isfinite(x):
            _, _, qz, qw = yaw_quaternion(yaw_rad)
            lines.append(f"{stamp_ns // 10**9}.{stamp_ns % 10**9:09d} {x:.4f} {y:.4f} 0 0 0 {qz:.9f} {qw:.9f}")
    save_text(path, "\n".join(lines) + "\n")


def save_geojson(path: Path, result: ReplayResult) -> None:
    tracks = {"crossview": result.track, "gnss": result.gnss, "truth": result.truth}
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": _line(track, result.local_frame)}
        for name, track in tracks.items()
        if track and len(track.stamps_ns)
    ]
    save_text(path, json.dumps({"type": "FeatureCollection", "features": features}) + "\n")


def _line(track: Track, frame: LocalFrame) -> dict[str, object]:
    """Cut at the antimeridian, as RFC 7946 asks. A line needs two points, so a lone one is doubled."""
    lon_lat = frame.to_lat_lon(track.xy)[:, ::-1].round(8)
    pieces = np.split(lon_lat, np.flatnonzero(np.abs(np.diff(lon_lat[:, 0])) > 180) + 1)
    lines = [piece.tolist() * (2 if len(piece) == 1 else 1) for piece in pieces]
    return (
        {"type": "MultiLineString", "coordinates": lines}
        if lines[1:]
        else {"type": "LineString", "coordinates": lines[0]}
    )
