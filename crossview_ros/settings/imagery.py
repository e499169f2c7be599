"""Where aerial imagery comes from."""

from __future__ import annotations

from dataclasses import dataclass

from crossview_ros.settings.fields import setting


@dataclass(frozen=True)
class ImagerySettings:
    source: str = setting("auto", "A file, a folder, a URL template, a WMS address, a preset, or auto.")
    crs: str = setting("", "The CRS of image files that name none, such as EPSG:25832.")
    credit: str = setting("", "The attribution to show for your own imagery.")
    offset_east_m: float = setting(0.0, "Moves the imagery east, to agree with your GNSS.", limits=(-100.0, 100.0))
    offset_north_m: float = setting(0.0, "Moves the imagery north, to agree with your GNSS.", limits=(-100.0, 100.0))
    max_zoom: int = setting(22, "The highest zoom to ask of a tile service.", limits=(10, 24))
    timeout_s: float = setting(10.0, "How long one tile may take to download.", limits=(0.1, 120.0))
    cache_folder: str = setting("", "Where downloaded tiles are kept. Empty takes ~/.cache/crossview/tiles.")
    cache_size_mb: int = setting(2000, "Past this size the longest-unused tiles are deleted.", limits=(1, 1_000_000))
