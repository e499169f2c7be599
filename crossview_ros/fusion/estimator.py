"""Measurements go in, each at its own time, and an immutable snapshot of the pose and its health comes out.

One hypothesis never sees a match. A lock forks it, and a dropped lock returns to it, so a wrong one leaves no trace.
"""

from __future__ import annotations

import logging
import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from crossview_ros.estimate import Constraint, Health, Sensor, State
from crossview_ros.fusion import factors
from crossview_ros.fusion.factors import CALIBRATION, LOST_HEADING_RAD, POSE, pair
from crossview_ros.fusion.gaussian import GATE, Gaussian, is_covariance, isotropic
from crossview_ros.fusion.gnss import FIX_PERIOD_S, LocalFix, Receiver
from crossview_ros.fusion.graph import LAG_S
from crossview_ros.fusion.hypothesis import OUTAGE_S, RIVAL_SHARE, Hypothesis
from crossview_ros.fusion.lock import (
    BLUNT_M,
    MAX_LOG_ODDS,
    NEARBY,
    SEARCHED,
    SHARP,
    TOLERANCE,
    LockTest,
    measurement,
    shown_offset,
)
from crossview_ros.fusion.monitor import SensorMonitor
from crossview_ros.fusion.output import Diagnosis, Snapshot
from crossview_ros.geometry.confidence import CHI2_95
from crossview_ros.geometry.poses import wrap_rad
from crossview_ros.ground.motion import FIX_DELAY, TERMS, Motion, Placement
from crossview_ros.ground.observer import Observation
from crossview_ros.matching.interface import RADII_M, RADIUS_SIGMAS, Match, SearchWindow
from crossview_ros.measurements import Fix, InitialPose
from crossview_ros.settings.fusion import FusionSettings

KEYFRAME_M, KEYFRAME_S = 2.0, (0.5, 1.0)  # the longest gaps: the second period is a slow robot's
LEAST_KEYFRAME_M = 0.25  # a view that has moved on by less says nothing new
LOCKED_FIX_PERIOD_S = 0.9
SHARED_ERROR = 2.0  # neighbouring matches share an error. Our graph has a state for it; an outside filter does not
MAX_IMAGERY_OFFSET_M = 5.0
POINTED = isotropic(0.5, math.radians(5))  # nobody points at a pose better than this

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Keyframe:
    """What the estimator needs back with a match."""

    placement: Placement
    prior: Gaussian
    window: SearchWindow
    lock_test: LockTest  # an initial pose replaces it, and with it every match that is under way


