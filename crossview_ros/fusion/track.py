"""One account of the drive: a pose graph, and the judgement of which fixes to believe."""

from __future__ import annotations

import copy
import math
from dataclasses import replace

import numpy as np

from crossview_ros.fusion import state
from crossview_ros.fusion.gaussian import Gaussian, spread
from crossview_ros.fusion.gnss import LocalFix
from crossview_ros.fusion.graph import PoseGraph, Reading
from crossview_ros.fusion.motion import Waypoint
from crossview_ros.fusion.state import BIAS, HEADING, JUMP, POSITION, SHIFT, SIZE
from crossview_ros.geometry.poses import wrap_rad

GATE = 20.0  # χ² past which a measurement is an outlier
ORDINARY = 6.0  # χ² past which it counts for less
OUTLIERS_FOR_A_JUMP = 3
LONGEST_JUMP_S = 30.0
OUTAGE_S = 3.0
TAIL_SHARE = 0.7  # widens the sigma by a fifth
CONTRARY_RAD = math.radians(45)


class Track:
    def __init__(self, waypoint: Waypoint, pose: Gaussian) -> None:
        self.graph = PoseGraph(waypoint, state.initial(pose))
        self.fixed_s = -math.inf  # when the last fix came
        self._bias_m = 0.0
        self._agreed_s = waypoint.time_s  # since when the fixes have had no jump
        self._jumped_s: float | None = None
        self._outliers = 0
        self._reported: tuple[Gaussian, Gaussian] | None = None

    @staticmethod
    def from_fix(fix: LocalFix) -> Track:
        track = Track(fix.waypoint, Gaussian(np.zeros(3), state.ANY_HEADING_RAD**2 * np.eye(3)))
        track.move_to(fix)
        return track

    @property
    def jumped(self) -> bool:
        return self._jumped_s is not None

    @property
    def bias_unknown(self) -> float:
        """From 0, when something but GNSS has fixed the position, to 1."""
        return float(np.interp(self.graph.belief.axes_m[0], (0.4 * self._bias_m, 0.6 * self._bias_m), (0, 1)))

    @property
    def tails(self) -> np.ndarray:
        """To add to a pose that rests on GNSS alone. A bias has one draw a drive, so a rare one is wrong throughout."""
        return spread(TAIL_SHARE * self.bias_unknown * self._bias_m, 0.0)

    def fork(self) -> Track:
        twin = copy.copy(self)
        twin.graph = PoseGraph(self.graph.waypoint, self.graph.belief)
        return twin

    def pose_at(self, waypoint: Waypoint) -> Gaussian:
        if self._reported is None or self._reported[0] is not self.graph.belief:
            self._reported = self.graph.belief, self._report()
        return self.graph.leg_to(waypoint).carry(self._reported[1])

    def _report(self) -> Gaussian:
        """Odometry tells so little of the bias that acting on it is often worse than the receiver: leave it in."""
        belief, left_in_m = self.graph.belief, self.bias_unknown * self._bias_m
        mean, covariance = belief.mean.copy(), belief.covariance.copy()
        mean[POSITION] += left_in_m * mean[BIAS]
        covariance[POSITION, POSITION] += left_in_m**2 * max(1 - covariance[BIAS, BIAS].trace() / 2, 0) * np.eye(2)
        # It may be the fixes before the jump that were wrong.
        covariance[POSITION, POSITION] += self.bias_unknown * np.outer(mean[JUMP], mean[JUMP]) / 5
        return Gaussian(mean, covariance)

    def contradicts(self, waypoint: Waypoint, yaw_rad: float, sigma_rad: float) -> bool:
        """Whether this heading is news: the track has none, or quite another."""
        if not self.graph.heading_known:
            return True
        return abs(wrap_rad(self.pose_at(waypoint).mean[2] - yaw_rad)) > max(CONTRARY_RAD, 4 * sigma_rad)

    def turn_to(self, waypoint: Waypoint, yaw_rad: float, sigma_rad: float) -> None:
        self.graph.add(waypoint)
        yaw_rad -= waypoint.yaw_rad - self.graph.waypoint.yaw_rad
        self.graph.restart(self.graph.belief.replacing(HEADING, yaw_rad, sigma_rad**2))

    def move_to(self, fix: LocalFix) -> None:
        """Forget the position, and take it from this fix."""
        self.graph.add(fix.waypoint)
        belief = self.graph.belief.replacing(POSITION, fix.xy, (100 * fix.bias_m + 10) ** 2 * np.eye(2))
        self.graph.restart(belief.replacing(BIAS, 0.0, np.eye(2)).replacing(JUMP, 0.0, state.NO_JUMP))
        self.graph.add(fix.waypoint, fix.reading(self.graph.heading_known))
        self._bias_m, self._jumped_s, self._outliers = fix.bias_m, None, 0
        self._agreed_s = self.fixed_s = fix.waypoint.time_s

    def add_fix(self, fix: LocalFix, anchored: bool = False) -> None:
        """`anchored` says that matches hold the position, so that a jump may last for ever."""
        time_s = fix.waypoint.time_s
        if time_s - self.fixed_s > OUTAGE_S:
            self._agreed_s = time_s
        self.fixed_s = max(self.fixed_s, time_s)
        fix = self._follow_quality(fix)
        reading = fix.reading(self.graph.heading_known)
        innovation, chi2 = self.graph.innovation(reading)
        self._outliers = 0 if self._add(reading, chi2) else self._outliers + 1
        if self._outliers >= OUTLIERS_FOR_A_JUMP - fix.trusted:
            self._outliers = 0
            if fix.trusted:
                self._slip(fix, innovation)
            else:
                self._jump(fix, innovation)
        if self._jumped_s is not None and not anchored:
            # Of two stories, believe the one that the receiver has told for longer.
            patience_s = min(self._jumped_s - self._agreed_s, LONGEST_JUMP_S)
            if time_s - self._jumped_s >= patience_s:
                self.move_to(fix)

    def add_match(self, waypoint: Waypoint, measured: Gaussian, weight: float, imagery_sigma_m: float) -> bool:
        """Whether it was believed. `weight` is the share of the view that earlier matches have not used."""
        by_state = np.zeros((3, SIZE))
        by_state[POSITION, SHIFT] = imagery_sigma_m * np.eye(2)

        def model(pose: np.ndarray, node: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            residual = pose + by_state @ node - measured.mean
            residual[2] = wrap_rad(residual[2])
            return residual, np.eye(3), by_state

        chi2 = self.graph.innovation(Reading(waypoint, measured.covariance, model))[1]
        return self._add(Reading(waypoint, measured.covariance / weight, model), chi2)

    def add_reading(self, reading: Reading) -> float:
        """Gives its χ²."""
        chi2 = self.graph.innovation(reading)[1]
        self._add(reading, chi2)
        return chi2

    def _add(self, reading: Reading, chi2: float) -> bool:
        """Robust weights come from the innovation: a kernel on the residual would shun the cure for a vague prior."""
        if not chi2 < GATE:
            return False
        self.graph.add(reading.waypoint, replace(reading, covariance=reading.covariance * max(chi2 / ORDINARY, 1) ** 2))
        return True

    def _follow_quality(self, fix: LocalFix) -> LocalFix:
        """A receiver that changes its kind of solution has a new bias. Small changes of its claim mean nothing."""
        if 2 / 3 < self._bias_m / fix.bias_m < 3 / 2:
            return replace(fix, bias_m=self._bias_m)
        self._bias_m = fix.bias_m
        self.graph.restart(self.graph.belief.replacing(BIAS, 0.0, np.eye(2)))
        return fix

    def _slip(self, fix: LocalFix, innovation: np.ndarray) -> None:
        """Against RTK it is the odometry that errs."""
        doubt = np.zeros(SIZE)
        doubt[POSITION], doubt[HEADING] = innovation @ innovation, math.radians(3) ** 2
        self._jumped_s = None
        self.graph.restart(self.graph.belief.widened(np.diag(doubt)).replacing(JUMP, 0.0, state.NO_JUMP))
        self.graph.add(fix.waypoint, fix.reading(self.graph.heading_known))

    def _jump(self, fix: LocalFix, innovation: np.ndarray) -> None:
        belief = self.graph.belief
        jump = belief.mean[JUMP] + innovation
        if np.linalg.norm(jump) < np.linalg.norm(belief.mean[JUMP]) / 3:
            doubt = np.zeros(SIZE)
            doubt[BIAS] = jump @ jump / fix.bias_m**2
            belief, self._jumped_s = belief.widened(np.diag(doubt)).replacing(JUMP, 0.0, state.NO_JUMP), None
        else:
            belief = belief.replacing(JUMP, jump, 10**2 * np.eye(2))
            self._jumped_s = fix.waypoint.time_s if self._jumped_s is None else self._jumped_s
        self.graph.restart(belief)
        self.graph.add(fix.waypoint, fix.reading(self.graph.heading_known))
