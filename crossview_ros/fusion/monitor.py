"""The sensor monitor. Wheels, images, GNSS and matches are four accounts of one motion, and check each other.

Each pair is compared over windows that end now. Where a pair disagrees, the likeliest set of sensors that explains
every disagreement is excluded. Matches only vote: the lock test is what excludes them.
"""

from __future__ import annotations

import cmath
import itertools
import logging
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from crossview_ros.estimate import Fault, Sensor
from crossview_ros.fusion.gaussian import GATE, Gaussian
from crossview_ros.fusion.gnss import BIAS_TIME_S, CODE_BIAS_M, LocalFix
from crossview_ros.fusion.hypothesis import RIVAL_SHARE
from crossview_ros.ground.motion import (
    CALIBRATION_SIZE,
    HISTORY_S,
    IMAGE_DELAY,
    SCALE,
    TERMS,
    Increment,
    Motion,
    Verdict,
)

ODOMETRY, CAMERA, GNSS = Sensor
MATCHES = "matches"
_Pair = tuple[Sensor, Sensor | str]
WINDOWS = 1, 2, 3, 5, 8, 16, 32, 64, 96  # in samples of the sparser sensor
ODOMETRY_WINDOW_S = 4.0
HOLD_S = 1.0  # a disagreement stands for this long
STALE_S = 2.5
NAMING_S = 2.5  # a sensor that is outvoted for this long is named, and has to prove itself again
PROOF = np.array([10.0, math.radians(20), NAMING_S])  # the most travel, turning and time that this takes
TURN_OWED_RAD_PER_M = 0.002  # a straight road pays that off too, slowly

# What healthy sensors differ by, as sigmas: a share of the motion, a floor, and an error of their stamps.
SHARE, FLOOR_M, TIMING_S = 0.04, 0.04, 0.01
TURN_SHARE, TURN_RAD = 0.1, math.radians(1.0)  # the second in the root of a second

# Minus the log of each sensor's prior odds of failing. With nothing else to go by, GNSS is kept, and then the wheels.
FAILURE_COST = {CAMERA: 11.5, ODOMETRY: 12.0, GNSS: 13.5}
MAX_SUSPICION, VOTE = 5.0, 3.0
INSISTENCE_PER_S = 0.6  # GNSS that no match refutes outweighs both other sensors within half a minute
SURE = 0.05  # the most doubt of a verdict that is settled
USUAL_ACCELERATION_M_S2 = 1.0

ADVICE = {
    ODOMETRY: "check the encoders, the wheel radius, the signs and axes, and that one node publishes it",
    CAMERA: "check that the image is not mirrored or turned, and the camera's mount in TF",
    GNSS: "check the receiver, its antenna, its corrections and its driver",
}

logger = logging.getLogger(__name__)


class _Test(NamedTuple):
    """A pair's shortest window that fails, or else its worst."""

    chi2: float
    start_s: float
    end_s: float
    error_m: float
    error_rad: float = 0.0


class _Row(NamedTuple):
    """A position in the map, beside what each source of motion had added up to by then."""

    time_s: float
    xy: complex
    noise_m2: float
    paths: dict[Sensor, Increment]
    yaw_rad: float | None = None


@dataclass
class _Record:
    suspicion: float = 0.0  # taken off the cost of its failing
    outvoted_s: float = 0.0
    # The metres, radians and seconds of agreement that are left before it is taken back.
    owed: np.ndarray = field(default_factory=lambda: np.zeros(3))
    fault: Fault | None = None

    def cost(self, sensor: Sensor) -> float:
        convicted = self.fault is not None and self.fault.kind == "excluded"
        return FAILURE_COST[sensor] - (MAX_SUSPICION + VOTE if convicted else self.suspicion)


