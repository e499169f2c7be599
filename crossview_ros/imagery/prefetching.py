"""Fills the cache with a plan's tiles, waiting where a provider asks for it."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass

from crossview_ros.errors import CrossviewError
from crossview_ros.imagery.cache import KEPT_SHARE
from crossview_ros.imagery.planning import Plan
from crossview_ros.imagery.service import CONNECTIONS, TileService
from crossview_ros.imagery.tiles import Tile, TileId

FRUITLESS_ROUNDS = 3
LONGEST_WAIT_S = 120.0


@dataclass
class Tally:
    kept: int = 0
    kept_bytes: int = 0
    missing: int = 0  # tiles for which the provider has no imagery
    problem: str = ""  # why others could not be had


def prefetch_tiles(plan: Plan, tally: Tally, advance: Callable[[], object]) -> None:
    """`tally` is current at all times, so that an interrupted run can say how far it came."""
    for service, tiles in plan.items():
        service.hourly_tiles = math.inf  # The plan has been counted and capped.
        wanted, fruitless, problem = dict.fromkeys(tiles), 0, ""
        while wanted and fruitless < FRUITLESS_ROUNDS and service.pause_s <= LONGEST_WAIT_S:
            time.sleep(service.pause_s)
            fruitless += 1
            for tile, answer in _answers(service, list(wanted)):
                if answer.problem:
                    problem = answer.problem
                    continue
                _count(service, tile, answer, tally)
                del wanted[tile]
                fruitless = 0
                advance()
        if wanted:
            tally.problem = problem


def _answers(service: TileService, tiles: list[TileId]) -> Iterator[tuple[TileId, Tile]]:
    """Keeps every connection busy, until the tiles run out or the provider is paused."""
    asked: deque[tuple[TileId, Future[Tile]]] = deque()
    for tile in tiles:
        asked.append((tile, service.request(tile)))
        if len(asked) >= 4 * CONNECTIONS:
            tile, future = asked.popleft()
            yield tile, future.result()
            if future.result().problem and service.pause_s:
                break
    yield from ((tile, future.result()) for tile, future in asked)


def _count(service: TileService, tile: TileId, answer: Tile, tally: Tally) -> None:
    cache = service.cache
    if cache.problem:
        raise CrossviewError(cache.problem)
    if answer.rgba is None:
        tally.missing += 1
        return
    tally.kept += 1
    tally.kept_bytes += cache.path(service.address.identity, tile).stat().st_size
    if tally.kept_bytes > KEPT_SHARE * cache.limit_bytes:  # From here on each tile would push out an earlier one.
        raise CrossviewError(
            f"The cache is full after {tally.kept:,} tiles, as they are larger than usual: "
            "raise imagery.cache_size_mb, here and on the robot, and run this again."
        )
