"""Drives through the localizer with made-up matches and image motion, so that each fault can be dealt at will."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from crossview_ros.estimate import State
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2, rotation, wrap_rad
from crossview_ros.ground.observer import Observation
from crossview_ros.ground.visual_odometry import Step
from crossview_ros.localizer import Localizer
from crossview_ros.matching.interface import Match, PoseScores
from crossview_ros.measurements import Frame, Odometry
from crossview_ros.settings import Settings
from crossview_ros.settings.fusion import FusionSettings
from crossview_ros.simulation.drive import SITE, START_NS, Drive, simulate_drive

BENDS = np.array([[0.0, 0], [50, 10], [70, 50], [120, 60], [140, 20], [190, 20]])
STRAIGHT = np.array([[0.0, 0], [160, 120]])
AT_SITE = Settings(fusion=FusionSettings(datum=SITE))
IMAGERY = object()  # made-up matches read none


def drive_along(route=BENDS, **options):
    return simulate_drive(SimpleNamespace(route=route), **options)


def with_turns(drive, change):
    """The drive's measurements, with each turn that the wheels report passed through `change`."""
    pose, before, changed = Pose2(), None, []
    for measurement in drive.measurements:
        if isinstance(measurement, Odometry):
            step = (before or measurement).odom_T_base.inverse() @ measurement.odom_T_base
            before, pose = measurement, pose @ replace(step, yaw_rad=change(step.yaw_rad))
            measurement = replace(measurement, odom_T_base=pose)
        changed.append(measurement)
    return changed


def seconds(stamp_ns):
    return (stamp_ns - START_NS) / 1e9


def exposure_ns(frame):
    """When a simulated frame was really taken, whatever its stamp says."""
    arguments = getattr(frame.decode, "args", ())
    if arguments and isinstance(arguments[0], Frame):  # a fault has changed its picture
        return exposure_ns(arguments[0])
    return arguments[2] if arguments and isinstance(arguments[0], Drive) else frame.stamp_ns


@dataclass(frozen=True)
class Peak:
    pose: Pose2
    height: float = 7.0
    along_m: float = 0.6  # large for a ridge along the road


def true_peak(time_s, truth):
    return [Peak(truth)]


class PeakMatcher:
    """Scores with peaks wherever `peaks(time_s, truth)` puts them, off by an error that neighbouring views share."""

    needs_heading = needs_calibration = False
    problem = ""

    def __init__(self, drive, peaks=true_peak):
        self.drive, self.peaks, self.prepared, self.queries = drive, peaks, [], []

    def on(self, imagery, frame):
        self.frame = frame
        return self

    def prepare(self, window):
        self.prepared.append((self.frame, window))

    def match(self, query):
        self.queries.append(query)
        window, truth = query.window, self.drive.pose_at(exposure_ns(query.frame))
        peaks = self.peaks(seconds(query.stamp_ns), truth)
        if peaks is None:
            return None
        grid = Grid.around(window.centre.x, window.centre.y, 0.8, 2 * math.ceil(window.radius_m / 0.8) + 1)
        reach = math.ceil(window.yaw_range_rad / math.radians(4))
        yaws = (window.centre.yaw_rad + math.radians(4) * np.arange(-reach, reach + 1))[:90]
        lattice = np.stack(np.broadcast_arrays(grid.xs, grid.ys[:, None], yaws[:, None, None]), -1)
        phase = (truth.x + truth.y) / 6
        error = Pose2(0.25 * math.sin(phase), 0.2 * math.cos(1.3 * phase), math.radians(0.6) * math.sin(0.7 * phase))
        scores = np.full(lattice.shape[:3], -3.0)
        for peak in peaks:
            pose = peak.pose @ error
            along, across = np.moveaxis((lattice[..., :2] - pose.xy) @ rotation(pose.yaw_rad), -1, 0)
            turn = wrap_rad(lattice[..., 2] - pose.yaw_rad)
            distance = (along / peak.along_m) ** 2 + (across / 0.6) ** 2 + (turn / math.radians(2.5)) ** 2
            scores = np.maximum(scores, peak.height - distance / 2)
        prior = np.exp(-0.5 * ((lattice[..., :2] - window.centre.xy) ** 2).sum(-1) / window.sigma_m**2)
        mass = (np.exp(scores) * prior / prior.sum()).ravel()
        poses = lattice.reshape(-1, 3)
        covariance = np.cov(poses.T, aweights=mass, ddof=0) + np.diag([0.01, 0.01, 1e-4])
        volume = PoseScores(scores.astype(np.float32), yaws, grid)
        return Match(query, volume, Pose2(*mass @ poses / mass.sum()), covariance, mass.sum() / (1 + mass.sum()))


