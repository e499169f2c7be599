"""A replay in figures. Errors are plain differences on the ground: nothing is aligned first."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from crossview_ros.estimate import State
from crossview_ros.geometry.confidence import CHI2_95
from crossview_ros.geometry.poses import wrap_rad
from crossview_ros.replay.result import ReplayResult, Track

VERSION = 1


def errors(result: ReplayResult, track: Track) -> Track:
    """The track less the truth; NaN where there is none."""
    assert result.truth
    truth = result.truth.at(track.stamps_ns)
    return Track(track.stamps_ns, track.xy - truth.xy, wrap_rad(track.yaw_rad - truth.yaw_rad))


def metrics(result: ReplayResult) -> dict[str, Any]:
    """`errors` is over every pose that has a truth, the search at the start included."""
    track = result.track
    states = np.array([estimate.health.state.value for estimate in result.estimates])
    covariances = np.array([estimate.covariance[:2, :2] for estimate in result.estimates])
    figures: dict[str, Any] = {
        "version": VERSION,
        "complete": result.complete,
        "poses": len(result.estimates),
        "duration_s": _rounded((track.stamps_ns.max() - track.stamps_ns.min()) / 1e9),
        "wall_s": _rounded(result.wall_s),
        "datum": [result.local_frame.latitude, result.local_frame.longitude],
        "states": {state: _rounded(count / len(states)) for state, count in Counter(states.tolist()).items()},
        "matches": len(result.matches),
        "matches_accepted": sum(bool(match.accepted) for match in result.matches),
        "sigma_median_m": _rounded(np.median(np.sqrt(np.linalg.eigvalsh(covariances)[:, 1]))),
        "median_ms": {stage: _rounded(1e3 * np.median(times_s)) for stage, times_s in result.timings_s.items()},
        "warnings": result.warnings,
        "imagery_credit": result.credit,
    }
    if offsets_m := [each.health.rtk_offset_m for each in result.estimates if each.health.rtk_offset_m]:
        figures["rtk_offset_m"] = dict(zip(("east", "north"), map(_rounded, np.median(offsets_m, axis=0)), strict=True))
    if result.truth:
        error, tracking = errors(result, track), states == State.TRACKING.value
        for name, rows in (("errors", np.ones(len(states), bool)), ("errors_while_tracking", tracking)):
            rows = rows & np.isfinite(error.xy[:, 0])
            figures[name] = _pose_errors(error.xy[rows], error.yaw_rad[rows], track.yaw_rad[rows], covariances[rows])
        gnss_xy = errors(result, result.gnss).xy
        figures["gnss_errors"] = _distances(gnss_xy[np.isfinite(gnss_xy[:, 0])])
    return figures


def summary(figures: dict[str, Any]) -> str:
    """For the terminal."""
    shares = ", ".join(f"{state.replace('_', ' ')} {share:.0%}" for state, share in figures["states"].items())
    lines = [
        f"{figures['poses']} poses over {figures['duration_s']:.1f} s: {shares.replace('gnss', 'GNSS')}.",
        f"{figures['matches_accepted']} of {figures['matches']} matches accepted; "
        f"median sigma {figures['sigma_median_m']:.2f} m.",
    ]
    if offset_m := figures.get("rtk_offset_m"):
        lines.append(f"RTK lies {offset_m['east']:.2f} m east and {offset_m['north']:.2f} m north of the imagery.")
    rows = {"GNSS alone": "gnss_errors", "Corrected": "errors", "  while tracking": "errors_while_tracking"}
    if figures.get("errors"):
        lines.append(f"{'Error (m)':<17}{'RMSE':>7}{'median':>8}{'max':>7}")
        for label, row in ((label, figures[name]) for label, name in rows.items() if figures[name]):
            lines.append(f"{label:<17}{row['rmse_m']:7.2f}{row['median_m']:8.2f}{row['max_m']:7.2f}")
    return "\n".join(lines)


def _distances(xy: np.ndarray) -> dict[str, Any] | None:
    if not len(xy):
        return None
    metres = np.hypot(*xy.T)
    return {
        "count": len(metres),
        "rmse_m": _rms(metres),
        "median_m": _rounded(np.median(metres)),
        "p95_m": _rounded(np.percentile(metres, 95)),
        "max_m": _rounded(metres.max()),
        "last_m": _rounded(metres[-1]),
    }


def _pose_errors(
    xy: np.ndarray, yaw_rad: np.ndarray, heading_rad: np.ndarray, covariances: np.ndarray
) -> dict[str, Any] | None:
    if (figures := _distances(xy)) is None:
        return None
    along = (xy[:, 0] + 1j * xy[:, 1]) * np.exp(-1j * (heading_rad - np.nan_to_num(yaw_rad)))
    chi2 = np.einsum("ni,nij,nj->n", xy, np.linalg.inv(covariances), xy)
    known = np.abs(yaw_rad[np.isfinite(yaw_rad)])
    return figures | {
        "longitudinal_rmse_m": _rms(along.real),
        "lateral_rmse_m": _rms(along.imag),
        "yaw_median_deg": _rounded(np.degrees(np.median(known))) if len(known) else None,
        "inside_95": _rounded(np.mean(chi2 <= CHI2_95[2])),
    }


def _rms(values: np.ndarray) -> float:
    return _rounded(np.sqrt(np.mean(values**2)))


def _rounded(value: Any) -> float:
    return round(float(value), 4)
