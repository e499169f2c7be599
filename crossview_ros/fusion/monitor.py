"""The sensor monitor. Wheels, images, GNSS and matches are four accounts of one motion, and check each other.

Each pair is compared over windows that end now. Where a pair disagrees, the likeliest set of sensors that explains
every disagreement is excluded. Matches only vote: the lock test is what excludes them.
"""

from __future__ import annotations

import cmath
import itertools
import logging
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from crossview_ros.estimate import Fault, Sensor
from crossview_ros.fusion.gaussian import GATE, Gaussian
from crossview_ros.fusion.gnss import BIAS_TIME_S, CODE_BIAS_M, LocalFix
from crossview_ros.fusion.hypothesis import RIVAL_SHARE
from crossview_ros.ground.motion import HISTORY_S, IMAGE_DELAY, SCALE, TERMS, Increment, Motion, Verdict

ODOMETRY, CAMERA, GNSS = Sensor
MATCHES = "matches"
_Pair = tuple[Sensor, Sensor | str]
WINDOWS = 1, 2, 3, 5, 8, 16, 32, 64, 96  # in samples of the sparser sensor
ODOMETRY_WINDOW_S = 4.0
HOLD_S = 1.0  # a disagreement stands for this long
NAMING_S = 2.5  # a sensor that is outvoted for this long is named, and has to prove itself again
PROOF = np.array([10.0, math.radians(20), NAMING_S])  # the most travel, turning and time that this takes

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


