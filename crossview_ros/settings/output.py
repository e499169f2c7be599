"""What the node publishes."""

from __future__ import annotations

from dataclasses import dataclass

from crossview_ros.settings.fields import setting


@dataclass(frozen=True)
class OutputSettings:
    publish_tf: bool = setting(True, "Broadcast map→odom. Turn it off beside robot_localization.")
