"""Tiles on disk: an MBTiles file, or a z/x/y folder."""

from __future__ import annotations

import functools
import html
import re
import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

from crossview_ros.errors import CrossviewError
from crossview_ros.imagery.tile_pictures import BadTile, decode_tile
from crossview_ros.imagery.tiles import Tile, TileId

ZOOMS = range(25)
DECODED_TILES = 64
SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


class _StoredTiles(ABC):
    credit = ""

    def __init__(self, path: Path, zooms: Sequence[int]) -> None:
        self._path, self.zooms = path, zooms
        self._decoded = functools.lru_cache(DECODED_TILES)(lambda tile: decode_tile(self._content(tile)))
        self.tile_px = self._measure_tiles()

    @abstractmethod
    def _content(self, tile: TileId) -> bytes:
        """Raises KeyError for a tile that is not there."""

    @abstractmethod
    def _samples(self) -> Iterator[bytes]: ...

    def get(self, ids: Sequence[TileId]) -> list[Tile]:
        return [self._tile(tile) for tile in ids]

    def _tile(self, tile: TileId) -> Tile:
        try:
            return Tile(self._decoded(tile))
        except KeyError:
            return Tile()
        except (BadTile, OSError, sqlite3.Error):
            return Tile(problem=f"{self._path} has damaged tiles: copy or make it again.")

    def _measure_tiles(self) -> int:
        for content in self._samples():
            try:
                if (rgba := decode_tile(content)) is not None:
                    return len(rgba)
            except BadTile:
                continue
        raise CrossviewError(f"{self._path} holds no imagery: its tiles must be JPEG, PNG or WebP photographs.")


class MBTiles(_StoredTiles):
    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        try:
            self._database = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, check_same_thread=False)
            metadata = dict(self._database.execute("SELECT name, value FROM metadata"))
            if metadata.get("format") == "pbf":
                raise CrossviewError(f"{path} holds vector tiles, not photographs: export aerial imagery instead.")
            query = "SELECT 1 FROM tiles WHERE zoom_level = ? LIMIT 1"
            super().__init__(path, [zoom for zoom in ZOOMS if self._database.execute(query, (zoom,)).fetchone()])
        except sqlite3.Error as error:
            raise CrossviewError(f"{path} is no whole MBTiles file ({error}): copy or make it again.") from None
        self._from_north = metadata.get("scheme") == "xyz"
        self.credit = html.unescape(re.sub(r"<[^>]*>", "", str(metadata.get("attribution") or "")))

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _content(self, tile: TileId) -> bytes:
        query = "SELECT tile_data FROM tiles WHERE zoom_level = ? AND tile_column = ? AND tile_row = ?"
        with self._lock:
            row = tile.y if self._from_north else tile.y_from_south
            found = self._database.execute(query, (tile.zoom, tile.x, row)).fetchone()
        if found is None:
            raise KeyError(tile)
        return found[0]

    def _samples(self) -> Iterator[bytes]:
        return (content for (content,) in self._database.execute("SELECT tile_data FROM tiles"))


class TileFolder(_StoredTiles):
    """Rows may count from the north, or from the south as gdal2tiles writes them."""

    def __init__(self, path: Path) -> None:
        self._from_south = (path / "tilemapresource.xml").exists()
        super().__init__(path, [zoom for zoom in ZOOMS if (path / str(zoom)).is_dir()])

    def close(self) -> None:
        self._decoded.cache_clear()

    def _content(self, tile: TileId) -> bytes:
        # The two countings mirror each other about the equator, and no site is on both sides of it by over a degree.
        far_from_equator = abs(tile.y - tile.y_from_south) > 2**tile.zoom / 180
        rows = [tile.y_from_south] if self._from_south else [tile.y] + [tile.y_from_south] * far_from_equator
        for path in (self._path / f"{tile.zoom}/{tile.x}/{row}{suffix}" for row in rows for suffix in SUFFIXES):
            if path.exists():
                return path.read_bytes()
        raise KeyError(tile)

    def _samples(self) -> Iterator[bytes]:
        paths = (path for zoom in reversed(self.zooms) for path in self._path.glob(f"{zoom}/*/*"))
        return (path.read_bytes() for path in paths if path.suffix in SUFFIXES)
