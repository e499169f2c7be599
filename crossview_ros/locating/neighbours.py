"""Which queries are near enough to share encoded imagery."""

from __future__ import annotations

import math
from collections.abc import Sequence

from crossview_ros.geometry.local_frame import M_PER_DEG
from crossview_ros.locating.queries import PhotoQuery

_CELL_M = 50.0
_GAP_M = 150.0  # searches further apart have no imagery in common
_SPAN_M = 2000.0  # within this of its datum, the map's north is true to a few hundredths of a degree


def neighbourhoods(queries: Sequence[PhotoQuery]) -> list[list[int]]:
    """Runs of indices with one imagery source, each close to the one before. The rows' own order plays no part."""
    runs: list[list[int]] = []
    for index in sorted(range(len(queries)), key=lambda index: _order(queries[index])):
        if runs and _joins(queries[index], queries[runs[-1][0]], queries[runs[-1][-1]]):
            runs[-1].append(index)
        else:
            runs.append([index])
    return runs


def _order(query: PhotoQuery) -> tuple[str, int, float, float]:
    """Along a Z-order curve, on which what is near in the list is near on the ground."""
    east_deg = (query.longitude + 180) * math.cos(math.radians(round(query.latitude)))
    row, column = (int(degrees * M_PER_DEG / _CELL_M) for degrees in (query.latitude + 90, east_deg))
    return query.imagery.source, 2 * int(f"{row:b}", 4) + int(f"{column:b}", 4), query.latitude, query.longitude


def _joins(query: PhotoQuery, first: PhotoQuery, last: PhotoQuery) -> bool:
    return query.imagery == last.imagery and _apart_m(query, last) < _GAP_M and _apart_m(query, first) < _SPAN_M


def _apart_m(a: PhotoQuery, b: PhotoQuery) -> float:
    east_deg = (a.longitude - b.longitude) * math.cos(math.radians(a.latitude))
    return M_PER_DEG * math.hypot(east_deg, a.latitude - b.latitude)