class TrueObserver:
    """Image motion from the truth, with the scale error of a mismeasured height. It decodes nothing."""

    def __init__(self, drive, settings, motion, problem=lambda time_s: "", seen=lambda time_s, step: step):
        self.drive, self.motion, self.problem, self.seen = drive, motion, problem, seen
        self.last, self.rng = None, np.random.default_rng(0)

    def observe(self, frame):
        last, self.last = self.last, frame
        if (problem := self.problem(seconds(frame.stamp_ns))) or last is None:
            return Observation(frame.stamp_ns, problem)
        true = self.drive.pose_at(exposure_ns(last)).inverse() @ self.drive.pose_at(exposure_ns(frame))
        sigmas = np.array([0.02, 0.01, 1e-3])
        motion = Pose2(1.04 * true.x, 1.04 * true.y, true.yaw_rad) @ Pose2(*self.rng.normal(0, sigmas))
        motion = self.seen(seconds(frame.stamp_ns), motion)
        return Observation(
            frame.stamp_ns, "", motion and Step(last.stamp_ns, frame.stamp_ns, motion, np.diag(sigmas**2))
        )

    def stitch(self, frame):
        self.stamp_ns, self.placement = frame.stamp_ns, self.motion.place(self.motion.exposure_s(frame.stamp_ns))

    def snapshot(self):
        return None


def observing(drive, **options):
    return patch("crossview_ros.localizer.GroundObserver", partial(TrueObserver, drive, **options))


@dataclass
class Run:
    """The estimate at each image, against the truth."""

    drive: object
    localizer: Localizer
    estimates: list = field(default_factory=list)
    constraints: list = field(default_factory=list)

    def play(self, measurements):
        for measurement in measurements:
            if query := self.localizer.add(measurement):
                self.localizer.prepare()
                if constraint := self.localizer.add_match(query, self.localizer.match(query)):
                    self.constraints.append(constraint)
            if isinstance(measurement, Frame) and (estimate := self.localizer.estimate(measurement.stamp_ns)):
                self.estimates.append(estimate)
        return self

    def between(self, start_s, end_s=math.inf):
        kept = [estimate for estimate in self.estimates if start_s <= seconds(estimate.stamp_ns) < end_s]
        return Run(self.drive, self.localizer, kept)

    @property
    def settled(self):
        return self.between(seconds(self.drive.stamps_ns[-1]) / 4)

    @property
    def errors(self):
        pairs = [(estimate.map_T_base, self.drive.pose_at(estimate.stamp_ns)) for estimate in self.estimates]
        return np.array([[*(ours.xy - true.xy), wrap_rad(ours.yaw_rad - true.yaw_rad)] for ours, true in pairs])

    @property
    def covariances(self):
        return np.array([estimate.covariance for estimate in self.estimates])

    @property
    def errors_m(self):
        return np.linalg.norm(self.errors[:, :2], axis=1)

    @property
    def rmse_m(self):
        return math.sqrt(np.mean(self.errors_m**2))

    @property
    def yaw_errors_deg(self):
        return np.degrees(np.abs(self.errors[:, 2]))

    @property
    def sigmas_m(self):
        return np.sqrt(self.covariances[:, 0, 0] + self.covariances[:, 1, 1])

    @property
    def chi2s(self):
        errors = self.errors[:, :2]
        return np.einsum("ni,nij,nj->n", errors, np.linalg.inv(self.covariances[:, :2, :2]), errors)

    @property
    def inside_95(self):
        return np.mean(self.chi2s < 5.991)

    @property
    def gnss_rmse_m(self):
        fixes = [m for m in self.drive.measurements if hasattr(m, "latitude")]
        fixes = [fix for fix in fixes if self.estimates[0].stamp_ns <= fix.stamp_ns <= self.estimates[-1].stamp_ns]
        errors = [self.drive.frame.to_xy(f.latitude, f.longitude) - self.drive.pose_at(f.stamp_ns).xy for f in fixes]
        return math.sqrt(2 * np.mean(np.square(errors)))

    @property
    def states(self):
        return {estimate.health.state for estimate in self.estimates}

    @property
    def misleading(self):
        """The share of poses that are over 2 m off, and outside their own 99.9% ellipse."""
        return np.mean((self.errors_m > 2) & (self.chi2s > 13.82))

    @property
    def faults(self):
        return {(fault.sensor.value, fault.kind) for estimate in self.estimates for fault in estimate.health.faults}

    @property
    def tracked(self):
        return self.states == {State.TRACKING}


def localize(drive, peaks=true_peak, *, measurements=None, settings=AT_SITE, matcher=None, **observer):
    with observing(drive, **observer):
        localizer = Localizer(settings, matcher or PeakMatcher(drive, peaks), IMAGERY)
        return Run(drive, localizer).play(drive.measurements if measurements is None else measurements)
