"""The node's output topics, written as a replay passes."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from crossview_ros.messages.bags import BagWriter, bag_message
from crossview_ros.messages.outputs import Outputs
from crossview_ros.replay.result import Step
from crossview_ros.settings import Settings
from crossview_ros.settings.files import NODE_NAME


@contextmanager
def output_bag(path: Path, settings: Settings) -> Iterator[Callable[[Step], None]]:
    """One MCAP file, which appears only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=path.parent) as drafts:
        with BagWriter(Path(drafts, "bag")) as writer:
            yield _Publisher(writer, settings).add
        next(Path(drafts, "bag").glob("*.mcap")).replace(path)


class _Publisher:
    def __init__(self, writer: BagWriter, settings: Settings) -> None:
        self._writer, self._settings = writer, settings
        self._outputs = Outputs(bag_message, settings.output.map_frame, settings.robot.base_frame)
        self._previous: Step | None = None

    def add(self, step: Step) -> None:
        outputs, estimate, previous, names = self._outputs, step.estimate, self._previous, self._settings.output
        stamp_ns, self._previous = estimate.stamp_ns, step
        if previous is None or previous.local_frame is not step.local_frame:
            self._writer.write(f"/{NODE_NAME}/datum", stamp_ns, outputs.datum(step.local_frame, stamp_ns), latched=True)
        # Both edges, so that the file can be viewed by itself.
        edges = [
            (names.map_frame, names.odom_frame, estimate.map_T_odom),
            (names.odom_frame, self._settings.robot.base_frame, estimate.odom_T_base),
        ]
        messages = {
            f"/{NODE_NAME}/pose": outputs.pose(estimate),
            f"/{NODE_NAME}/fix": outputs.fix(estimate, step.local_frame),
            f"/{NODE_NAME}/odometry": outputs.odometry(estimate),
            f"/{NODE_NAME}/match": outputs.match(step.constraint) if step.constraint else None,
            "/tf": outputs.tf(stamp_ns, edges),
            "/diagnostics": outputs.diagnostics(stamp_ns, estimate.health),
        }
        for topic, message in messages.items():
            if message:
                self._writer.write(topic, stamp_ns, message)