class Estimator:
    """One thread calls it. Any may read `published`."""

    def __init__(self, settings: FusionSettings, motion: Motion) -> None:
        self._settings, self._motion = settings, motion
        self._receiver, self._monitor, self._test = Receiver(), SensorMonitor(motion), LockTest(settings)
        self._gnss_only: Hypothesis | None = None
        self._lock: Hypothesis | None = None
        self._fixes: deque[LocalFix] = deque()  # these and the images wait until the wheels have reached them too
        self._images_s: deque[float] = deque()
        self._fix_times_s: deque[float] = deque(maxlen=round(LAG_S / FIX_PERIOD_S))
        self._asked: Placement | None = None  # the newest keyframe
        self._previous_frame: Placement | None = None
        self._diagnosis, self._horizon_s = Diagnosis(motion, self._monitor), -math.inf
        self.now_s, self._fused_s = 0.0, -math.inf
        self.published: tuple[Snapshot | None, Health] = None, Health(State.WAITING, "no GNSS fix or initial pose yet")

    def add_observation(self, seen: Observation) -> None:
        self._motion.add_image(seen.stamp_ns, seen.step)
        if seen.step:
            self._images_s.append(self._motion.exposure_s(seen.stamp_ns))
        self._diagnosis.add_image(self._motion.seconds(seen.stamp_ns), seen.problem, seen.step is not None)
        self.advance(self._motion.seconds(seen.stamp_ns))

    def add_fix(self, fix: Fix, xy: np.ndarray) -> None:
        time_s = self._motion.seconds(fix.stamp_ns)
        if time_s > self.now_s - LAG_S and all(abs(time_s - other_s) > FIX_PERIOD_S for other_s in self._fix_times_s):
            self._fix_times_s.append(time_s)
            delay_s = float(self._motion.calibration[FIX_DELAY])
            local = LocalFix.of(fix, time_s - delay_s, xy, self._settings.gnss_sigma_m)
            self._fixes.append(replace(local, delay_s=delay_s))
            self.advance(time_s)

    def add_initial_pose(self, initial: InitialPose) -> None:
        pose = Gaussian.at(initial.map_T_base, initial.covariance + POINTED)
        if not (np.isfinite(pose.mean).all() and is_covariance(pose.covariance)):
            logger.warning("An initial pose with a meaningless value or covariance was dropped")
            return
        time_s = self._motion.seconds(initial.stamp_ns)
        self._gnss_only, self._lock = Hypothesis(self._motion, time_s, factors.initial_state(pose)), None
        self._test, self._asked, self.now_s = LockTest(self._settings, pointed=True), None, max(self.now_s, time_s)
        self._publish()

    def advance(self, time_s: float) -> None:
        """Check and take in what every live source has reached."""
        self.now_s = max(self.now_s, time_s)
        horizon_s, calibration = self._motion.horizon_s(self.now_s), self._calibration
        while self._images_s and self._images_s[0] <= horizon_s + 1e-6:
            self._monitor.add_image(self._images_s.popleft(), calibration)
        fixes = []
        while self._fixes and (self._fixes[0].time_s <= horizon_s + 1e-6 or self._gnss_only is None):
            if fix := self._receiver.assess(self._fixes.popleft(), self._motion):
                self._monitor.add_fix(fix, calibration)
                fixes.append(fix)
        if not fixes and horizon_s < self._horizon_s + FIX_PERIOD_S / 2:
            return
        self._judge(max(horizon_s, self._horizon_s))
        for fix in fixes:
            self._add_fix(fix)
        for hypothesis in self._hypotheses:
            hypothesis.advance(self._horizon_s)
        self._publish()

    def keyframe(self, placement: Placement, needs_heading: bool) -> Keyframe | None:
        """At least every 2 m or 0.5 s of motion, and every second on a slow robot. None while it stands."""
        previous, self._previous_frame = self._previous_frame or placement, placement
        if not self._hypotheses or Sensor.CAMERA in self._monitor.faults:
            return None
        if needs_heading and not self._hypotheses[-1].graph.heading_known:
            return None
        if self._asked:
            # The next frame will be about as far on again: take this one if that would be too late.
            since, step = self._asked.sample.to(placement.sample), previous.sample.to(placement.sample)
            period_s = KEYFRAME_S[bool(since.distance_m + step.distance_m <= KEYFRAME_M)]
            idle = since.new_ground_m + math.sqrt(abs(since.variance_m2)) < LEAST_KEYFRAME_M
            unsettled = self._diagnosis.imagery_problem or abs(self._hypotheses[-1].memory.unconfirmed) > KEYFRAME_M
            if since.time_s + step.time_s <= period_s + 1e-3 or (idle and not unsettled):
                return None
        self._asked = placement
        prior = self._hypotheses[-1].pose_at(placement.sample.time_s)
        return Keyframe(placement, prior, self._test.window(prior), self._test)

    def add_match(self, keyframe: Keyframe, match: Match | None, problem: str) -> Constraint | None:
        """`problem` is why there is no match, if that is known."""
        if keyframe.lock_test is not self._test or keyframe.placement.sample.time_s < self.now_s - LAG_S:
            return None
        self._diagnosis.imagery_problem = "" if match else problem or "there is no usable imagery here"
        if match and not (np.isfinite(match.scores.log_ratio).all() and is_covariance(match.covariance)):
            match, self._diagnosis.imagery_problem = None, "the matcher's scores are not finite"
            logger.warning("The matcher's scores are not finite; check the weights, or set model.precision to fp32")
        measured = self._weigh(keyframe.placement, match) if match else None
        self._publish()
        return Constraint(match.query.stamp_ns, measured.pose, measured.covariance) if match and measured else None

    @property
    def _hypotheses(self) -> list[Hypothesis]:
        return [hypothesis for hypothesis in (self._gnss_only, self._lock) if hypothesis]

    @property
    def _calibration(self) -> Gaussian:
        """Under the wide prior."""
        return self._hypotheses[-1].graph.belief.marginal(CALIBRATION) if self._hypotheses else factors.WIDE_PRIOR

    def _judge(self, time_s: float) -> None:
        before, named = self._motion.verdict(math.inf), self._monitor.faults
        verdict, since_s = self._monitor.judge(time_s)
        if verdict.excluded - before.excluded:
            self._motion.revise(since_s, verdict)
            for hypothesis in self._hypotheses:
                hypothesis.rewind(since_s)
        elif verdict != before:
            self._motion.revise(self._horizon_s, verdict)
        for sensor in (self._monitor.faults.keys() - named.keys()) & TERMS.keys():
            for hypothesis in self._hypotheses:
                hypothesis.forget_calibration(sensor)  # so that one that has only changed its scale can come back
        self._horizon_s = time_s
        self._motion.extend_path(time_s)

    def _add_fix(self, fix: LocalFix) -> None:
        if self._gnss_only is None:
            anywhere = Gaussian(np.append(pair(fix.xy), 0), isotropic(100 * fix.bias_m, factors.ANY_HEADING_RAD))
            self._gnss_only = Hypothesis(self._motion, fix.time_s, factors.initial_state(anywhere))
        # Under a lock, plain fixes add little, and the monitor has seen each of them.
        due = fix.time_s - self._gnss_only.memory.confirmed_s > OUTAGE_S
        due = due or fix.time_s - self._fused_s > LOCKED_FIX_PERIOD_S
        self._fused_s = fix.time_s if due else self._fused_s
        if not (due or fix.rtk):
            return
        held = bool(self._gnss_only.memory.jump) and self._test.supported
        if self._lock and held:  # unless the jump has brought the fixes to the lock
            locked, free = (hypothesis.pose_at(fix.time_s).mean[:2] for hypothesis in (self._lock, self._gnss_only))
            held = math.dist(locked, free) < math.dist(locked, pair(fix.xy))
        self._gnss_only.add_fix(fix, anchored=held)
        if self._lock and due:
            self._lock.add_fix(replace(fix, rtk=False), anchored=self._test.supported)
            # Nothing overrules the direction that GNSS shows the robot moving in.
            locked_rad, belief = self._lock.graph.belief.mean[2], self._gnss_only.graph.belief
            if abs(wrap_rad(locked_rad - belief.mean[2])) > max(LOST_HEADING_RAD, 4 * belief.sigmas[2]):
                self._lock, self._test = None, LockTest(self._settings)

    def _weigh(self, placement: Placement, match: Match) -> Gaussian | None:
        """What the match adds to those before it, if it was believed."""
        assert self._gnss_only
        time_s, weight = placement.sample.time_s, self._test.weight(placement)
        pose = self._hypotheses[-1].pose_at(time_s)
        if match.accepted and self._lock:
            self._monitor.add_match(time_s, Gaussian.at(match.map_T_base, match.covariance), self._calibration)
        candidate = self._test.add(match, placement, pose)
        if self._lock and self._test.log_odds <= 0:
            logger.warning("imagery: the lock was dropped, as the views no longer bear it out; check the imagery's age")
            self._lock = None
        # Without GNSS, a dropped lock would return to a pose that has drifted out of the search.
        free = self._gnss_only
        adrift = time_s - free.memory.used_s > OUTAGE_S and RADIUS_SIGMAS * free.graph.belief.axes_m[1] > RADII_M[-1]
        if self._lock and adrift and self._test.log_odds == MAX_LOG_ODDS:
            self._gnss_only = free.reseeded(self._lock, SEARCHED)
        # A lock that has coasted far can no longer tell the true peak from its neighbours, and must win again.
        holds = self._lock is not None and pose.axes_m[0] < BLUNT_M
        if candidate and candidate.log_odds > self._settings.lock_log_odds:
            elsewhere = candidate.pose.widened(TOLERANCE).separation(pose) > GATE / 2
            if not holds or (elsewhere and candidate.log_odds > self._test.log_odds):
                lock = self._gnss_only.fork(time_s, candidate.measured)
                if measured := self._follow(lock, placement, candidate.measured, 1.0):
                    if holds and self._test.log_odds > self._settings.lock_log_odds:  # such as one dash further on
                        lock.memory.displaced = complex(*pose.offset_from(candidate.pose)[:2])
                    self._lock = lock
                    self._test.accept(candidate)
                return measured
        if self._lock and holds and self._test.supported:
            return self._follow(self._lock, placement, measurement(match, pose.widened(NEARBY)), weight)
        return None

    def _follow(self, lock: Hypothesis, placement: Placement, measured: Gaussian, weight: float) -> Gaussian | None:
        factor = factors.match_factor(placement.sample.time_s, measured, self._motion, self._settings.imagery_sigma_m)
        says_nothing = np.linalg.eigvalsh(np.linalg.inv(measured.covariance)[:2, :2])[-1] < RADII_M[0] ** -2
        if self._test.agrees and not says_nothing and (sigmas := self._monitor.settle()).any():
            lock.graph.restart(lock.graph.belief.widened(isotropic(*sigmas)))
        if says_nothing or not lock.add_match(factor, weight):
            return None
        assert self._gnss_only
        free, locked = (hypothesis.pose_at(placement.sample.time_s) for hypothesis in (self._gnss_only, lock))
        self._diagnosis.add_match(placement.sample, shown_offset(locked, free), weight)
        if self._test.agrees:
            for memory in (self._gnss_only.memory, lock.memory):
                memory.confirmed, memory.confirmed_s = memory.rejected, placement.sample.time_s
        self._test.searched_m = 0.0
        return Gaussian(measured.mean, SHARED_ERROR * measured.covariance / weight)

    def _choose(self) -> tuple[Hypothesis, Gaussian, np.ndarray]:
        """The hypothesis that is published, its state, and the covariance that covers the other one."""
        assert self._gnss_only
        if self._lock is None:
            return self._gnss_only, self._gnss_only.solution().state, self._gnss_only.risk()
        state = self._lock.solution().state
        if self._test.supported and self._gnss_only.graph.belief.axes_m[0] > SHARP[0]:
            return self._lock, state, self._lock.risk()
        locked, free = state.marginal(POSE), self._gnss_only.pose_at(self._lock.graph.time_s)
        offset = locked.offset_from(free) * [1, 1, 0]
        disagree = locked.separation(free.widened(isotropic(0, 1))) > 2 * CHI2_95[2]
        if free.axes_m[1] < locked.axes_m[1] and free.axes_m[0] < SHARP[0]:  # RTK, which the imagery checks
            shown = shown_offset(locked, free)
            proven = self._test.log_odds == MAX_LOG_ODDS and np.linalg.norm(shown) > MAX_IMAGERY_OFFSET_M
            risk = RIVAL_SHARE * disagree * np.outer(shown, shown)
            if free.axes_m.prod() < locked.axes_m.prod() and not proven:
                return self._gnss_only, self._gnss_only.solution().state, self._gnss_only.risk() + risk
            return self._lock, state, risk
        doubt = 0.0 if self._test.supported else math.exp(-self._test.log_odds / 3)
        return self._lock, state, self._lock.risk() + doubt * np.outer(offset, offset)

    def _publish(self) -> None:
        if self._gnss_only is None:
            return
        (chosen, state, risk), before = self._choose(), self.published[0]
        self._motion.calibration = chosen.solution().calibration
        window = self._test.window(self._hypotheses[-1].solution().state.marginal(POSE))
        risk = risk + isotropic(*self._monitor.unresolved)
        snapshot = Snapshot(self._motion, chosen.graph.time_s, state, risk, window)
        snapshot = snapshot.following(before, self.now_s) if before else snapshot
        self.published = snapshot, self._diagnosis.health(self.now_s, chosen, self._test, snapshot)
