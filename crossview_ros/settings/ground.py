"""How images become a ground view."""

from __future__ import annotations

from dataclasses import dataclass

from crossview_ros.settings.fields import setting


@dataclass(frozen=True)
class GroundSettings:
    mask: str = setting(
        "", "An image that is black where the camera sees the robot itself, or a folder with one for each camera."
    )
    movable: str = setting(
        "", "A grey image of how often each pixel shows traffic, or a folder of them. Empty takes a geometric prior."
    )
