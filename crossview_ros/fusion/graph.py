"""The fixed-lag pose graph. Time and memory for an update do not grow with the drive."""

from __future__ import annotations

import logging
from collections import deque

import gtsam
import numpy as np

from crossview_ros.fusion.factors import CALIBRATION, LOST_HEADING_RAD, SIZE, Factor, Transition
from crossview_ros.fusion.gaussian import Gaussian, chi_squared, is_covariance
from crossview_ros.ground.motion import Motion

LAG_S = 5.0
NODE_SPACING_S = 0.15  # a measurement closer than this to a node hangs on it by odometry

logger = logging.getLogger(__name__)


class PoseGraph:
    """A chain of nodes tied by motion, solved incrementally by GTSAM. `time_s` and `belief` are the newest node's."""

    def __init__(self, motion: Motion, time_s: float, belief: Gaussian) -> None:
        self._motion, self.time_s = motion, time_s
        self.restart(belief)

    @property
    def heading_known(self) -> bool:
        return self.belief.covariance[2, 2] < LOST_HEADING_RAD**2

    def restart(self, belief: Gaussian) -> None:
        """Begin again from a belief about the newest node."""
        self.belief = belief
        self._smoother: gtsam.IncrementalFixedLagSmoother | None = None
        self._nodes = deque([(0, self.time_s)])

    def transition(self, start_s: float, end_s: float) -> Transition:
        return Transition(self._motion.blend(start_s, end_s), self.heading_known, self.belief.mean[CALIBRATION])

    def innovation(self, factor: Factor) -> tuple[np.ndarray, float]:
        """Measured less expected, and its χ²."""
        transition = self.transition(self.time_s, factor.time_s)
        residual, jacobian, noise = factor.residual(transition, self.belief.mean)
        unseen = np.diag(transition.state_sigmas() ** 2 * (np.arange(SIZE) > 2)) if factor.time_s > self.time_s else 0
        return -residual, chi_squared(residual, jacobian @ (self.belief.covariance + unseen) @ jacobian.T + noise)

    def add(self, time_s: float, factor: Factor | None = None) -> None:
        """Extend the chain to a moment, and take in a measurement at the node nearest to its own time.

        Every call to GTSAM is made from here. If one fails, the measurement is dropped and the belief kept.
        """
        before_s = self.time_s
        try:
            self.belief = self._solve(time_s, factor)
        except (RuntimeError, IndexError, ValueError, ArithmeticError) as error:
            logger.warning("A measurement broke the pose graph and was dropped: %s", str(error).strip().split("\n")[0])
            self.time_s = before_s
            self.restart(self.belief)

    def _solve(self, time_s: float, factor: Factor | None) -> Gaussian:
        graph, values, times = gtsam.NonlinearFactorGraph(), gtsam.Values(), gtsam.FixedLagSmootherKeyTimestampMap()
        if self._smoother is None:
            parameters = gtsam.ISAM2Params()
            parameters.setFactorization("QR")  # sigmas span eight orders of magnitude
            parameters.findUnusedFactorSlots = True  # or the factor list grows for ever
            self._smoother = gtsam.IncrementalFixedLagSmoother(LAG_S, parameters)
            prior = gtsam.noiseModel.Gaussian.Covariance(self.belief.covariance, False)
            graph.add(gtsam.PriorFactorVector(0, self.belief.mean, prior))
            values.insert(0, self.belief.mean)
            times.insert((0, self.time_s))
        if time_s - self.time_s > NODE_SPACING_S:
            key, transition = self._nodes[-1][0], self.transition(self.time_s, time_s)
            graph.add(_between(key, transition))
            values.insert(key + 1, transition.state(self.belief.mean)[0])
            times.insert((key + 1, time_s))
            self.time_s = time_s
            self._nodes.append((key + 1, time_s))
            while self._nodes[0][1] < time_s - 0.9 * LAG_S:
                self._nodes.popleft()
        if factor:
            key, node_s = min(self._nodes, key=lambda node: abs(node[1] - time_s))
            graph.add(_unary(key, self.transition(node_s, time_s), factor, self.belief.mean))
        self._smoother.update(graph, values, times)
        key = self._nodes[-1][0]
        belief = Gaussian(self._smoother.calculateEstimate().atVector(key), self._smoother.marginalCovariance(key))
        if not (np.isfinite(belief.mean).all() and is_covariance(belief.covariance)):
            raise RuntimeError("the solution is not finite")
        return belief


def _between(key: int, transition: Transition) -> gtsam.CustomFactor:
    def error(_: gtsam.CustomFactor, values: gtsam.Values, jacobians: list[np.ndarray] | None) -> np.ndarray:
        expected, jacobian = transition.state(values.atVector(key))
        if jacobians is not None:
            jacobians[0], jacobians[1] = jacobian, -np.eye(SIZE)
        return expected - values.atVector(key + 1)

    return gtsam.CustomFactor(gtsam.noiseModel.Diagonal.Sigmas(transition.state_sigmas(), False), [key, key + 1], error)


def _unary(key: int, transition: Transition, factor: Factor, guess: np.ndarray) -> gtsam.CustomFactor:
    def error(_: gtsam.CustomFactor, values: gtsam.Values, jacobians: list[np.ndarray] | None) -> np.ndarray:
        residual, jacobian = factor.residual(transition, values.atVector(key))[:2]
        if jacobians is not None:
            jacobians[0] = jacobian
        return residual

    noise = gtsam.noiseModel.Gaussian.Covariance(factor.residual(transition, guess)[2], False)
    return gtsam.CustomFactor(noise, [key], error)
