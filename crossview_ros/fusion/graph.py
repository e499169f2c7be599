"""The fixed-lag pose graph. Time and memory for an update do not grow with the drive."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import gtsam
import numpy as np

from crossview_ros.fusion import state
from crossview_ros.fusion.gaussian import Gaussian, is_covariance, squared_distance
from crossview_ros.fusion.motion import Waypoint
from crossview_ros.fusion.state import Leg

LAG_S = 5.0
NODE_SPACING_S = 0.15  # a measurement closer than this to a node hangs on it by odometry

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Reading:
    """A measurement at one moment."""

    waypoint: Waypoint
    covariance: np.ndarray
    # From the pose at that moment and the state: the residual, and its Jacobians by each of the two.
    model: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]

    def residual(self, leg: Leg, node: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The residual, its Jacobian by the node, and its covariance with the leg's noise."""
        pose, pose_by_node = leg.pose(node)
        residual, by_pose, by_state = self.model(pose, node)
        return residual, by_pose @ pose_by_node + by_state, self.covariance + by_pose @ leg.noise @ by_pose.T


class PoseGraph:
    """A chain of nodes tied by motion, solved incrementally by GTSAM."""

    def __init__(self, waypoint: Waypoint, belief: Gaussian) -> None:
        self.waypoint = waypoint  # of the newest node
        self.restart(belief)

    @property
    def heading_known(self) -> bool:
        return self.belief.yaw_sigma_rad < state.LOST_HEADING_RAD

    def restart(self, belief: Gaussian) -> None:
        """Begin again from a belief about the newest node."""
        parameters = gtsam.ISAM2Params()
        parameters.setFactorization("QR")  # sigmas span eight orders of magnitude
        parameters.findUnusedFactorSlots = True  # or the factor list grows for ever
        self.belief = belief
        self._smoother = gtsam.IncrementalFixedLagSmoother(LAG_S, parameters)
        self._nodes = deque([(0, self.waypoint)])
        noise = gtsam.noiseModel.Gaussian.Covariance(belief.covariance, False)
        self._update([gtsam.PriorFactorVector(0, belief.mean, noise)], belief.mean)

    def leg_to(self, waypoint: Waypoint) -> Leg:
        return Leg(self.waypoint, waypoint, self.heading_known)

    def innovation(self, reading: Reading) -> tuple[np.ndarray, float]:
        """Measured less expected, and its χ²."""
        leg = self.leg_to(reading.waypoint)
        expected = self.belief
        if leg.elapsed_s > NODE_SPACING_S:
            mean, jacobian = leg.state(expected.mean)
            expected = Gaussian(mean, jacobian @ expected.covariance @ jacobian.T + np.diag(leg.state_sigmas() ** 2))
            leg = Leg(reading.waypoint, reading.waypoint, leg.heading_known)
        residual, jacobian, noise = reading.residual(leg, expected.mean)
        return -residual, squared_distance(residual, jacobian @ expected.covariance @ jacobian.T + noise)

    def add(self, waypoint: Waypoint, reading: Reading | None = None) -> None:
        """Extend the chain to a moment, and take in a measurement at the node nearest to its own time."""
        factors, newest = [], None
        before = self.waypoint
        if waypoint.time_s - before.time_s > NODE_SPACING_S:
            key, leg = self._nodes[-1][0], self.leg_to(waypoint)
            factors.append(_motion_factor(key, leg))
            newest = leg.state(self.belief.mean)[0]
            self.waypoint = waypoint
            self._nodes.append((key + 1, waypoint))
            while self._nodes[0][1].time_s < waypoint.time_s - 0.9 * LAG_S:
                self._nodes.popleft()
        try:
            if reading:
                key, node = min(self._nodes, key=lambda entry: abs(entry[1].time_s - waypoint.time_s))
                factors.append(_factor(key, Leg(node, waypoint, self.heading_known), reading, self.belief.mean))
            self._update(factors, newest)
            self.belief = self._solution()
        except (RuntimeError, IndexError, np.linalg.LinAlgError) as error:
            logger.warning("A measurement broke the pose graph and was dropped: %s", str(error).strip().split("\n")[0])
            self.waypoint = before
            self.restart(self.belief)

    def _update(self, factors: Sequence[gtsam.NonlinearFactor], newest: np.ndarray | None) -> None:
        graph, values = gtsam.NonlinearFactorGraph(), gtsam.Values()
        times = gtsam.FixedLagSmootherKeyTimestampMap()
        for factor in factors:
            graph.add(factor)
        if newest is not None:
            key, waypoint = self._nodes[-1]
            values.insert(key, newest)
            times.insert((key, waypoint.time_s))
        self._smoother.update(graph, values, times)

    def _solution(self) -> Gaussian:
        key = self._nodes[-1][0]
        belief = Gaussian(self._smoother.calculateEstimate().atVector(key), self._smoother.marginalCovariance(key))
        if not (np.isfinite(belief.mean).all() and is_covariance(belief.covariance)):
            raise RuntimeError("the solution is not finite")
        return belief


def _motion_factor(key: int, leg: Leg) -> gtsam.CustomFactor:
    def error(_: gtsam.CustomFactor, values: gtsam.Values, jacobians: list[np.ndarray] | None) -> np.ndarray:
        expected, jacobian = leg.state(values.atVector(key))
        if jacobians is not None:
            jacobians[0], jacobians[1] = jacobian, -np.eye(state.SIZE)
        return expected - values.atVector(key + 1)

    return gtsam.CustomFactor(gtsam.noiseModel.Diagonal.Sigmas(leg.state_sigmas(), False), [key, key + 1], error)


def _factor(key: int, leg: Leg, reading: Reading, guess: np.ndarray) -> gtsam.CustomFactor:
    def error(_: gtsam.CustomFactor, values: gtsam.Values, jacobians: list[np.ndarray] | None) -> np.ndarray:
        residual, jacobian = reading.residual(leg, values.atVector(key))[:2]
        if jacobians is not None:
            jacobians[0] = jacobian
        return residual

    noise = gtsam.noiseModel.Gaussian.Covariance(reading.residual(leg, guess)[2], False)
    return gtsam.CustomFactor(noise, [key], error)
