"""A replay as one web page that opens offline."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from crossview_ros.drawing.match import describe, draw_match, match_grid
from crossview_ros.drawing.pictures import state_name
from crossview_ros.estimate import State
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.matching.interface import Match
from crossview_ros.replay.metrics import metrics
from crossview_ros.replay.report_map import TrackMap, data_url
from crossview_ros.replay.report_timeline import Timeline
from crossview_ros.replay.result import ReplayResult
from crossview_ros.saving import save_text
from crossview_ros.settings.redaction import redact

_MAX_WARNINGS = 20
_MAX_CHANGES = 200
_SAME_VIEW_NS = 2 * 10**9  # matches this close together make the same picture


def write_report(result: ReplayResult, imagery: ImagerySource, path: Path) -> None:
    timeline, figures = Timeline(result), metrics(result)
    track_map = TrackMap.around(timeline.track.xy, result.local_frame, imagery)
    changes = timeline.changes()
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("crossview_ros.replay", "."),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    page = pages.get_template("report.html").render(
        name=redact(result.name),
        summary=_summary(result, figures),
        warnings=_warnings(result, track_map),
        figures=_headline(figures, timeline, track_map),
        has_truth=result.truth is not None,
        credit=redact(result.credit),
        picture=track_map.picture,
        width_m=round(track_map.grid.width * track_map.grid.m_per_px, 2),
        height_m=round(track_map.grid.height * track_map.grid.m_per_px, 2),
        tracks=_tracks(result, timeline, track_map),
        start=track_map.dot(timeline.track.xy[0]),
        charts=timeline.charts(),
        time_ticks=timeline.time.ticks(10),
        state_shares=[(f"{state_name(s)} {share:.0%}", s.value) for s, share in timeline.state_shares().items()],
        state_bars=timeline.state_bars(),
        changes=[(time_s, s.value, state_name(s), redact(reason)) for time_s, s, reason in changes[:_MAX_CHANGES]],
        change_count=len(changes),
        moments=timeline.moments(track_map),
        best=_cards(result.best_matches, result, timeline, imagery),
        worst=_cards([m for m in result.worst_matches if m not in result.best_matches], result, timeline, imagery),
        timings=_timings(result),
    )
    save_text(path, page)


def _summary(result: ReplayResult, figures: dict[str, Any]) -> str:
    latitude, longitude = result.local_frame.to_lat_lon(result.estimates[0].map_T_base.xy)
    return (
        f"{figures['poses']:,} poses over {figures['duration_s']:,.1f} s from {latitude:.5f}, {longitude:.5f}, "
        f"replayed in {result.wall_s:,.1f} s"
    )


def _warnings(result: ReplayResult, track_map: TrackMap) -> list[str]:
    early = "" if result.complete else "The replay ended early, so this is only the first part of the drive."
    texts = list(dict.fromkeys(redact(text) for text in (early, *result.warnings, track_map.problem) if text))
    more = len(texts) - _MAX_WARNINGS
    return texts[:_MAX_WARNINGS] + ([f"{more} more are in metrics.json."] if more > 0 else [])


def _headline(figures: dict[str, Any], timeline: Timeline, track_map: TrackMap) -> list[tuple[str, str, str]]:
    """The label, the value and a detail of each figure at the top. They are those of metrics.json."""
    tiles = []
    if ours := figures.get("errors"):
        locked, worst = figures["errors_while_tracking"], "at worst {max_m:.2f} m"
        detail = f"{locked['rmse_m']:.2f} m tracking" if locked else worst.format(**ours)
        tiles.append(("Corrected RMSE", f"{ours['rmse_m']:.2f} m", detail))
        if gnss := figures["gnss_errors"]:
            tiles.append(("GNSS RMSE", f"{gnss['rmse_m']:.2f} m", worst.format(**gnss)))
        if ours["yaw_median_deg"] is not None:
            tiles.append(("Heading error", f"{ours['yaw_median_deg']:.2f}°", "median"))
        tiles.append(
            ("Inside its 95% bound", f"{ours['inside_95']:.0%}", f"typically {np.median(timeline.bound_m):.2f} m")
        )
    else:
        tiles.append(("95% bound", f"{np.median(timeline.bound_m):.2f} m", "median, by its own estimate"))
    tracking = figures["states"].get(State.TRACKING.value, 0.0)
    tiles.append(("Tracking", f"{tracking:.0%}", f"imagery under {track_map.covered:.0%}"))
    tiles.append(("Matches accepted", f"{figures['matches_accepted']:,}", f"of {figures['matches']:,}"))
    return tiles


def _tracks(result: ReplayResult, timeline: Timeline, track_map: TrackMap) -> list[tuple[str, str, str]]:
    """The label, the CSS class and the SVG path of each, from the bottom up."""
    tracks = [
        ("GNSS", "gnss", track_map.line(result.gnss)),
        ("Truth", "truth", track_map.line(result.truth) if result.truth else ""),
        ("Corrected", "ours", track_map.line(timeline.track)),
    ]
    return [track for track in tracks if track[2]]


def _cards(
    matches: Sequence[Match], result: ReplayResult, timeline: Timeline, imagery: ImagerySource
) -> list[tuple[str, str]]:
    cards = []
    for rank, match in enumerate(matches):
        if any(abs(match.query.stamp_ns - other.query.stamp_ns) < _SAME_VIEW_NS for other in matches[:rank]):
            continue
        stamps_ns, grid = np.array([match.query.stamp_ns]), match_grid(match.query.window)
        caption = f"At {timeline.seconds(stamps_ns)[0]:.1f} s"
        if result.truth and np.isfinite(truth_xy := result.truth.at(stamps_ns).xy[0]).all():
            caption += f", {np.linalg.norm(match.map_T_base.xy - truth_xy):.2f} m from the truth"
        rgb = draw_match(match.query, match, imagery.read(result.local_frame, grid), grid, caption)
        cards.append((f"{describe(match)}. {caption}.", data_url(rgb)))
    return cards


def _timings(result: ReplayResult) -> list[tuple[str, int, float, float, float, float]]:
    """Each stage's calls, median and p99 in ms, total in s, and that total as a share of the longest."""
    stages = {stage: np.array(times_s) for stage, times_s in result.timings_s.items() if len(times_s)}
    longest_s = max([1e-9, *(times_s.sum() for times_s in stages.values())])
    return [
        (stage, len(s), 1e3 * np.median(s), 1e3 * np.percentile(s, 99), s.sum(), s.sum() / longest_s)
        for stage, s in stages.items()
    ]
