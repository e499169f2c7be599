"""The robot's frames, mounts and clocks."""

from __future__ import annotations

from dataclasses import dataclass

from crossview_ros.settings.fields import setting


@dataclass(frozen=True)
class RobotSettings:
    base_frame: str = setting("base_link", "The frame whose pose is estimated.")
