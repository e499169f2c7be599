"""What RViz shows. Each message is built only while someone subscribes, and never on the executor."""

from __future__ import annotations

import math
import time
from collections import deque
from functools import partial

from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import OccupancyGrid, Path
from rclpy.node import Node
from sensor_msgs.msg import Image
from visualization_msgs.msg import MarkerArray

from crossview_ros.drawing.likelihood import heat
from crossview_ros.drawing.match import draw_match, match_grid
from crossview_ros.estimate import Estimate
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.poses import Pose2
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.matching.interface import Match, Query
from crossview_ros.messages.outputs import Outputs
from crossview_ros.node.inlet import LATCHED
from crossview_ros.node.rviz_messages import imagery_markers, likelihood_grid
from crossview_ros.node.worker import Worker

TRACK_STEP_M = 0.5
TRACK_POSES = 2000
IMAGERY_M_PER_PX, IMAGERY_PX = 0.2, 640
IMAGERY_MOVE_M = 25.0  # the square is drawn anew when the robot is this far from its middle
IMAGERY_RETRY_S = 5.0


class Track:
    """The last kilometre or so."""

    def __init__(self, node: Node, topic: str, outputs: Outputs) -> None:
        self.publisher = node.create_publisher(Path, topic, 1)
        self.poses: deque[PoseStamped] = deque(maxlen=TRACK_POSES)
        self._outputs = outputs

    def add(self, stamp_ns: int, pose: Pose2) -> None:
        last = self.poses[-1].pose.position if self.poses else None
        if not last or math.hypot(pose.x - last.x, pose.y - last.y) >= TRACK_STEP_M:
            self.poses.append(self._outputs.stamped_pose(stamp_ns, pose))


class Views:
    def __init__(self, node: Node, outputs: Outputs, imagery: ImagerySource) -> None:
        self.track, self.gnss_track = Track(node, "~/path", outputs), Track(node, "~/gnss_path", outputs)
        self._outputs, self._imagery = outputs, imagery
        self._markers = node.create_publisher(MarkerArray, "~/imagery", LATCHED)
        self._likelihood = node.create_publisher(OccupancyGrid, "~/likelihood", 1)
        self._debug_image = node.create_publisher(Image, "~/debug_image", 1)
        # Apart, so that a silent tile server holds up only what needs it.
        self._drawing, self._reading = Worker("drawing", background=True), Worker("drawing imagery", background=True)
        self._shown: tuple[LocalFrame, Pose2, float] | None = None  # and when to read it again
        self._serial = 0

    def show(self, estimate: Estimate, frame: LocalFrame) -> None:
        for track in (self.track, self.gnss_track):
            if track.publisher.get_subscription_count():
                path = self._outputs.path(estimate.stamp_ns, track.poses)
                self._drawing.submit(partial(track.publisher.publish, path), track.publisher.topic)
        if self._markers.get_subscription_count():
            self._reading.submit(partial(self._show_imagery, estimate, frame), "imagery")

    def show_match(self, query: Query, match: Match | None, frame: LocalFrame, caption: str) -> None:
        if match and self._likelihood.get_subscription_count():
            self._drawing.submit(partial(self._show_likelihood, match), "likelihood")
        if self._debug_image.get_subscription_count():
            self._reading.submit(partial(self._show_debug_image, query, match, frame, caption), "debug image")

    def clear(self) -> None:
        self.track.poses.clear()
        self.gnss_track.poses.clear()
        self._shown = None  # RViz forgets its markers when time jumps back

    def close(self) -> None:
        self._drawing.close()
        self._reading.close()

    def _show_imagery(self, estimate: Estimate, frame: LocalFrame) -> None:
        pose = estimate.map_T_base
        if shown := self._shown:
            shown_frame, middle, again_s = shown
            if shown_frame is frame and math.dist(middle.xy, pose.xy) < IMAGERY_MOVE_M and time.monotonic() < again_s:
                return
        grid = Grid.around(pose.x, pose.y, IMAGERY_M_PER_PX, IMAGERY_PX)
        patch = self._imagery.read(frame, grid)
        self._shown = frame, pose, time.monotonic() + IMAGERY_RETRY_S if patch.problem else math.inf
        self._serial += 1
        header = self._outputs.header(0)  # at any time: it stands in the map
        self._markers.publish(imagery_markers(header, patch, grid, self._imagery.credit, self._serial))

    def _show_likelihood(self, match: Match) -> None:
        header = self._outputs.header(match.query.stamp_ns)
        self._likelihood.publish(likelihood_grid(header, heat(match), match.scores.grid))

    def _show_debug_image(self, query: Query, match: Match | None, frame: LocalFrame, caption: str) -> None:
        grid = match_grid(query.window)
        rgb = draw_match(query, match, self._imagery.read(frame, grid), grid, caption, self._imagery.credit)
        self._debug_image.publish(self._outputs.image(query.stamp_ns, rgb))