class SensorMonitor:
    def __init__(self, motion: Motion) -> None:
        self._motion, self._judged_s, self._disputed_s = motion, 0.0, math.inf
        self._images_s: deque[float] = deque(maxlen=WINDOWS[-1] + 1)
        self._rows: dict[Sensor | str, deque[_Row]] = {key: deque(maxlen=WINDOWS[-1] + 1) for key in (GNSS, MATCHES)}
        self._tests: dict[_Pair, _Test] = {}
        self._clean_since_s: dict[_Pair, float] = {}
        self._records = {sensor: _Record() for sensor in Sensor}
        self._insisted_s = self._fix_delay_s = 0.0
        self._apart, self._doubt = np.zeros(2), 0.0  # how far disputed accounts have drifted, in metres and radians
        self.unresolved = np.zeros(2)  # the sigmas that cover the account that was not chosen

    @property
    def faults(self) -> dict[Sensor, Fault]:
        return {sensor: record.fault for sensor, record in self._records.items() if record.fault}

    def add_image(self, time_s: float, calibration: Gaussian) -> None:
        """Wheels against images: their travel and their turn may differ by what the calibration leaves open."""
        self._images_s.append(time_s)
        difference = np.eye(4, CALIBRATION_SIZE) - np.eye(4, CALIBRATION_SIZE, 4)
        log_scale, axes_rad, log_turn_scale, bias_rad_s = (difference @ calibration.mean).tolist()
        slack = 3 * np.sqrt((difference @ calibration.covariance @ difference.T).diagonal())
        delay_s = 2 * math.hypot(TIMING_S, calibration.sigmas[IMAGE_DELAY])
        starts_s = [self._images_s[i] for i in self._windows((ODOMETRY, CAMERA), self._images_s, ODOMETRY_WINDOW_S)]
        windows, tests = [self._motion.raw(start_s, time_s) for start_s in starts_s], []
        for start_s, (wheels, camera) in zip(starts_s, windows, strict=True):
            gain = _nearest(camera.travel, wheels.travel, complex(log_scale, axes_rad), complex(*slack[:2]))
            turn_rad = camera.yaw_rad + bias_rad_s * wheels.moving_s
            turn_gain = abs(_nearest(turn_rad, wheels.yaw_rad, log_turn_scale, slack[2]))
            error_m, error_rad = abs(camera.travel - gain * wheels.travel), abs(turn_rad - turn_gain * wheels.yaw_rad)
            # A delay that is not known yet shows where the rates change.
            (last_wheels, last_camera), span_s = windows[0], wheels.time_s
            late_m = delay_s * abs(camera.travel / span_s - last_camera.travel / last_camera.time_s)
            late_rad = delay_s * (wheels.yaw_rad / span_s - last_wheels.yaw_rad / last_wheels.time_s)
            sigma_m = math.hypot(FLOOR_M, (SHARE / 2 + TIMING_S / span_s) * camera.distance_m, late_m)
            sigma_rad = math.hypot(TURN_RAD * span_s**0.5, TURN_SHARE * turn_rad, late_rad)
            chi2 = error_m**2 / (wheels.variance_m2 + camera.variance_m2 + sigma_m**2)
            turn_chi2 = error_rad**2 / (wheels.variance_rad2 + camera.variance_rad2 + sigma_rad**2)
            if wheels.measured and camera.measured:
                tests.append(_Test(chi2 + turn_chi2, start_s, time_s, error_m, error_rad * (turn_chi2 > GATE / 4)))
        self._keep((ODOMETRY, CAMERA), tests)

    def add_fix(self, fix: LocalFix, calibration: Gaussian) -> None:
        """A position that does not change at all claims that the robot stands, and has no wander to excuse it."""
        noise_m2, wander = (0.0, 0.0) if fix.repeated else (fix.noise_m**2, 2 * fix.bias_m**2 / BIAS_TIME_S)
        if abs(fix.delay_s - self._fix_delay_s) > TIMING_S:  # the earlier fixes were placed at other times
            self._rows[GNSS].clear()
        self._fix_delay_s = fix.delay_s
        self._add_position(GNSS, _Row(fix.time_s, fix.xy, noise_m2, {}), fix.antenna, wander, calibration)
        rows, suspicion = self._rows[GNSS], MAX_SUSPICION * fix.repeated
        if len(rows) > 2:
            a, b, c = rows[-3], rows[-2], rows[-1]
            period_s = c.time_s - b.time_s
            swerve_m = abs(c.xy - b.xy - (b.xy - a.xy) * period_s / (b.time_s - a.time_s))
            variance_m2 = 6 * fix.noise_m**2 + (3 * USUAL_ACCELERATION_M_S2 * period_s**2) ** 2
            suspicion = max(suspicion, swerve_m**2 / variance_m2 / 2 - VOTE)
        self._suspect(GNSS, suspicion)

    def add_match(self, time_s: float, measured: Gaussian, calibration: Gaussian) -> None:
        row = _Row(time_s, complex(*measured.mean[:2]), measured.axes_m[1] ** 2, {}, measured.mean[2])
        self._add_position(MATCHES, row, 0j, 0.0, calibration)

    def judge(self, time_s: float) -> tuple[Verdict, float]:
        """Which sensors to exclude, and since when they may have been wrong."""
        period_s, self._judged_s = min(time_s - self._judged_s, STALE_S), time_s
        fresh_s = max([time_s - STALE_S, *(test.end_s - HOLD_S for test in self._tests.values())])
        tests = {pair: test for pair, test in self._tests.items() if test.end_s > fresh_s}
        votes = {pair[0]: VOTE if tests.pop(pair).chi2 < GATE else -VOTE for pair in list(tests) if pair[1] == MATCHES}
        conflicts = {pair: test for pair, test in tests.items() if test.chi2 > GATE}
        for sensor, record in self._records.items():
            if not any(sensor in pair for pair in conflicts):
                record.suspicion *= math.exp(-period_s / ODOMETRY_WINDOW_S)
        self._suspect_implausible_motion(time_s, period_s)

        insists = any(GNSS in pair for pair in conflicts) and self._rows[GNSS][-1].noise_m2
        self._insisted_s = self._insisted_s + period_s if insists or (GNSS in self.faults and not conflicts) else 0.0
        costs, extra = {}, votes | {GNSS: INSISTENCE_PER_S * self._insisted_s}
        for sensor in self._motion.verdict(math.inf).outvoted:  # a verdict is not turned over by noise
            extra[sensor] = extra.get(sensor, 0) - VOTE / 2
        for count in range(3):
            for culprits in map(frozenset, itertools.combinations(Sensor, count)):
                if all(culprits.intersection(pair) for pair in conflicts) and (conflicts or not culprits):
                    costs[culprits] = sum(test.chi2 / 2 for pair, test in tests.items() if culprits.isdisjoint(pair))
                    costs[culprits] += sum(self._records[s].cost(s) + extra.get(s, 0) for s in culprits)
        outvoted = min(costs, key=costs.__getitem__)
        doubt = 1 - 1 / sum(math.exp(costs[outvoted] - cost) for cost in costs.values())
        witnessed = any(outvoted.isdisjoint(pair) for pair in tests) or any(
            votes[s] > 0 for s in votes.keys() - outvoted
        )
        doubt = doubt if witnessed else max(doubt, RIVAL_SHARE)
        moved = np.max(
            [[step.distance_m, abs(step.yaw_rad)] for step in self._motion.raw(time_s - period_s, time_s)], 0
        )
        self._cover(period_s, moved[0], tests, doubt, witnessed)
        # A dispute that was not settled surely may be settled the other way, from its beginning.
        self._disputed_s = self._disputed_s if time_s - self._disputed_s < HISTORY_S / 2 else math.inf
        since_s = min([time_s, self._disputed_s, *(test.start_s for test in conflicts.values())])
        self._disputed_s = since_s if conflicts and doubt > SURE else self._disputed_s
        if time_s - (leapt_s := self._motion.leaps_s[0]) < STALE_S:
            outvoted, since_s, doubt = outvoted | {ODOMETRY}, min(since_s, leapt_s), doubt * bool(conflicts)
        for sensor in outvoted:  # the time that it took to find out counts, but never names a sensor by itself
            record = self._records[sensor]
            record.outvoted_s = max(record.outvoted_s, min(time_s - since_s, HOLD_S))
        self._update_records(time_s, period_s, moved, outvoted, doubt < SURE, tests)
        return Verdict(outvoted, outvoted.union(self.faults)), since_s

    def settle(self) -> np.ndarray:
        """A match bears the pose out, but perhaps not along the road. The graph takes over the sigmas of the doubt."""
        sigmas = self.unresolved * (self._doubt > SURE)
        self._disputed_s = self._disputed_s if self._motion.verdict(math.inf).outvoted else math.inf
        self._apart, self.unresolved, self._insisted_s = np.zeros(2), np.zeros(2), 0.0
        return sigmas

    def _windows(self, pair: _Pair, times_s: Sequence[float], longest_s: float) -> list[int]:
        """Where in the samples each window starts. None reaches back into the pair's last disagreement."""
        earliest_s = max(times_s[-1] - longest_s, self._clean_since_s.get(pair, -math.inf))
        return [-1 - n for n in WINDOWS if n < len(times_s) and earliest_s < times_s[-1 - n] < times_s[-1]]

    def _keep(self, pair: _Pair, tests: list[_Test]) -> None:
        held = self._tests.get(pair)
        if failed := next((test for test in tests if test.chi2 > GATE), None):
            self._tests[pair], self._clean_since_s[pair] = failed, failed.start_s
        elif tests and not (held and held.chi2 > GATE and tests[0].end_s - held.end_s < HOLD_S):
            self._tests[pair] = max(tests)

    def _add_position(self, name: Sensor | str, row: _Row, arm: complex, wander: float, calibration: Gaussian) -> None:
        """Positions against each source's path, which is turned to fit them and scaled as its calibration allows."""
        rows = self._rows[name]
        if rows and row.time_s <= rows[-1].time_s:
            return
        for sensor, step in zip(
            TERMS, self._motion.raw(rows[-1].time_s if rows else row.time_s, row.time_s), strict=True
        ):
            terms = calibration.marginal(TERMS[sensor])
            step = step.calibrated(terms.mean * [0, 1, 1, 1])
            # `travel` is put to use for the turn's error from calibration, which adds up as a sigma does.
            step = step._replace(travel=terms.sigmas[2:] @ [abs(step.yaw_rad), step.moving_s])
            row.paths[sensor] = rows[-1].paths[sensor].then(step) if rows else step
        rows.append(row)
        for sensor in TERMS:
            indices = self._windows((sensor, name), [each.time_s for each in rows], HISTORY_S)
            if not (indices and rows[-2].paths[sensor].to(row.paths[sensor]).measured):
                continue
            compare = partial(
                _residuals, sensor=sensor, arm=arm, wander=wander, terms=calibration.marginal(TERMS[sensor])
            )
            errors_m, chi2s = compare([(rows[index], row) for index in indices])
            tests = [
                _Test(*each)
                for each in zip(chi2s, [rows[i].time_s for i in indices], itertools.repeat(row.time_s), errors_m)
            ]
            if indices[-1] < -4:  # a path that bends the wrong way shows best in its quarters, each against the others
                knots = [rows[round(index)] for index in np.linspace(indices[-1], -1, 5)]
                errors_m, chi2s = compare(list(itertools.pairwise(knots)))
                bend_rad = max(errors_m) / (abs(knots[1].xy - knots[0].xy) + max(errors_m) + FLOOR_M)
                tests.append(_Test(sum(chi2s) - 4, knots[0].time_s, row.time_s, max(errors_m), bend_rad))
            self._keep((sensor, name), tests)

    def _suspect(self, sensor: Sensor, suspicion: float) -> None:
        self._records[sensor].suspicion = max(self._records[sensor].suspicion, min(suspicion, MAX_SUSPICION))

    def _suspect_implausible_motion(self, time_s: float, period_s: float) -> None:
        """Robots have inertia and mostly drive forwards, and wheels that outrun the images are mostly spinning."""
        span_s, earlier_s = 0.4, time_s - 0.5 - period_s
        befores, afters = self._motion.raw(earlier_s - span_s, earlier_s), self._motion.raw(time_s - span_s, time_s)
        spinning = afters[1].measured and afters[0].distance_m > (1 + 6 * SHARE) * afters[1].distance_m + FLOOR_M
        for sensor, before, after in zip(TERMS, befores, afters, strict=True):
            variance_m2 = (USUAL_ACCELERATION_M_S2 * (time_s - earlier_s) * span_s) ** 2
            chi2 = abs(after.travel - before.travel) ** 2 / (variance_m2 + before.variance_m2 + after.variance_m2)
            backwards = (abs(after.travel) - after.travel.real) / (abs(after.travel) + FLOOR_M)
            self._suspect(sensor, (chi2 + MAX_SUSPICION * backwards + VOTE * (spinning and sensor is ODOMETRY)) / 2)

    def _update_records(
        self,
        time_s: float,
        period_s: float,
        moved: np.ndarray,
        outvoted: frozenset[Sensor],
        sure: bool,
        tests: dict[_Pair, _Test],
    ) -> None:
        for sensor, record in self._records.items():
            own = {other: test for pair, test in tests.items() if sensor in pair for other in pair if other != sensor}
            rivals = {other: test for other, test in own.items() if test.chi2 > GATE and isinstance(other, Sensor)}
            if sensor in outvoted:
                # Traffic that crosses in front of a standing robot is no fault of its camera.
                trusted = self._motion.between(time_s - period_s, time_s)
                stands = trusted.measured and trusted.new_ground_m < FLOOR_M * period_s
                record.outvoted_s += 0 if sensor is CAMERA and stands else period_s
                turned = any(test.error_rad for test in rivals.values())
                record.owed = np.minimum(record.owed + np.array([moved[0], moved[1] * turned, period_s]), PROOF)
                self._suspect(sensor, VOTE * sure)
                if record.outvoted_s > NAMING_S and (
                    record.fault is None or (sure and record.fault.kind != "excluded")
                ):
                    record.fault = _fault(sensor, list(rivals), sure)
            elif own or not tests:
                record.owed = np.maximum(
                    record.owed - [moved[0], moved[1] + moved[0] * TURN_OWED_RAD_PER_M, period_s], 0
                )
                if (rivals and sure) or not (record.fault and record.owed.any()):
                    if record.fault:
                        logger.info("The %s is in use again", sensor.value)
                    record.outvoted_s, record.owed, record.fault = 0.0, np.zeros(3), None

    def _cover(self, period_s: float, moved_m: float, tests: dict[_Pair, _Test], doubt: float, witnessed: bool) -> None:
        """Two that disagree drift apart, and a disputed heading goes on parting them, unless a third holds the pose."""
        failed = [test for test in tests.values() if test.chi2 > GATE]
        errors = np.array([[0.0, 0.0], *([test.error_m, test.error_rad] for test in failed)])
        fresh = [period_s / (test.end_s - test.start_s) * (test.end_s > self._judged_s - period_s) for test in failed]
        apart = self._apart + (errors * np.array([0, *fresh])[:, None]).max(0) + [self._apart[1] * moved_m, 0]
        if not failed and any(GNSS in pair for pair in tests):
            apart = self._apart * math.exp(-period_s / HISTORY_S)
        self._apart = np.maximum(
            np.minimum(apart, [3 * CODE_BIAS_M if failed and witnessed else np.inf, math.pi]), errors.max(0)
        )
        self._doubt = doubt if failed else self._doubt
        self.unresolved = self._apart * math.sqrt(self._doubt)
        if len(tests) == 1 and not failed:  # a lone pair counts by the odds that it is about to fail
            (((sensor, _), test),) = tests.items()
            odds = math.exp((test.chi2 - GATE) / 2 + self._records[sensor].suspicion + 1)
            self.unresolved[0] = max(self.unresolved[0], test.error_m * math.sqrt(odds / (1 + odds)))