class _Position(NamedTuple):
    """A fix or a match, beside each source's path at its time."""

    time_s: float
    xy: complex
    noise_m2: float
    yaw_rad: float | None = None
    wander_m2_s: float = 0.0
    antenna: complex = 0j
    paths: tuple[Increment, ...] = ()
    turn_sigmas: tuple[float, ...] = ()  # how far calibration may have bent each path so far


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
        self._positions: dict[Sensor | str, deque[_Position]] = defaultdict(lambda: deque(maxlen=WINDOWS[-1] + 1))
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
        difference = np.subtract(*(np.eye(len(calibration.mean))[terms] for terms in TERMS.values()))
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
        """A position that does not change at all claims that the robot stands, and has no error to excuse it."""
        if abs(fix.delay_s - self._fix_delay_s) > TIMING_S:  # the earlier fixes were placed at other times
            self._positions[GNSS].clear()
        self._fix_delay_s = fix.delay_s
        noise_m2, wander_m2_s = (0.0, 0.0) if fix.repeated else (fix.noise_m**2, 2 * fix.bias_m**2 / BIAS_TIME_S)
        self._add_position(GNSS, _Position(fix.time_s, fix.xy, noise_m2, None, wander_m2_s, fix.antenna), calibration)
        self._suspect(GNSS, MAX_SUSPICION * fix.repeated)
        if len(self._positions[GNSS]) > 2:  # a step that no acceleration explains
            a, b, c = (self._positions[GNSS][index] for index in (-3, -2, -1))
            period_s = c.time_s - b.time_s
            step_m = abs(c.xy - b.xy - (b.xy - a.xy) * period_s / (b.time_s - a.time_s))
            variance_m2 = 6 * fix.noise_m**2 + (3 * USUAL_ACCELERATION_M_S2 * period_s**2) ** 2
            self._suspect(GNSS, step_m**2 / variance_m2 / 2 - VOTE)

    def add_match(self, time_s: float, pose: Gaussian, calibration: Gaussian) -> None:
        position = _Position(time_s, complex(*pose.mean[:2]), pose.axes_m[1] ** 2, pose.mean[2])
        self._add_position(MATCHES, position, calibration)

    def judge(self, time_s: float) -> tuple[Verdict, float]:
        """Which sensors to exclude, and since when they may have been wrong."""
        period_s, self._judged_s = min(time_s - self._judged_s, NAMING_S), time_s
        fresh_s = max([time_s - NAMING_S, *(test.end_s - HOLD_S for test in self._tests.values())])
        tests = {pair: test for pair, test in self._tests.items() if test.end_s > fresh_s}
        votes = {pair[0]: VOTE if tests.pop(pair).chi2 < GATE else -VOTE for pair in list(tests) if pair[1] == MATCHES}
        conflicts = {pair: test for pair, test in tests.items() if test.chi2 > GATE}
        self._update_suspicions(period_s, {sensor for pair in conflicts for sensor in pair})
        outvoted, doubt = self._vote(tests, votes) if conflicts else (frozenset(), 0.0)
        supported = {sensor for sensor, vote in votes.items() if vote > 0}
        witnessed = any(outvoted.isdisjoint(pair) for pair in tests) or bool(supported - outvoted)
        doubt = max(doubt, RIVAL_SHARE) if conflicts and not witnessed else doubt
        moved = self._moved(period_s)
        self._cover(moved, tests, doubt, witnessed)

        # A dispute that was not settled surely may be settled the other way, from its beginning.
        self._disputed_s = self._disputed_s if time_s - self._disputed_s < HISTORY_S / 2 else math.inf
        since_s = min([time_s, self._disputed_s, *(test.start_s for test in conflicts.values())])
        self._disputed_s = since_s if doubt > SURE else self._disputed_s
        if time_s - (leapt_s := self._motion.leaps_s[0]) < NAMING_S:
            outvoted, since_s = outvoted | {ODOMETRY}, min(since_s, leapt_s)
        for sensor in Sensor:
            own = {other: test for pair, test in tests.items() if sensor in pair for other in pair if other != sensor}
            rivals = {Sensor(other): test for other, test in own.items() if test.chi2 > GATE}
            if sensor in outvoted:
                self._blame(sensor, rivals, doubt < SURE, moved, time_s - since_s)
            elif own or not tests:
                self._credit(sensor, moved, vindicated=bool(rivals) and doubt < SURE)
        return Verdict(outvoted, outvoted.union(self.faults)), since_s

    def settle(self) -> np.ndarray:
        """A match bears the pose out, but perhaps not along the road. The graph takes over the sigmas of the doubt."""
        sigmas = self.unresolved * (self._doubt > SURE)
        self._disputed_s = self._disputed_s if self._motion.verdict(math.inf).outvoted else math.inf
        self._apart, self.unresolved, self._insisted_s = np.zeros(2), np.zeros(2), 0.0
        return sigmas

    def _moved(self, period_s: float) -> np.ndarray:
        """The metres, radians and seconds since the last verdict. The fixes tell, if nothing else does."""
        steps, fixes = self._motion.raw(self._judged_s - period_s, self._judged_s), self._positions[GNSS]
        distance_m = max(step.distance_m for step in steps)
        if not any(step.measured for step in steps) and len(fixes) > 1 and fixes[-1].time_s > self._judged_s - HOLD_S:
            distance_m = period_s * abs(fixes[-1].xy - fixes[-2].xy) / (fixes[-1].time_s - fixes[-2].time_s)
        return np.array([distance_m, max(abs(step.yaw_rad) for step in steps), period_s])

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

    def _add_position(self, name: Sensor | str, new: _Position, calibration: Gaussian) -> None:
        """Positions against each source's path, which is turned to fit them and scaled as its calibration allows."""
        positions, terms = self._positions[name], [calibration.marginal(part) for part in TERMS.values()]
        last = positions[-1] if positions else new._replace(paths=(Increment(0.0),) * 2, turn_sigmas=(0.0, 0.0))
        if positions and new.time_s <= last.time_s:
            return
        raws = self._motion.raw(last.time_s, new.time_s)
        steps = [raw.calibrated(each.mean * [0, 1, 1, 1]) for raw, each in zip(raws, terms, strict=True)]
        bends = [each.sigmas[2:] @ [abs(step.yaw_rad), step.moving_s] for step, each in zip(steps, terms, strict=True)]
        paths = tuple(map(Increment.then, last.paths, steps))
        positions.append(new := new._replace(paths=paths, turn_sigmas=tuple(np.add(last.turn_sigmas, bends))))
        for source, sensor in enumerate(TERMS):
            indices = self._windows((sensor, name), [each.time_s for each in positions], HISTORY_S)
            if not steps[source].measured:  # the path has a gap, or its measurements are late
                self._clean_since_s[sensor, name] = new.time_s
            if not (indices and steps[source].measured):
                continue
            tests = _compare([(positions[index], new) for index in indices], source, terms[source])
            if indices[-1] < -4:  # a path that bends the wrong way shows best in its quarters, each against the others
                knots = [positions[round(index)] for index in np.linspace(indices[-1], -1, 5)]
                quarters = _compare(list(itertools.pairwise(knots)), source, terms[source])
                chi2, error_m = sum(test.chi2 - 1 for test in quarters), max(test.error_m for test in quarters)
                bend_rad = error_m / (abs(knots[1].xy - knots[0].xy) + error_m + FLOOR_M)
                tests.append(_Test(chi2, knots[0].time_s, new.time_s, error_m, bend_rad))
            self._keep((sensor, name), tests)

    def _suspect(self, sensor: Sensor, suspicion: float) -> None:
        self._records[sensor].suspicion = max(self._records[sensor].suspicion, min(suspicion, MAX_SUSPICION))

    def _update_suspicions(self, period_s: float, disputed: set[Sensor | str]) -> None:
        """Robots have inertia and mostly drive forwards, and wheels that outrun the images are mostly spinning."""
        for sensor in set(Sensor) - disputed:
            self._records[sensor].suspicion *= math.exp(-period_s / ODOMETRY_WINDOW_S)
        time_s, span_s, earlier_s = self._judged_s, 0.4, self._judged_s - 0.5 - period_s
        befores, afters = self._motion.raw(earlier_s - span_s, earlier_s), self._motion.raw(time_s - span_s, time_s)
        # Wheels and live images do not both freeze, whereas reflections do carry a standing receiver away.
        fixes, stands = self._positions[GNSS], all(each.measured and each.distance_m < FLOOR_M for each in afters)
        insists = fixes and fixes[-1].noise_m2 and (GNSS in disputed or GNSS in self.faults)
        self._insisted_s = self._insisted_s + period_s * (not stands) if insists else 0.0
        spinning = afters[1].measured and afters[0].distance_m > (1 + 6 * SHARE) * afters[1].distance_m + FLOOR_M
        for sensor, before, after in zip(TERMS, befores, afters, strict=True):
            variance_m2 = (USUAL_ACCELERATION_M_S2 * (time_s - earlier_s) * span_s) ** 2
            chi2 = abs(after.travel - before.travel) ** 2 / (variance_m2 + before.variance_m2 + after.variance_m2)
            backwards = (abs(after.travel) - after.travel.real) / (abs(after.travel) + FLOOR_M)
            self._suspect(sensor, (chi2 + MAX_SUSPICION * backwards + VOTE * (spinning and sensor is ODOMETRY)) / 2)

    def _vote(self, tests: dict[_Pair, _Test], votes: dict[Sensor, float]) -> tuple[frozenset[Sensor], float]:
        """The likeliest set that leaves no pair in disagreement, and the probability that it is another one."""
        costs = {sensor: record.cost(sensor) + votes.get(sensor, 0) for sensor, record in self._records.items()}
        costs[GNSS] += INSISTENCE_PER_S * self._insisted_s
        for sensor in self._motion.verdict(math.inf).outvoted:  # a verdict is not turned over by noise
            costs[sensor] -= VOTE / 2
        totals = {}
        for culprits in (frozenset(each) for count in (1, 2) for each in itertools.combinations(Sensor, count)):
            left = [test.chi2 for pair, test in tests.items() if culprits.isdisjoint(pair)]
            if max(left, default=0) <= GATE:
                totals[culprits] = sum(left) / 2 + sum(costs[sensor] for sensor in Sensor if sensor in culprits)
        best = min(totals, key=totals.__getitem__)
        return best, 1 - 1 / sum(math.exp(totals[best] - total) for total in totals.values())

    def _blame(self, sensor: Sensor, rivals: dict[Sensor, _Test], sure: bool, moved: np.ndarray, age_s: float) -> None:
        """`moved` is the metres, radians and seconds since the last verdict."""
        record, trusted = self._records[sensor], self._motion.between(self._judged_s - moved[2], self._judged_s)
        # Traffic that crosses in front of a standing robot is no fault of its camera.
        excused = sensor is CAMERA and trusted.measured and trusted.new_ground_m < FLOOR_M * moved[2]
        record.outvoted_s = max(record.outvoted_s, min(age_s, HOLD_S)) + moved[2] * (not excused)
        record.owed = np.minimum(record.owed + moved * [1, any(test.error_rad for test in rivals.values()), 1], PROOF)
        self._suspect(sensor, VOTE * sure)
        if record.outvoted_s > NAMING_S and not (record.fault and (record.fault.kind == "excluded" or not sure)):
            record.fault = _fault(sensor, list(rivals), sure)

    def _credit(self, sensor: Sensor, moved: np.ndarray, vindicated: bool) -> None:
        record = self._records[sensor]
        straight_rad = PROOF[1] * moved[0] / (20 * PROOF[0])  # a road without bends pays off the turning too, slowly
        record.owed = np.maximum(record.owed - moved - [0, straight_rad, 0], 0)
        if vindicated or not (record.fault and record.owed.any()):
            if record.fault:
                logger.info("The %s is in use again", sensor.value)
            self._records[sensor] = _Record(record.suspicion)

    def _cover(self, moved: np.ndarray, tests: dict[_Pair, _Test], doubt: float, witnessed: bool) -> None:
        """Two that disagree drift apart, and a disputed heading goes on parting them, unless a third holds the pose."""
        failed, (moved_m, _, period_s) = [test for test in tests.values() if test.chi2 > GATE], moved
        errors, growth = np.zeros(2), np.zeros(2)
        for test in failed:
            errors = np.maximum(errors, test[-2:])
            if test.end_s > self._judged_s - period_s:  # else it is only being held
                growth = np.maximum(growth, np.multiply(test[-2:], period_s / (test.end_s - test.start_s)))
        if failed or not any(GNSS in pair for pair in tests):
            limits = 3 * CODE_BIAS_M if failed and witnessed else np.inf, math.pi
            self._apart = np.maximum(np.minimum(self._apart + growth + [self._apart[1] * moved_m, 0], limits), errors)
        else:
            self._apart = self._apart * math.exp(-period_s / HISTORY_S)
        self._doubt = doubt if failed else self._doubt
        self.unresolved = self._apart * math.sqrt(self._doubt)
        if len(tests) == 1 and not failed:  # a lone pair counts by the odds that it is about to fail
            (sensor, _), test = next(iter(tests.items()))
            odds = math.exp((test.chi2 - GATE) / 2 + self._records[sensor].suspicion + 1)
            self.unresolved[0] = max(self.unresolved[0], test.error_m * math.sqrt(odds / (1 + odds)))


