"""What the estimator publishes: a snapshot of the pose, and its health in words."""

from __future__ import annotations

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from crossview_ros.estimate import Estimate, Fault, Health, Sensor, State
from crossview_ros.fusion.factors import CALIBRATION, LOST_HEADING_RAD, USUAL, Transition, pair
from crossview_ros.fusion.gaussian import Gaussian
from crossview_ros.fusion.gnss import LocalFix
from crossview_ros.fusion.hypothesis import OUTAGE_S, Hypothesis
from crossview_ros.fusion.lock import MEMORY_M, LockTest
from crossview_ros.fusion.monitor import ADVICE, SensorMonitor
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.motion import SILENCE_S, Increment, Motion
from crossview_ros.matching.interface import SearchWindow

SETTLE_S = 0.4
JUMP_M, JUMP_RAD = 2.0, math.radians(10)
LOOK_AHEAD_S = (0.0, 2.0, 4.0)
TRACKING_M = 15.0  # how far a match carries
IMAGERY_TOLERANCE_M = 1.7  # healthy imagery and RTK may differ by this much

# The calibration terms that are reported once they are surely past a limit. The text takes the term, its negative,
# its exponential and the inverse of that, and the term in degrees.
FAR_OFF = {
    0: (Sensor.ODOMETRY, "scale", 0.1, "its distances are {3:.2f} times the true ones; check the wheel radius"),
    2: (Sensor.ODOMETRY, "turn scale", 0.2, "its turns are {3:.2f} times the true ones; check the track width"),
    4: (Sensor.CAMERA, "scale", 0.15, "it seems {2:.2f} times as high as its mount says; check the height"),
    5: (Sensor.CAMERA, "yaw", 0.05, "it points {4:+.1f}° from its mount's yaw; check the mount"),
    6: (Sensor.CAMERA, "turn scale", 0.08, "its turns are {3:.2f} times the true ones; check the focal length"),
    8: (Sensor.CAMERA, "delay", 0.1, "its stamps are {0:+.2f} s off; add {1:.2f} to robot.camera_time_offset_s"),
    9: (Sensor.GNSS, "delay", 0.1, "its stamps are {0:+.2f} s off; stamp each fix with the time of its solution"),
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Any thread may read it. Corrections reach its pose gradually, so that a planner never sees the map twitch."""

    motion: Motion
    time_s: float
    state: Gaussian  # the pose and the calibration
    risk: np.ndarray  # covers the accounts that were not chosen
    window: SearchWindow
    lag: tuple[float, np.ndarray] = (0.0, np.zeros(3))  # at this time, the output less the estimate
    jumps: tuple[float, int] = (-math.inf, 0)  # when the pose last jumped, and how often it has

    @property
    def heading_known(self) -> bool:
        return self.state.covariance[2, 2] < LOST_HEADING_RAD**2

    def following(self, before: Snapshot, now_s: float) -> Snapshot:
        """A large correction goes through at once and is counted, but not while the heading is still being found."""
        if before.state is self.state:
            return replace(self, lag=before.lag, jumps=before.jumps)
        lag, (jumped_s, jumps) = (
            before._lag_at(now_s) + before._pose_at(now_s).offset_from(self._pose_at(now_s)),
            before.jumps,
        )
        if math.hypot(*lag[:2]) < JUMP_M and abs(lag[2]) < JUMP_RAD:
            return replace(self, lag=(now_s, lag * before.heading_known), jumps=before.jumps)
        shifted = math.hypot(*lag[:2]) > JUMP_M and (before.heading_known or self.state.axes_m[0] < JUMP_M)
        counts = shifted or before.state.sigmas[2] < JUMP_RAD / 2
        return replace(self, jumps=(now_s, jumps + (now_s - jumped_s > OUTAGE_S)) if counts else before.jumps)

    def estimate(self, stamp_ns: int, health: Health) -> Estimate:
        time_s = self.motion.seconds(stamp_ns)
        pose, lag = self._pose_at(time_s), self._lag_at(time_s)
        pose = Gaussian(pose.mean + lag, pose.covariance + self.risk + np.outer(lag, lag))
        velocity, rate, variances = self.motion.velocity(time_s)
        twist, odom_T_base = np.append(pair(velocity), rate), self.motion.odom_T_base(time_s)
        variances = variances[[0, 0, 1]] + (USUAL[0] * twist) ** 2 + 1e-6
        return Estimate(stamp_ns, pose.pose, pose.covariance, odom_T_base, health, twist, variances)

    def coming_windows(self) -> list[SearchWindow]:
        velocity = self.motion.velocity(self.time_s, 1.0)[0] * self.heading_known
        return [replace(self.window, centre=self.window.centre @ Pose2(*pair(s * velocity))) for s in LOOK_AHEAD_S]

    def _pose_at(self, time_s: float) -> Gaussian:
        blend = self.motion.blend(self.time_s, time_s)
        return Transition(blend, self.heading_known, self.state.mean[CALIBRATION]).carry(self.state)

    def _lag_at(self, time_s: float) -> np.ndarray:
        return self.lag[1] * math.exp(-max(time_s - self.lag[0], 0.0) / SETTLE_S)


class Diagnosis:
    """The state, its reason and the faults. Each fault is logged when it begins."""

    def __init__(self, motion: Motion, monitor: SensorMonitor) -> None:
        self._motion, self._monitor = motion, monitor
        self.imagery_problem = self._image_problem = ""
        self._image_s = self._good_image_s = 0.0
        self._matched = Increment(-math.inf)  # where on the path a match was last believed
        self._followed: np.ndarray | None = None  # where in the map the images last showed motion
        self._offset = np.zeros(3)  # weighted sums of the east and north from the lock to GNSS, and of the weights
        self._claimed_m = 0.0  # the receiver's widest claim in those sums
        self._followed_s = 0.0
        self._faults: dict[tuple[Sensor, str], Fault] = {}

    def add_image(self, time_s: float, problem: str, followed: bool) -> None:
        self._image_s, self._image_problem = time_s, problem or self._image_problem
        self._good_image_s = self._good_image_s if problem else time_s
        self._followed, self._followed_s = (None, time_s) if followed else (self._followed, self._followed_s)

    def add_match(self, where: Increment, to_gnss: np.ndarray, weight: float) -> None:
        self._matched, self._followed = where, None
        self._offset = self._offset * (1 - weight / 2) + weight * np.append(to_gnss[:2], 1)

    def health(self, now_s: float, hypothesis: Hypothesis, test: LockTest, snapshot: Snapshot) -> Health:
        memory, position = hypothesis.memory, snapshot.state.mean[:2]
        # One good camera is enough, and one bad frame is nothing.
        blindness = self._image_problem if self._image_s - self._good_image_s > SILENCE_S else ""
        blindness = "no usable images are arriving" if now_s - self._image_s > OUTAGE_S else blindness
        self._followed = position if self._followed is None or blindness else self._followed
        if memory.claimed_m < self._claimed_m / 2:  # a better solution does not answer for the last one's error
            self._offset, self._claimed_m = np.zeros(3), 0.0
        self._claimed_m = max(self._claimed_m, memory.claimed_m)
        offset = self._offset[:2] / self._offset[2] if test.log_odds > 0 and self._offset[2] > 1 else None
        faults = [
            *self._monitor.faults.values(),
            *self._far_off(hypothesis),
            *_gnss_faults(memory.fix and replace(memory.fix, claimed_m=memory.claimed_m), memory.jump, offset),
        ]
        if math.dist(position, self._followed) > 2 * TRACKING_M and now_s - self._followed_s > SILENCE_S:
            text = f"its images do not show the ground moving as the robot does; {ADVICE[Sensor.CAMERA]}"
            faults.append(Fault(Sensor.CAMERA, "unfollowed", text))
        for fault in faults:
            if (fault.sensor, fault.kind) not in self._faults:
                logger.warning("%s", fault)
        self._faults = {(fault.sensor, fault.kind): fault for fault in faults}
        if self._faults.keys() & {(Sensor.CAMERA, kind) for kind in ("excluded", "disputed")}:
            blindness = "the camera's motion disagrees with the other sensors"

        has_gnss, since = now_s - memory.used_s < OUTAGE_S, self._matched.to(self._motion.place(snapshot.time_s).sample)
        unmatched_m = max(since.distance_m, since.new_ground_m) + 2 * math.sqrt(abs(since.variance_m2))
        if blindness or self.imagery_problem:
            state, reason = State.GNSS_ONLY, blindness or self.imagery_problem
        elif test.log_odds > 0 and unmatched_m + self._monitor.unresolved[0] + abs(memory.unconfirmed) < TRACKING_M:
            aside = "; no GNSS" if not has_gnss else "; GNSS has jumped" if memory.jump else ""
            state, reason = State.TRACKING, f"the view matches the imagery{aside}"
        elif (Sensor.CAMERA, "unfollowed") in self._faults:
            state, reason = State.GNSS_ONLY, "the camera does not show the ground"
        elif test.log_odds > 0:
            state, reason = State.SEARCHING, "the view has stopped matching the imagery"
        elif test.searched_m > MEMORY_M:
            state, reason = State.GNSS_ONLY, "the view matches no place nearby: the imagery may be old, offset or wrong"
        else:
            state, reason = State.SEARCHING, "no place has won yet"
        if not snapshot.heading_known:
            reason += "; the heading is unknown until the robot has moved"
        if not has_gnss and state is not State.TRACKING:
            state, reason = State.DEAD_RECKONING, f"no GNSS, and {reason}"
        rtk_offset_m = (offset[0], offset[1]) if offset is not None and memory.fix and memory.fix.rtk else None
        return Health(state, reason, snapshot.jumps[1], tuple(faults), rtk_offset_m)

    def _far_off(self, hypothesis: Hypothesis) -> list[Fault]:
        state, wrong, _ = hypothesis.solution()
        terms, faults = state.marginal(CALIBRATION), []
        for term, (sensor, kind, limit, text) in FAR_OFF.items():
            value = terms.mean[term]
            found = wrong[term] > 0.99 and abs(value) > max(limit, 5 * terms.sigmas[term])
            if found or ((sensor, kind) in self._faults and abs(value) > limit / 2):
                text = text.format(value, -value, math.exp(value), math.exp(-value), math.degrees(value))
                faults.append(Fault(sensor, kind, f"{text}. This is allowed for meanwhile"))
        return faults


def _gnss_faults(fix: LocalFix | None, jump: complex, offset: np.ndarray | None) -> list[Fault]:
    advice = ADVICE[Sensor.GNSS]
    if jump:
        return [Fault(Sensor.GNSS, "jump", f"it has jumped by {abs(jump):.1f} m, which is left out; {advice}")]
    if fix is None or offset is None or math.hypot(*offset) < 4 * fix.claimed_m + IMAGERY_TOLERANCE_M:
        return []
    text = (
        f"it claims {fix.claimed_m:.2g} m, but lies {math.hypot(*offset):.1f} m from where the imagery shows the robot"
    )
    shift = f"add {offset[0]:.1f} to imagery.offset_east_m and {offset[1]:.1f} to imagery.offset_north_m"
    return [Fault(Sensor.GNSS, "offset", f"{text}; {advice}" + f". If RTK is right, {shift}" * fix.rtk)]