def _residuals(
    spans: list[tuple[_Row, _Row]], sensor: Sensor, arm: complex, wander: float, terms: Gaussian
) -> tuple[list[float], list[float]]:
    """How far the positions' displacements lie from the path's, in metres and as χ², after one fit to them all."""
    driven, shown, variances = [], [], []
    for start, end in spans:
        before, after = start.paths[sensor], end.paths[sensor]
        span = before.to(after)
        driven.append(after.xy - before.xy + arm * (cmath.rect(1, after.yaw_rad) - cmath.rect(1, before.yaw_rad)))
        shown.append(end.xy - start.xy)
        share2 = SHARE**2 + (span.variance_rad2 + abs(span.travel) ** 2) / 3
        noise_m2 = start.noise_m2 + end.noise_m2 + wander * span.time_s + (3 * FLOOR_M) ** 2
        variances.append(noise_m2 + span.variance_m2 + share2 * span.distance_m**2)
    fit, size = np.vdot(driven, np.divide(shown, variances)), np.vdot(driven, np.divide(driven, variances)).real
    turn_rad, slack_rad = (0.0, math.pi) if end.yaw_rad is None else (end.yaw_rad - after.yaw_rad, PROOF[1])
    gain = _nearest(
        complex(fit), float(size), complex(terms.mean[SCALE], turn_rad), complex(3 * terms.sigmas[SCALE], slack_rad)
    )
    errors_m = np.abs(np.array(shown) - gain * np.array(driven))
    return errors_m.tolist(), (errors_m**2 / variances).tolist()


def _nearest(target: complex, value: complex, log_gain: complex, slack: complex) -> complex:
    """The gain that takes `value` nearest to `target`, with its log within `slack` of `log_gain` in both parts."""
    excess = cmath.log(target / value / cmath.exp(log_gain)) if target and value else 0j
    real, imag = (min(max(part, -most), most) for part, most in ((excess.real, slack.real), (excess.imag, slack.imag)))
    return cmath.exp(log_gain + complex(real, imag))


def _fault(sensor: Sensor, rivals: list[Sensor], sure: bool) -> Fault:
    others = " and the ".join(rival.value for rival in rivals)
    if not sure:
        advice = "; ".join(f"for the {each.value}, {ADVICE[each]}" for each in (sensor, *rivals))
        return Fault(
            sensor, "disputed", f"its motion disagrees with the {others}, so the covariance covers both; {advice}"
        )
    symptom = f"its motion disagrees with the {others}" if rivals else "its pose keeps jumping"
    return Fault(sensor, "excluded", f"excluded, as {symptom}; {ADVICE[sensor]}")
