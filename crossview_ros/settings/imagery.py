"""Where aerial imagery comes from."""

from __future__ import annotations

from dataclasses import dataclass

from crossview_ros.settings.fields import setting


@dataclass(frozen=True)
class ImagerySettings:
    source: str = setting("auto", "A file, a folder, a URL template, a preset, or auto.")
