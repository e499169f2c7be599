"""The report's charts: errors, bounds, matches and states on one time axis."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from crossview_ros.drawing.charts import WIDTH, Axis, dots, outline
from crossview_ros.drawing.pictures import state_name
from crossview_ros.estimate import State
from crossview_ros.geometry.confidence import CHI2_95
from crossview_ros.replay.metrics import errors
from crossview_ros.replay.report_map import TrackMap
from crossview_ros.replay.result import ReplayResult

_STATES = list(State)
_MAX_MOMENTS = 600


@dataclass(frozen=True)
class Chart:
    title: str
    axis: Axis
    series: list[tuple[str, str, str]]  # the label, the CSS class and the SVG path of each


class Timeline:
    """Time runs in seconds from the first estimate."""

    def __init__(self, result: ReplayResult) -> None:
        self._result, self.track = result, result.track
        self._start_ns = int(self.track.stamps_ns.min())
        self.times_s = self.seconds(self.track.stamps_ns)
        self.time = Axis(0.0, max(float(self.times_s.max()), 1.0))
        covariances = np.array([each.covariance for each in result.estimates])
        variances, self._axes = np.linalg.eigh(covariances[:, :2, :2])
        self._half_axes_m = np.sqrt(CHI2_95[2] * np.maximum(variances, 0))
        self.bound_m = self._half_axes_m[:, 1]
        self._bound_deg = np.minimum(np.degrees(np.sqrt(CHI2_95[1] * covariances[:, 2, 2])), 180)
        self._states = np.array([_STATES.index(each.health.state) for each in result.estimates])
        self._error_m = self._error_deg = np.full(len(self.times_s), np.nan)
        self._gnss_error_m = np.full(len(result.gnss.xy), np.nan)
        if result.truth is not None:
            error = errors(result, self.track)
            self._error_m, self._error_deg = np.hypot(*error.xy.T), np.degrees(np.abs(error.yaw_rad))
            self._gnss_error_m = np.hypot(*errors(result, result.gnss).xy.T)

    def seconds(self, stamps_ns: np.ndarray) -> np.ndarray:
        return (stamps_ns - self._start_ns) / 1e9

    def charts(self) -> list[Chart]:
        gnss = "GNSS error", "gnss", self.seconds(self._result.gnss.stamps_ns), self._gnss_error_m
        position = ("Error", "ours", self.times_s, self._error_m), ("95% bound", "bound", self.times_s, self.bound_m)
        yaw = ("Error", "ours", self.times_s, self._error_deg), ("95% bound", "bound", self.times_s, self._bound_deg)
        charts = [self._lines("Position (m)", *position, gnss), self._lines("Heading (°)", *yaw), self._matches()]
        return [chart for chart in charts if chart.series]

    def state_shares(self) -> dict[State, float]:
        shares = np.bincount(self._states, minlength=len(State)) / len(self._states)
        return {state: float(share) for state, share in zip(State, shares, strict=True) if share}

    def state_bars(self) -> list[tuple[str, float, float]]:
        """The class, left edge and width of each spell, to one unit of the chart."""
        columns = np.minimum((WIDTH * self.time.share(self.times_s)).astype(int), WIDTH - 1)
        # A spell too short for a column of its own is still shown, if it is one of trouble.
        trouble = np.where(self._states == _STATES.index(State.TRACKING), 0, self._states + 1)
        order = np.lexsort((trouble, columns))
        last = order[np.append(np.diff(columns[order]) > 0, True)]
        first = last[np.diff(self._states[last], prepend=-1) != 0]
        widths = np.diff(columns[first], append=WIDTH)
        return [(_STATES[self._states[i]].value, int(columns[i]), int(w)) for i, w in zip(first, widths, strict=True)]

    def changes(self) -> list[tuple[float, State, str]]:
        """Each change of state or of its reason."""
        healths = [each.health for each in self._result.estimates]
        changed = [i for i, health in enumerate(healths) if i == 0 or health != healths[i - 1]]
        return [(float(self.times_s[i]), healths[i].state, healths[i].reason) for i in changed]

    def moments(self, track_map: TrackMap) -> list[dict[str, float | str]]:
        """What the page shows for the time under the pointer. The page's y runs south, so its angles run clockwise."""
        moments: list[dict[str, float | str]] = []
        for i in range(0, len(self.times_s), math.ceil(len(self.times_s) / _MAX_MOMENTS)):
            x, y = track_map.place(self.track.xy[i])
            shape = {"x": x, "y": y, "rx": self._half_axes_m[i, 1], "ry": self._half_axes_m[i, 0]}
            shape["turn"] = -math.degrees(math.atan2(self._axes[i, 1, 1], self._axes[i, 0, 1]))
            error = "" if np.isnan(self._error_m[i]) else f"error {self._error_m[i]:.2f} m, "
            state = state_name(self._result.estimates[i].health.state)
            text = f"{self.times_s[i]:.1f} s: {state}, {error}bound {self.bound_m[i]:.2f} m"
            share = round(float(self.times_s[i]) / self.time.high, 4)
            moments.append({"share": share, "text": text, **{key: round(float(v), 2) for key, v in shape.items()}})
        return moments

    def _lines(self, title: str, *series: tuple[str, str, np.ndarray, np.ndarray]) -> Chart:
        axis = Axis.decades(*(values for *_, values in series))
        drawn = [(label, kind, outline(self.time, times_s, axis, values)) for label, kind, times_s, values in series]
        return Chart(title, axis, [each for each in drawn if each[2]])

    def _matches(self) -> Chart:
        axis, series = Axis(0.0, 1.0), []
        for label, accepted in (("Accepted", True), ("Rejected", False)):
            if matches := [each for each in self._result.matches if each.accepted == accepted]:
                times_s = self.seconds(np.array([each.stamp_ns for each in matches]))
                path = dots(self.time, times_s, axis, np.array([each.probability for each in matches]))
                series.append((label, label.lower(), path))
        return Chart("Match probability", axis, series)
