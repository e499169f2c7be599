"""Tells what kind of imagery a setting names, and opens it. Each kind imports only the libraries it needs."""

from __future__ import annotations

from pathlib import Path

from crossview_ros.errors import CrossviewError
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.settings.imagery import ImagerySettings


def open_imagery(settings: ImagerySettings) -> ImagerySource:
    from crossview_ros.imagery.files import ImageFiles

    if not Path(settings.source).exists():
        raise CrossviewError(f"There is no imagery at {settings.source}.")
    return ImageFiles(Path(settings.source), settings.crs)
