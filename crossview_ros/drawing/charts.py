"""Series over time, laid out for SVG. However long a series, its outline has a bounded size and keeps every peak."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from crossview_ros.drawing.canvas import round_step

WIDTH = 1000  # of every chart, in its own units
HEIGHT = 100
COLUMNS = 500


def path_data(xy: np.ndarray, starts: np.ndarray | None = None, digits: int = 1) -> str:
    """An SVG path through points (n, 2), lifted before each of `starts`. A lone point shows as a dot."""
    lifted = np.arange(len(xy)) == 0 if starts is None else starts
    points = np.round(xy, digits).tolist()
    return "".join(f"M{x} {y}h0" if new else f"L{x} {y}" for (x, y), new in zip(points, lifted, strict=True))


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    logarithmic: bool = False

    @staticmethod
    def decades(*series: np.ndarray) -> Axis:
        """Errors run from centimetres while tracking to tens of metres before it, so only a log axis shows both."""
        known = [values[np.isfinite(values) & (values > 0)] for values in series]
        high = max((values.max() for values in known if len(values)), default=1.0)
        low = min((np.median(values) / 2 for values in known if len(values)), default=0.1)
        low = 10.0 ** math.floor(math.log10(max(low, 1e-3)))
        return Axis(low, max(1.3 * float(high), 10 * low), logarithmic=True)

    def share(self, values: np.ndarray) -> np.ndarray:
        """From 0 at the low end to 1 at the high end."""
        values = np.clip(values, self.low, self.high)
        if self.logarithmic:
            return np.asarray(np.log(values / self.low) / math.log(self.high / self.low))
        return (values - self.low) / (self.high - self.low)

    def ticks(self, most: int) -> list[tuple[float, float]]:
        """Round values, each with its share."""
        if self.logarithmic:
            powers = np.arange(round(math.log10(self.low)), math.floor(math.log10(self.high) + 1e-9) + 1)
            values = 10.0 ** powers[:: math.ceil(len(powers) / (most + 2))]
        else:
            step = round_step(2.5 * (self.high - self.low) / most)
            values = step * np.arange(math.ceil(self.low / step), math.floor(self.high / step + 1e-9) + 1)
        return list(zip(values.tolist(), self.share(values).tolist(), strict=True))


def outline(time: Axis, times: np.ndarray, axis: Axis, values: np.ndarray) -> str:
    """The path of a series in order of time, broken where it is unknown or pauses."""
    known = np.isfinite(values) & (times >= time.low) & (times <= time.high)
    if not known.any():
        return ""
    x, y = WIDTH * time.share(times[known]), HEIGHT * (1 - axis.share(values[known]))
    steps = np.diff(x, prepend=x[0])
    starts = steps > max(5 * np.median(steps), 2 * WIDTH / COLUMNS)
    starts[0] = True
    column = (x * COLUMNS / WIDTH).astype(int)
    order = np.lexsort((y, column))
    edges = np.flatnonzero(np.diff(column[order]))
    kept = np.unique(np.concatenate([order[edges], order[edges + 1], order[[0, -1]], np.flatnonzero(starts)]))
    return path_data(np.column_stack([x, y])[kept], starts[kept])


def dots(time: Axis, times: np.ndarray, axis: Axis, values: np.ndarray) -> str:
    """A path of dots, without those that would hide each other."""
    xy = np.column_stack([WIDTH * time.share(times), HEIGHT * (1 - axis.share(values))])
    xy = np.unique(np.round(xy[np.isfinite(values)] / 2), axis=0) * 2
    return path_data(xy, np.ones(len(xy), bool), digits=0)
