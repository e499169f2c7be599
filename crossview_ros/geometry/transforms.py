"""The tree of frames that TF describes, as far as mounts need it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from crossview_ros.errors import CrossviewError

MAX_DISTANCE_M = 1e8  # beyond any map projection


def frame_name(name: str) -> str:
    """ROS 1's leading slash names the same frame."""
    return name.strip().lstrip("/")


def rigid(position: Sequence[float], quaternion_xyzw: Sequence[float]) -> np.ndarray:
    """The 4×4 transform. The quaternion may be rounded, but not empty."""
    norm = math.hypot(*quaternion_xyzw)
    if not 0.5 < norm < 2:
        raise CrossviewError(f"its quaternion has length {norm:.3g}, not 1")
    if not math.hypot(*position) < MAX_DISTANCE_M:
        raise CrossviewError(f"its position is {math.hypot(*position):.3g} m from the origin")
    x, y, z, w = (part / norm for part in quaternion_xyzw)
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w), position[0]],
            [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w), position[1]],
            [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y), position[2]],
            [0.0, 0.0, 0.0, 1.0],
        ]
    )


class TransformTree:
    """Each frame's newest pose in its parent."""

    def __init__(self) -> None:
        self._edges: dict[str, tuple[str, np.ndarray, bool]] = {}

    def add(self, parent: str, child: str, parent_T_child: np.ndarray, static: bool) -> None:
        self._edges[frame_name(child)] = frame_name(parent), parent_T_child, static

    def mount(self, base: str, frame: str) -> np.ndarray | None:
        """`base_T_frame`, or None if the frame is not on the same body.

        Joints may move between the body and the frame. A moving edge above the base is the robot's own motion, and
        what lies beyond it, such as odom or map, is no mount.
        """
        above_base = self._ancestors(frame_name(base), static_only=True)
        for ancestor, ancestor_T_frame in self._ancestors(frame_name(frame), static_only=False).items():
            if ancestor in above_base:
                return np.linalg.solve(above_base[ancestor], ancestor_T_frame)
        return None

    def top(self, frame: str) -> tuple[str, np.ndarray]:
        """The highest frame that static edges lead to, and `top_T_frame`."""
        return self._ancestors(frame_name(frame), static_only=True).popitem()

    @property
    def frames(self) -> list[str]:
        return sorted({*self._edges, *(parent for parent, _, _ in self._edges.values())})

    def _ancestors(self, frame: str, static_only: bool) -> dict[str, np.ndarray]:
        """The frame's pose in itself and in each frame above it, the nearest first."""
        poses = {frame: np.eye(4)}
        while frame in self._edges:
            parent, parent_T_frame, static = self._edges[frame]
            if parent in poses or (static_only and not static):
                break
            poses[parent] = parent_T_frame @ poses[frame]
            frame = parent
        return poses
