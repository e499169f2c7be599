"""What the doctor learns by running the localizer: which sensors the others contradict."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from crossview_ros.errors import CrossviewError
from crossview_ros.estimate import Fault, Sensor, State
from crossview_ros.ground.motion import SCALE
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.localizer import Localizer
from crossview_ros.matching.interface import Matcher
from crossview_ros.measurements import Measurement
from crossview_ros.replay.findings import Finding, Level
from crossview_ros.settings import Settings

HARMFUL = {"excluded", "disputed", "unfollowed", "offset"}  # the localizer makes up for the other kinds in full


@dataclass(frozen=True)
class Comparison:
    findings: tuple[Finding, ...] = ()
    wheel_scale: float | None = 1.0  # true metres for each one that the odometry reports; None if it has failed


def compare_sensors(
    measurements: Iterable[Measurement], settings: Settings, matcher: Matcher, imagery: ImagerySource | None
) -> Comparison:
    """Without imagery, wheels, images and GNSS still check each other."""
    localizer = Localizer(settings, matcher, imagery)
    faults: dict[tuple[Sensor, str], Fault] = {}
    tracked, offset_m, logger = False, None, logging.getLogger("crossview_ros.fusion")
    level = logger.level
    logger.setLevel(logging.ERROR)  # the findings say it
    try:
        for measurement in measurements:
            with suppress(CrossviewError):  # a bad image is counted elsewhere
                if query := localizer.add(measurement):
                    localizer.prepare()
                    localizer.add_match(query, localizer.match(query))
            health = localizer.health
            faults |= {(fault.sensor, fault.kind): fault for fault in health.faults}
            tracked, offset_m = tracked or health.state is State.TRACKING, health.rtk_offset_m or offset_m
    finally:
        logger.setLevel(level)

    settled = any(kind == "excluded" for _, kind in faults)
    findings = [
        Finding(Level.FAULT if fault.kind in HARMFUL else Level.WARNING, fault.sensor.value, fault.text)
        for fault in faults.values()
        if not (settled and fault.kind == "disputed")
    ]
    if not findings:
        lock = "the view locked on to the imagery" if tracked else "a check against the imagery needs a lock"
        findings.append(Finding(Level.OK, "sensors", f"none contradicts the others; {lock}"))
    if offset_m:
        text = f"RTK lies {offset_m[0]:.2f} m east and {offset_m[1]:.2f} m north of the imagery"
        findings.append(Finding(Level.OK, "sensors", text))
    wheels = {kind for sensor, kind in faults if sensor is Sensor.ODOMETRY}
    scale = math.exp(localizer.epoch.motion.calibration[SCALE]) if wheels else 1.0
    return Comparison(tuple(findings), None if wheels & HARMFUL and settled else scale)
