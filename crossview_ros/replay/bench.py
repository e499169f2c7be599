"""The time of one whole matching update, from JPEG to pose graph, on a simulated drive."""

from __future__ import annotations

import resource
import time
from collections import defaultdict
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import transformers

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.cameras import Camera
from crossview_ros.imagery.opening import open_imagery
from crossview_ros.localizer import Localizer
from crossview_ros.matching.default import DefaultMatcher
from crossview_ros.matching.loading import load_matcher
from crossview_ros.measurements import Frame
from crossview_ros.messages.bags import Bag
from crossview_ros.messages.inputs import Inputs
from crossview_ros.messages.playback import measurements
from crossview_ros.messages.topics import TopicChoice, choose_topics
from crossview_ros.settings import Settings
from crossview_ros.settings.imagery import ImagerySettings
from crossview_ros.simulation.drive import DEFAULT_RIG, simulate_drive
from crossview_ros.simulation.recording import RecordedDrive, write_recording
from crossview_ros.simulation.scene import Scene

SPEED_M_S = 10.0
MAP_STAGE = "map encoding"
_FRAME_STAGES = ("JPEG decode", "mosaic and visual odometry")
_OTHER_FRAMES = "other frames"  # those that lead to no match; their number depends on the camera's rate
_CAMERA = Camera(1280, 720, 640.0, 640.0, 639.5, 359.5)
_SETTLING = 15  # updates that go to finding the lock and warming up


class _Laps:
    """Seconds by stage, gathered over all that happens between one match and the next."""

    def __init__(self) -> None:
        self.updates: list[dict[str, float]] = [defaultdict(float)]
        self._since_s = time.perf_counter()

    def lap(self, stage: str | None) -> None:
        now_s = time.perf_counter()
        if stage:
            self.updates[-1][stage] += now_s - self._since_s
        self._since_s = now_s

    def set_frame_aside(self) -> None:
        self.updates[-1][_OTHER_FRAMES] += sum(self.updates[-1].pop(stage) for stage in _FRAME_STAGES)


def bench(settings: Settings, length_m: float, seed: int) -> dict[str, Any]:
    """Milliseconds for each stage and for the whole. Map encoding comes in bursts, so it is shared out evenly.

    An update holds its keyframe. A cycle also holds the frames since the last one: it is all the work there is.
    """
    matcher = load_matcher(settings.model)
    laps = _Laps()
    if isinstance(matcher, DefaultMatcher):
        matcher.warm_up()
        if matcher.device.type == "cpu":
            matcher.on_stage = laps.lap
    with TemporaryDirectory() as folder:
        with get_context("spawn").Pool(1) as pool:  # so that the simulator's memory does not count as ours
            files = pool.apply(_record, (Path(folder), length_m, seed))
        imagery = open_imagery(ImagerySettings(source=str(files.imagery)))
        _drive(files.bag, Localizer(settings, matcher, imagery), settings, laps)
        imagery.close()
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    if not (updates := laps.updates[_SETTLING:-1]):
        raise CrossviewError(f"a drive of {length_m:g} m gave too few matches to time; give a larger --length")
    stages_ms = {stage: 1e3 * np.array([update.get(stage, 0) for update in updates]) for stage in updates[0]}
    others_ms = 1e3 * np.array([update.get(_OTHER_FRAMES, 0) for update in updates])
    stages_ms.pop(_OTHER_FRAMES, None)
    stages_ms[MAP_STAGE][:] = stages_ms[MAP_STAGE].mean()
    total_ms = np.sum(list(stages_ms.values()), axis=0)
    return {
        "device": str(getattr(matcher, "device", "")),
        "precision": str(getattr(matcher, "dtype", "")).removeprefix("torch."),
        "threads": torch.get_num_threads(),
        "updates": len(updates),
        "stages_ms": {stage: _figures(times_ms) for stage, times_ms in stages_ms.items()},
        "update_ms": _figures(total_ms)["median"],
        "update_p99_ms": _figures(total_ms)["p99"],
        "cycle_ms": _figures(total_ms + others_ms)["median"],
        "cycle_p99_ms": _figures(total_ms + others_ms)["p99"],
        "peak_memory_mb": round(peak_mb),
        "yardstick_ms": _yardstick_ms(),
    }


def _record(folder: Path, length_m: float, seed: int) -> RecordedDrive:
    rigs = [replace(DEFAULT_RIG, camera=_CAMERA)]
    return write_recording(folder, simulate_drive(Scene(seed), speed_m_s=SPEED_M_S, length_m=length_m, rigs=rigs))


def _drive(path: Path, localizer: Localizer, settings: Settings, laps: _Laps) -> None:
    with Bag(path) as bag:
        topics = choose_topics(bag.kinds, TopicChoice())
        received = list(measurements(bag, topics, Inputs(settings.robot, list(topics.cameras), print)))
    laps.lap(None)
    while received:
        if isinstance(measurement := received.pop(0), Frame):
            measurement.rgb  # noqa: B018 (this decodes it)
            laps.lap(_FRAME_STAGES[0])
        query = localizer.add(measurement)
        laps.lap(_FRAME_STAGES[1] if isinstance(measurement, Frame) else "pose graph")
        if isinstance(measurement, Frame) and not query:
            laps.set_frame_aside()
        if query:
            localizer.prepare()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            laps.lap(MAP_STAGE)
            match = localizer.match(query)
            laps.lap("search" if "encoder" in laps.updates[-1] else "network and search")
            localizer.add_match(query, match)
            localizer.estimate()
            laps.lap("pose graph")
            laps.updates.append(defaultdict(float))


def _yardstick_ms() -> float:
    """One eager fp32 ResNet-50 pass over 1×3×512×512 on the CPU. Figures in yardsticks carry between machines."""
    resnet = transformers.ResNetModel(transformers.ResNetConfig()).eval()
    image, times_s = torch.randn(1, 3, 512, 512), []
    with torch.inference_mode():
        for _ in range(12):
            started_s = time.perf_counter()
            resnet(image)
            times_s.append(time.perf_counter() - started_s)
    return _figures(1e3 * np.array(times_s[3:]))["median"]


def _figures(times_ms: np.ndarray) -> dict[str, float]:
    return {"median": round(float(np.median(times_ms)), 2), "p99": round(float(np.percentile(times_ms, 99)), 2)}
