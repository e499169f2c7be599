"""One account of the drive: a pose graph, and the judgement of which measurements enter it."""

from __future__ import annotations

import cmath
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from crossview_ros.estimate import Sensor
from crossview_ros.fusion import factors
from crossview_ros.fusion.factors import BIAS, CALIBRATION, HEADING, POSITION, SIZE, Factor, pair
from crossview_ros.fusion.gaussian import GATE, Gaussian, isotropic
from crossview_ros.fusion.gnss import BIAS_TIME_S, RTK_M, LocalFix
from crossview_ros.fusion.graph import PoseGraph
from crossview_ros.geometry.confidence import CHI2_95
from crossview_ros.geometry.poses import wrap_rad
from crossview_ros.ground.motion import HISTORY_S, SCALE, SILENCE_S, TERMS, Motion

NODE_PERIOD_S = 0.7
CALIBRATION_PERIOD_S = 1.0
OUTLIERS_FOR_A_JUMP = 3
LONGEST_JUMP_S = 30.0
OUTAGE_S = 3.0
RIVAL_SHARE = 0.2  # the weight in the covariance of an account that was set aside but not disproved
DISPLACED_M = 200.0  # how far a position that was given up goes on counting as such an account
TAIL_SHARE = 0.7  # widens the sigma of a pose that rests on GNSS alone by a fifth
COURSE_CONCENTRATIONS = 3.0, 10.0, 60.0  # in 1/rad²: of a segment, of a course that is clear, and the most


@dataclass
class _Memory:
    """What a hypothesis holds besides its graph."""

    calibrated_s: float
    agreed_s: float  # since when the fixes have had no jump
    fix: LocalFix | None = None  # the newest
    claimed_m: float = math.inf  # its own claim, where `fix` may keep an earlier one
    used_s: float = -math.inf  # when a fix last entered the graph
    outvoted_s: float = -math.inf
    outliers: int = 0
    calibration_outliers: int = 0
    jump: complex = 0j  # a step in the receiver's error, which is taken off its fixes
    jumped_s: float = math.inf
    rejected: complex = 0j  # from the pose to where the receiver says it is, if that is not believed
    confirmed: complex = 0j  # what that was when a match last bore the pose out
    confirmed_s: float = -math.inf
    displaced: complex = 0j  # to a well-founded position that was given up, but not disproved
    speed_m_s: float = 0.0  # when it was last measured
    lost_m: float = 0.0  # driven since the last fix or match, with no measure of the motion or no heading
    course: complex = 0j  # a von Mises belief of the heading at `course_fix`; its length is the concentration
    course_fix: LocalFix | None = None
    course_step: tuple[complex, float, float, float] = (0j, 0.0, 0.0, 0.0)  # motion since, and its variances

    @property
    def unconfirmed(self) -> complex:
        """What GNSS says of the robot's motion that neither the graph nor a recent match has answered."""
        if self.fix and self.fix.time_s - self.confirmed_s < OUTAGE_S:
            return 0j
        return min(self.rejected, self.rejected - self.confirmed, key=abs)


