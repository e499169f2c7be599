"""Tells what kind of imagery a setting names, and opens it. Each kind imports only the libraries it needs."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.imagery.presets import PRESETS
from crossview_ros.imagery.secrets import is_url
from crossview_ros.imagery.source import ImagerySource, Patch
from crossview_ros.settings.imagery import ImagerySettings

MAX_READ_PX = 8192


def open_imagery(settings: ImagerySettings) -> ImagerySource:
    """Nothing is downloaded before the first read."""
    if is_online(settings.source):
        from crossview_ros.imagery.online import OnlineImagery

        return _Adjusted(OnlineImagery(settings), settings)
    return _Adjusted(_open_local(_existing(settings.source), settings.crs), settings)


def is_online(source: str) -> bool:
    """A file or folder with a preset's name comes first: its owner did not mean to tell a provider where they are."""
    if source.lower() in PRESETS:
        return not Path(source).exists()
    return source.lower() == "auto" or (is_url(source) and not source.startswith("file://"))


def _existing(source: str) -> Path:
    path = Path(re.sub(r"/\{z\}/\{x\}/\{-?y\}\.\w+$", "", source.removeprefix("file://"))).expanduser()
    if source and path.exists():
        return path
    if re.search(r"[?{@=]", source):  # Not quoted: it may hold a key.
        raise CrossviewError("The imagery source is no file or folder. If it is a URL, start it with https://.")
    raise CrossviewError(
        f"There is no imagery at {source!r}: name a file, a folder, a URL, auto, or one of {', '.join(PRESETS)}."
    )


def _open_local(path: Path, crs: str) -> ImagerySource:
    mbtiles = path.suffix.lower() == ".mbtiles"
    if mbtiles or (path.is_dir() and _holds_tiles(path)):
        from crossview_ros.imagery.tile_files import MBTiles, TileFolder
        from crossview_ros.imagery.tiles import TiledImagery

        return TiledImagery(MBTiles(path) if mbtiles else TileFolder(path))
    from crossview_ros.imagery.files import ImageFiles

    return ImageFiles(path, crs)


def _holds_tiles(folder: Path) -> bool:
    names = (path.relative_to(folder).as_posix() for path in folder.glob("[0-9]*/[0-9]*/[0-9]*"))
    return any(re.fullmatch(r"\d\d?/\d+/\d+\.(png|jpe?g|webp)", name) for name in names)


@dataclass(frozen=True)
class _Adjusted:
    """What holds for every kind: the offset, the user's own credit, and the size limit."""

    source: ImagerySource
    settings: ImagerySettings = field(repr=False)

    @property
    def credit(self) -> str:
        return self.settings.credit or self.source.credit

    def read(self, frame: LocalFrame, grid: Grid) -> Patch:
        if max(grid.width, grid.height) > MAX_READ_PX:
            raise CrossviewError(
                f"{grid.width}×{grid.height} px of imagery is over the limit of {MAX_READ_PX} a side: ask for less."
            )
        east_m, north_m = self.settings.offset_east_m, self.settings.offset_north_m
        return self.source.read(frame, replace(grid, left_m=grid.left_m - east_m, top_m=grid.top_m - north_m))

    def close(self) -> None:
        self.source.close()