def _compare(spans: list[tuple[_Position, _Position]], source: int, terms: Gaussian) -> list[_Test]:
    """How far the positions' displacements lie from those of one source's path, after one fit to them all."""
    driven, shown, variances = np.zeros(len(spans), complex), np.zeros(len(spans), complex), np.zeros(len(spans))
    for index, (start, end) in enumerate(spans):
        before, after = start.paths[source], end.paths[source]
        swing, span = end.antenna * (cmath.rect(1, after.yaw_rad) - cmath.rect(1, before.yaw_rad)), before.to(after)
        driven[index], shown[index] = after.xy - before.xy + swing, end.xy - start.xy
        share2 = SHARE**2 + (span.variance_rad2 + (end.turn_sigmas[source] - start.turn_sigmas[source]) ** 2) / 3
        noise_m2 = start.noise_m2 + end.noise_m2 + end.wander_m2_s * span.time_s + (3 * FLOOR_M) ** 2
        variances[index] = noise_m2 + span.variance_m2 + share2 * span.distance_m**2
    turn_rad, slack_rad = (0.0, math.pi) if end.yaw_rad is None else (end.yaw_rad - after.yaw_rad, PROOF[1])
    fit, size = complex(np.vdot(driven, shown / variances)), complex(np.vdot(driven, driven / variances))
    gain = _nearest(fit, size, complex(terms.mean[SCALE], turn_rad), complex(3 * terms.sigmas[SCALE], slack_rad))
    results = zip(spans, np.abs(shown - gain * driven).tolist(), variances.tolist(), strict=True)
    return [_Test(error_m**2 / m2, start.time_s, end.time_s, error_m) for (start, end), error_m, m2 in results]


def _nearest(target: complex, value: complex, log_gain: complex, slack: complex) -> complex:
    """The gain that takes `value` nearest to `target`, with its log within `slack` of `log_gain` in both parts."""
    excess = cmath.log(target / value / cmath.exp(log_gain)) if target and value else 0j
    real, imag = (min(max(part, -most), most) for part, most in ((excess.real, slack.real), (excess.imag, slack.imag)))
    return cmath.exp(log_gain + complex(real, imag))


def _fault(sensor: Sensor, rivals: list[Sensor], sure: bool) -> Fault:
    symptom = "its motion disagrees with the " + " and the ".join(rival.value for rival in rivals)
    if sure or not rivals:
        return Fault(sensor, "excluded", f"excluded, as {symptom if rivals else 'it keeps jumping'}; {ADVICE[sensor]}")
    advice = "; ".join(f"for the {each.value}, {ADVICE[each]}" for each in (sensor, *rivals))
    return Fault(sensor, "disputed", f"{symptom}, so the covariance covers both; {advice}")