class Hypothesis:
    """It remembers its last seconds, so that they can be solved again when a sensor is excluded in hindsight."""

    def __init__(self, motion: Motion, time_s: float, state: Gaussian, memory: _Memory | None = None) -> None:
        self.graph, self._motion = PoseGraph(motion, time_s, state), motion
        self.memory = memory or _Memory(time_s, time_s)
        self._log: deque[tuple[float, Gaussian, _Memory, Callable[[], object]]] = deque()
        self._solved: tuple[Gaussian, factors.Solution] | None = None

    def fork(self, time_s: float, measured: Gaussian) -> Hypothesis:
        """A twin whose pose will come from matches, starting with this one. It never takes fixes for RTK."""
        belief, fix = self.graph.belief, self.memory.fix
        memory = replace(self.memory, fix=fix and replace(fix, rtk=False), displaced=0j)
        doubts = np.zeros((SIZE, 4))  # each column is a sigma of something that GNSS may have got wrong
        if fix and fix.rtk:
            belief = belief.replacing(BIAS, 0.0, 1e-6 * np.eye(2))
        else:  # a receiver that drifts misleads the heading and the scale, far more often than a Gaussian would
            doubts[2, 2] = 2 * belief.sigmas[2]
            doubts[[CALIBRATION.start + terms.start + SCALE for terms in TERMS.values()], 3] = 0.1
        if fix and memory.fix:  # its bias may be far beyond what it was taken for
            excess = math.sqrt(fix.rtk + np.clip(measured.separation(self.pose_at(time_s)) / 2 - 2, 0, GATE))
            doubts[POSITION, :2], doubts[BIAS, :2] = excess * memory.fix.bias_m * np.eye(2), -excess * np.eye(2)
        twin = Hypothesis(self._motion, self.graph.time_s, belief.widened(doubts @ doubts.T), memory)
        if not twin.graph.heading_known:
            twin._turn_to(time_s, measured.mean[2], factors.LOST_HEADING_RAD / 2)
        return twin

    def reseeded(self, lock: Hypothesis, doubt: np.ndarray) -> Hypothesis:
        """This account of the receiver, at the lock's pose."""
        memory = replace(self.memory, lost_m=0.0)
        return Hypothesis(self._motion, lock.graph.time_s, lock.graph.belief.widened(doubt), memory)

    def solution(self) -> factors.Solution:
        """Its state is the newest node's pose and calibration."""
        if self._solved is None or self._solved[0] is not self.graph.belief:
            solution = factors.with_usual_calibration(self.graph.belief)
            state = solution.state
            # Odometry tells so little of the bias that acting on it is often worse than the receiver: leave it in.
            if left_in_m := self._on_gnss_alone(state) * (self.memory.fix.bias_m if self.memory.fix else 0):
                state.mean[POSITION] += left_in_m * state.mean[BIAS]
                learnt = max(1 - state.covariance[BIAS, BIAS].trace() / 2, 0)
                state = state.widened(isotropic(left_in_m * math.sqrt(learnt)))
            self._solved = self.graph.belief, solution._replace(state=state.marginal(slice(CALIBRATION.stop)))
        return self._solved[1]

    def pose_at(self, time_s: float) -> Gaussian:
        return self.graph.transition(self.graph.time_s, time_s).carry(self.solution().state)

    def risk(self) -> np.ndarray:
        """To add to the published covariance. A bias has one draw a drive, so a rare one is wrong throughout."""
        rivals, fix = np.zeros((2, 3)), self.memory.fix
        rivals[:, POSITION] = pair(self.memory.unconfirmed), pair(self.memory.displaced)
        tails = isotropic(TAIL_SHARE * self._on_gnss_alone(self.solution().state) * fix.bias_m if fix else 0)
        # The graph has such travel as a random walk, but a robot may keep straight on.
        return tails + RIVAL_SHARE * rivals.T @ rivals + isotropic(self.memory.lost_m / 2)

    def advance(self, time_s: float) -> None:
        if time_s - self.graph.time_s > NODE_PERIOD_S or time_s - self.memory.calibrated_s > CALIBRATION_PERIOD_S:
            self._logged(partial(self._advance, time_s))

    def add_fix(self, fix: LocalFix, anchored: bool) -> None:
        """`anchored` says that matches hold the position, so that a jump may last for ever."""
        self._logged(partial(self._add_fix, fix, anchored))

    def add_match(self, factor: Factor, weight: float) -> bool:
        """Whether it was believed. `weight` is the share of the view that earlier matches have not used."""
        return bool(self._logged(partial(self._add_position, factor, weight)))

    def forget_calibration(self, sensor: Sensor) -> None:
        terms = slice(CALIBRATION.start + TERMS[sensor].start, CALIBRATION.start + TERMS[sensor].stop)
        self.graph.restart(self.graph.belief.replacing(terms, 0.0, np.diag(factors.WRONG[TERMS[sensor]] ** 2)))

    def rewind(self, since_s: float) -> None:
        """Solve again from a moment on, under the monitor's present verdicts."""
        again = []
        while self._log and self.graph.time_s > since_s:
            self.graph.time_s, belief, self.memory, change = self._log.pop()
            self.graph.restart(belief)
            again.append(change)
        for change in reversed(again):
            self._logged(change)

    def _logged(self, change: Callable[[], object]) -> object:
        self._log.append((self.graph.time_s, self.graph.belief, replace(self.memory), change))
        while self._log[0][0] < self.graph.time_s - HISTORY_S:
            self._log.popleft()
        return change()

    def _on_gnss_alone(self, state: Gaussian) -> float:
        """From 0, when something but GNSS has fixed the position, to 1."""
        bias_m = self.memory.fix.bias_m if self.memory.fix else math.inf
        return float(np.interp(state.axes_m[0] / bias_m, (0.4, 0.6), (0, 1)))

    def _advance(self, time_s: float) -> None:
        memory, calibration = self.memory, self.graph.belief.mean[CALIBRATION]
        if (recent := self._motion.between(time_s - SILENCE_S, time_s)).measured:
            memory.speed_m_s = recent.distance_m / SILENCE_S
        if time_s - (start_s := memory.calibrated_s) > CALIBRATION_PERIOD_S:
            memory.calibrated_s, factor = time_s, factors.calibration_factor(start_s, time_s, self._motion, calibration)
            memory.calibration_outliers = memory.calibration_outliers + 1 if factor and not self._add(factor) else 0
            if memory.calibration_outliers >= OUTLIERS_FOR_A_JUMP:  # the monitor lets it pass, so it has changed
                self.graph.restart(self.graph.belief.widened(np.diag([0, 0, 0, *(factors.WRONG / 10) ** 2])))
        if time_s - self.graph.time_s > NODE_PERIOD_S:
            moved = self._motion.between(self.graph.time_s, time_s)
            if time_s - memory.used_s > SILENCE_S and not (moved.measured and self.graph.heading_known):
                memory.lost_m += memory.speed_m_s * moved.time_s
            memory.displaced *= math.exp(-moved.distance_m / DISPLACED_M)
            self.graph.add(time_s)

    def _add_position(self, factor: Factor, weight: float = 1.0) -> bool:
        believed = self._add(factor, weight)
        self.memory.lost_m *= not believed
        return believed

    def _add(self, factor: Factor, weight: float = 1.0) -> bool:
        """Robust weights come from the innovation: a kernel on the residual would shun the cure for a vague prior."""
        if not (chi2 := self.graph.innovation(factor)[1]) < GATE:
            return False
        inflation = max(chi2 / CHI2_95[2], 1) ** 2 / weight
        self.graph.add(factor.time_s, replace(factor, covariance=inflation * factor.covariance))
        return True

    def _factor(self, fix: LocalFix) -> Factor:
        return factors.fix_factor(replace(fix, xy=fix.xy - self.memory.jump), self._motion, self.graph.heading_known)

    def _innovation(self, fix: LocalFix) -> complex:
        return complex(*self.graph.innovation(self._factor(fix))[0])

    def _add_fix(self, fix: LocalFix, anchored: bool) -> None:
        memory, last = self.memory, self.memory.fix
        memory.claimed_m = fix.claimed_m
        if last and 2 / 3 < fix.bias_m / last.bias_m < 3 / 2:  # small changes of its claim mean nothing
            fix = replace(fix, claimed_m=last.claimed_m)
        elif last and last.rtk and not fix.rtk and fix.claimed_m <= RTK_M:
            self._start_from(fix)  # it was no RTK after all
        elif last:
            self.graph.restart(self.graph.belief.replacing(BIAS, 0.0, np.eye(2)))  # a new kind of solution
        memory.fix = fix
        if last is None or fix.time_s - last.time_s > OUTAGE_S:
            memory.agreed_s = fix.time_s
        if Sensor.GNSS in self._motion.verdict(fix.time_s).excluded:
            memory.outvoted_s, memory.course_fix, memory.outliers = fix.time_s, None, memory.outliers + 1
            memory.rejected = 0j if fix.repeated else memory.jump + self._innovation(fix)
            return
        if last and fix.time_s > last.time_s and not self._motion.between(last.time_s, fix.time_s).measured:
            memory.speed_m_s = abs(fix.xy - last.xy) / (fix.time_s - last.time_s)
        self._follow_course(fix, last)
        memory.outliers += 1
        if self._add_position(self._factor(fix)):
            memory.outliers, memory.used_s = 0, fix.time_s
        if memory.outliers >= OUTLIERS_FOR_A_JUMP:
            self._add_jump(fix, anchored or fix.time_s - memory.outvoted_s < OUTAGE_S)
        # Accept a jump once it has lasted as long as the fixes before it, or LONGEST_JUMP_S.
        if not anchored and fix.time_s - memory.jumped_s >= min(memory.jumped_s - memory.agreed_s, LONGEST_JUMP_S):
            memory.displaced = memory.jump * (memory.jumped_s - memory.agreed_s > LONGEST_JUMP_S)
            self._start_from(fix)
        memory.rejected = memory.jump

    def _add_jump(self, fix: LocalFix, receiver_erred: bool) -> None:
        """The fixes have left the pose for good."""
        memory, belief = self.memory, self.graph.belief
        step, doubt = self._innovation(fix), np.zeros(SIZE)
        if not receiver_erred:
            doubt[POSITION], doubt[HEADING] = abs(step) ** 2, math.radians(3) ** 2
        elif abs(memory.jump + step) < abs(memory.jump) / 3:  # it has jumped back
            doubt[BIAS], memory.jump, memory.jumped_s = abs(memory.jump + step) ** 2 / fix.bias_m**2, 0j, math.inf
        else:
            doubt[BIAS] = (3 * fix.noise_m / fix.bias_m) ** 2
            memory.jump, memory.jumped_s = memory.jump + step, min(memory.jumped_s, max(memory.used_s, memory.agreed_s))
        self.graph.restart(belief.widened(np.diag(doubt)))
        self.graph.add(fix.time_s, self._factor(fix))
        memory.outliers, memory.used_s = 0, fix.time_s

    def _start_from(self, fix: LocalFix) -> None:
        """Forget the position, and take it from this fix."""
        self.graph.add(fix.time_s)
        belief = self.graph.belief.replacing(POSITION, pair(fix.xy), (100 * fix.bias_m + 10) ** 2 * np.eye(2))
        self.graph.restart(belief.replacing(BIAS, 0.0, np.eye(2)))
        memory = self.memory
        memory.jump, memory.confirmed, memory.jumped_s, memory.agreed_s = 0j, 0j, math.inf, fix.time_s
        self.graph.add(fix.time_s, self._factor(fix))

    def _follow_course(self, fix: LocalFix, last: LocalFix | None) -> None:
        """The heading that lays the robot's own path on the fixes. Paths are compared, so it also holds in reverse."""
        memory, (segment, clear, most) = self.memory, COURSE_CONCENTRATIONS
        if last is None or (start := memory.course_fix) is None:
            memory.course_fix, memory.course_step, memory.course = fix, (0j, 0.0, 0.0, 0.0), 0j
            return
        (xy, turn_rad, *variances), moved = memory.course_step, self._motion.between(last.time_s, fix.time_s)
        variance_m2, variance_rad2 = np.add(variances, moved[-2:]).tolist()
        xy, turn_rad = xy + moved.xy * cmath.rect(1, turn_rad), turn_rad + moved.yaw_rad
        memory.course_step, elapsed_s = (xy, turn_rad, variance_m2, variance_rad2), fix.time_s - start.time_s
        driven, shown = xy + fix.antenna * (cmath.rect(1, turn_rad) - 1), fix.xy - start.xy
        variance_m2 += 2 * fix.noise_m**2 + 2 * fix.bias_m**2 * elapsed_s / BIAS_TIME_S + abs(0.05 * driven) ** 2
        if abs(driven) ** 2 < segment * variance_m2 and elapsed_s < HISTORY_S / 2 and variance_m2 < 100:
            return
        course = memory.course * math.exp(-elapsed_s / 2 / BIAS_TIME_S) * most / max(abs(memory.course), most)
        if (abs(shown) - abs(driven)) ** 2 < GATE * variance_m2:
            course += shown * driven.conjugate() / variance_m2
        memory.course = course * cmath.rect(1 / (1 + abs(course) * variance_rad2), turn_rad)
        memory.course_fix, memory.course_step = fix, (0j, 0.0, 0.0, 0.0)
        if abs(memory.course) > clear:
            yaw_rad, sigma_rad = cmath.phase(memory.course), 1.2 / math.sqrt(abs(memory.course))
            off_rad = abs(wrap_rad(self.pose_at(fix.time_s).mean[2] - yaw_rad))
            if not self.graph.heading_known or off_rad > max(factors.LOST_HEADING_RAD, 4 * sigma_rad):
                self._turn_to(fix.time_s, yaw_rad, sigma_rad)
                if self._on_gnss_alone(self.graph.belief) or fix.rtk:
                    self._start_from(fix)

    def _turn_to(self, time_s: float, yaw_rad: float, sigma_rad: float) -> None:
        self.graph.add(time_s)
        yaw_rad -= self._motion.between(self.graph.time_s, time_s).yaw_rad
        self.graph.restart(self.graph.belief.replacing(HEADING, yaw_rad, sigma_rad**2))
