"""A tile service behind its disk cache."""

from __future__ import annotations

import math
import queue
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING

import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.imagery.addresses import Address
from crossview_ros.imagery.cache import TileCache
from crossview_ros.imagery.tile_pictures import BadTile, decode_tile
from crossview_ros.imagery.tiles import Tile, TileId

if TYPE_CHECKING:
    from crossview_ros.imagery.fetching import Fetcher

CONNECTIONS = 4
PATIENCE_S = 0.25  # all that a read waits for a provider that is down; the attempt goes on behind it
REMEMBERED_TILES = 64
MISSING_FOR_S = 60.0  # A tile that is not there is remembered this long, and never on disk.
BAD_FOR_S = 5.0
HOURLY_TILES = 20_000  # of 256 px: twice what a car needs at 110 km/h. Wild fixes would take any number.
TYPICAL_BYTES_PER_PX = 0.35


def megabytes(tiles: float, tile_px: int) -> float:
    """About what so many JPEG tiles weigh."""
    return tiles * tile_px**2 * TYPICAL_BYTES_PER_PX / 10**6


class TileService:
    def __init__(self, address: Address, cache: TileCache, *, max_zoom: int, timeout_s: float, credit: str = ""):
        self.address, self.cache, self.credit = address, cache, credit
        self.tile_px, self.zooms = address.tile_px, range(max_zoom + 1)
        self.hourly_tiles: float = HOURLY_TILES * 256**2 // self.tile_px**2
        self._timeout_s = timeout_s
        self._lock = threading.Lock()
        self._recent: dict[TileId, tuple[float, Tile]] = {}  # with when it expires; the least recently used first
        self._pending: dict[TileId, Future[Tile]] = {}
        self._queue: queue.SimpleQueue[TileId | None] = queue.SimpleQueue()
        self._closed = False
        self._fetcher: Fetcher | None = None
        self._has_imagery = False
        self._hour_ends_s, self._asked_this_hour = -math.inf, 0
        if not cache.holds(address.identity):  # A robot that runs from its cache needs no key.
            address.url(TileId(0, 0, 0))

    @property
    def pause_s(self) -> float:
        return self._fetcher.pause_s if self._fetcher else 0.0

    def get(self, ids: Sequence[TileId]) -> list[Tile]:
        futures, late = [self.request(tile) for tile in ids], Tile()
        while wait(futures, PATIENCE_S).not_done and not self._closed and not late.problem:
            if self._fetcher and (outage := self._fetcher.outage):
                late = Tile(problem=f"{self.address.name} {outage}.")
        tiles = [future.result() if future.done() else late for future in futures]
        if self._has_imagery:
            return tiles
        nothing = Tile(problem=f"{self.address.name} has no imagery here: check the URL, or name another source.")
        return [tile if tile.problem else nothing for tile in tiles]

    def request(self, tile: TileId) -> Future[Tile]:
        """What is at hand comes at once, and never queues behind a download."""
        if (known := self._recall(tile)) or self._closed:
            return _done(known or Tile())
        with self._lock:
            if self._fetcher is None:
                try:
                    self._start()
                except CrossviewError as error:
                    return _done(Tile(problem=str(error)))
            if tile not in self._pending:
                self._pending[tile] = Future()
                self._queue.put(tile)
            return self._pending[tile]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._fetcher:
                self._fetcher.close()
                for _ in range(CONNECTIONS):
                    self._queue.put(None)

    def _recall(self, tile: TileId) -> Tile | None:
        expires_s, known = self._recent.get(tile, (0.0, None))
        if known and time.monotonic() < expires_s:
            return self._remember(tile, known, expires_s - time.monotonic())
        content = self.cache.get(self.cache.path(self.address.identity, tile))
        try:
            rgba = decode_tile(content) if content else None
        except BadTile:
            return None  # The download will replace it.
        return None if rgba is None else self._keep(tile, rgba)

    def _keep(self, tile: TileId, rgba: np.ndarray) -> Tile:
        self._has_imagery = True
        return self._remember(tile, Tile(rgba), math.inf)

    def _remember(self, tile: TileId, answer: Tile, for_s: float) -> Tile:
        with self._lock:
            self._recent.pop(tile, None)
            self._recent[tile] = time.monotonic() + for_s, answer
            if len(self._recent) > REMEMBERED_TILES:
                del self._recent[next(iter(self._recent))]
        return answer

    def _start(self) -> None:
        from crossview_ros.imagery.fetching import Fetcher  # A prefetched drive never loads the HTTP library.

        self._fetcher = Fetcher(self._timeout_s)
        for _ in range(CONNECTIONS):  # Daemons, unlike an executor's threads, let Ctrl-C past a hanging server.
            threading.Thread(target=self._work, args=(self._fetcher,), name="tiles", daemon=True).start()

    def _work(self, fetcher: Fetcher) -> None:
        while tile := self._queue.get():
            try:
                answer = self._download(fetcher, tile)
            except CrossviewError as error:
                answer = Tile(problem=str(error))
            except Exception as error:  # Its text may hold the URL, and a reader is waiting.
                answer = Tile(problem=f"{self.address.name} gave no tile ({type(error).__name__}): check the URL.")
            with self._lock:
                future = self._pending.pop(tile)
            future.set_result(answer)

    def _download(self, fetcher: Fetcher, tile: TileId) -> Tile:
        from crossview_ros.imagery.fetching import Unavailable

        url = self.address.url(tile)
        self._check_allowance()
        try:
            content = fetcher.get(url)
            self._asked_this_hour += 1
            rgba = None if content is None else decode_tile(content)
        except Unavailable as fault:
            return Tile(problem=f"{self.address.name} {fault}.")
        except BadTile as fault:
            problem = f"{self.address.name} sent a tile that is {fault}: check the URL and the network."
            return self._remember(tile, Tile(problem=problem), BAD_FOR_S)
        if content is None or rgba is None:
            return self._remember(tile, Tile(), MISSING_FOR_S)
        self.cache.put(self.cache.path(self.address.identity, tile), content)
        return self._keep(tile, rgba)

    def _check_allowance(self) -> None:
        if time.monotonic() > self._hour_ends_s:
            self._hour_ends_s, self._asked_this_hour = time.monotonic() + 3600, 0
        if self._asked_this_hour >= self.hourly_tiles:
            raise CrossviewError(
                f"Downloads from {self.address.name} stopped at {self.hourly_tiles} tiles in an hour (about "
                f"{megabytes(self.hourly_tiles, self.tile_px):.0f} MB): look for wild fixes, or prefetch the area."
            )


def _done(tile: Tile) -> Future[Tile]:
    future: Future[Tile] = Future()
    future.set_result(tile)
    return future
