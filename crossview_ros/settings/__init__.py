"""Every setting, defined once."""

from __future__ import annotations

from dataclasses import dataclass, field

from crossview_ros.settings.fusion import FusionSettings
from crossview_ros.settings.ground import GroundSettings
from crossview_ros.settings.imagery import ImagerySettings
from crossview_ros.settings.model import ModelSettings
from crossview_ros.settings.output import OutputSettings
from crossview_ros.settings.robot import RobotSettings


@dataclass(frozen=True)
class Settings:
    imagery: ImagerySettings = field(default_factory=ImagerySettings)
    robot: RobotSettings = field(default_factory=RobotSettings)
    ground: GroundSettings = field(default_factory=GroundSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    fusion: FusionSettings = field(default_factory=FusionSettings)
    output: OutputSettings = field(default_factory=OutputSettings)
