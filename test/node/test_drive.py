"""One simulated drive into the colcon-installed node, with tiles from a loopback server, seen as RViz would see it."""

import math
from contextlib import closing
from dataclasses import astuple
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import yaml
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from ros_harness import Robot, pose_of, pose_of_edge, running, to_ros
from sensor_msgs.msg import NavSatFix
from tf2_msgs.msg import TFMessage
from tile_server import TileServer

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.poses import Pose2
from crossview_ros.imagery.opening import open_imagery
from crossview_ros.matching.loading import load_matcher
from crossview_ros.messages.bags import Bag
from crossview_ros.messages.fields import stamp_ns
from crossview_ros.messages.topics import TopicChoice, choose_topics
from crossview_ros.node.inlet import LATCHED, message_class, published_topics
from crossview_ros.replay.recording import Recording
from crossview_ros.replay.run import run_replay
from crossview_ros.settings.files import read_settings_file
from crossview_ros.settings.loading import build_settings
from crossview_ros.simulation.drive import simulate_drive
from crossview_ros.simulation.recording import write_recording
from crossview_ros.simulation.scene import Scene

KEY = "s3cr3t-k3y"
LAG_NS = 700_000_000  # under two keyframes
DISPLAYS = {
    "Image": "sensor_msgs/msg/Image",
    "Map": "nav_msgs/msg/OccupancyGrid",
    "MarkerArray": "visualization_msgs/msg/MarkerArray",
    "Path": "nav_msgs/msg/Path",
    "PoseWithCovariance": "geometry_msgs/msg/PoseWithCovarianceStamped",
}


def rviz_subscriptions(config):
    for display in config["Displays"]:
        topic = display["Topic"]
        qos = QoSProfile(
            depth=1000,
            reliability=ReliabilityPolicy[topic["Reliability Policy"].upper().replace(" ", "_")],
            durability=DurabilityPolicy[topic["Durability Policy"].upper().replace(" ", "_")],
        )
        yield "/" + topic["Value"], DISPLAYS[display["Class"].removeprefix("rviz_default_plugins/")], qos


def play(robot, bag):
    """At the drive's own pace, or slower where the machine is too slow to match every keyframe."""

    def newest_ns(topic):
        return stamp_ns(robot.heard[topic][-1].header.stamp) if robot.heard[topic] else bag.start_ns

    previous_ns = bag.start_ns
    for topic, arrival_ns, message in bag.messages(robot.publishers):
        robot.spin((arrival_ns - previous_ns) / 1e9)
        if topic.endswith("compressed"):
            robot.spin(2.0, until=lambda now_ns=arrival_ns: now_ns - newest_ns("/crossview/likelihood") < LAG_NS)
        robot.publish(topic, to_ros(message))
        previous_ns = arrival_ns
    robot.wait(lambda: newest_ns("/crossview/odometry") == previous_ns)
    robot.spin(1.5)


@pytest.fixture(scope="module")
def run(installed, domain_id, tmp_path_factory):
    folder = tmp_path_factory.mktemp("drive")
    drive = simulate_drive(Scene(0, "town"), length_m=120.0, speed_m_s=5.0, antenna_xy=(-0.8, 0.3))
    files = write_recording(folder, drive)
    imagery = open_imagery(build_settings({"imagery.source": str(files.imagery)}).imagery)
    rviz = yaml.safe_load((installed.share / "config" / "localize.rviz").read_text())["Visualization Manager"]
    with TileServer(imagery, key=KEY, max_zoom=19) as tiles, Bag(files.bag) as bag, closing(Robot(domain_id)) as robot:
        parameters = yaml.safe_load((installed.share / "config" / "localize.yaml").read_text())
        parameters["/**"]["ros__parameters"]["imagery"] |= {
            "source": f"{tiles.xyz}?key={KEY}",
            "cache_folder": str(folder / "cache"),
        }
        (folder / "params.yaml").write_text(yaml.safe_dump(parameters))
        for topic, kind, qos in rviz_subscriptions(rviz):
            robot.listen(topic, message_class(kind), qos)
        robot.listen("/crossview/match", PoseWithCovarianceStamped)
        robot.listen("/crossview/odometry", Odometry)
        robot.listen("/crossview/fix", NavSatFix)
        robot.listen("/tf", TFMessage)
        topics = choose_topics(bag.kinds, TopicChoice(fix="/gnss/fix"))
        for topic in topics.names:
            robot.advertise(topic, message_class(bag.kinds[topic]))

        command = [installed.executables / "localizer", "--ros-args", "--params-file", folder / "params.yaml"]
        with running(command, folder / "log", domain_id, installed.environment()) as node:
            robot.connect()
            play(robot, bag)
            robot.listen("/crossview/datum", NavSatFix, LATCHED)  # late, as it is latched
            robot.wait(lambda: robot.heard["/crossview/datum"])
            graph = published_topics(robot.node)
            listened = dict(robot.node.get_subscriber_names_and_types_by_node("crossview", "/"))

        settings, steps = build_settings(read_settings_file(folder / "params.yaml")), []
        with closing(open_imagery(settings.imagery)) as tiled:
            run_replay(Recording(bag, topics), settings, load_matcher(settings.model), tiled, on_step=[steps.append])
    datum = robot.heard["/crossview/datum"][-1]
    return SimpleNamespace(
        drive=drive,
        imagery=imagery,
        frame=LocalFrame(datum.latitude, datum.longitude),
        heard=robot.heard,
        replayed={step.estimate.stamp_ns: step.estimate.map_T_base for step in steps},
        settled_ns=(drive.stamps_ns[0] + drive.stamps_ns[-1]) // 2,
        rviz=rviz,
        graph=graph,
        listened=listened,
        log=(folder / "log").read_text(),
        exit_status=node.returncode,
    )


def settled(run, topic):
    return {
        stamp_ns(each.header.stamp): each for each in run.heard[topic] if stamp_ns(each.header.stamp) > run.settled_ns
    }


def true_xy(run, time_ns):
    return run.frame.to_xy(*run.drive.frame.to_lat_lon(run.drive.pose_at(time_ns).xy))


def assert_true(run, poses):
    """A straight road says little about how far along it the robot is, so the bound across it is the tight one."""
    errors = [Pose2(*true_xy(run, ns), run.drive.pose_at(ns).yaw_rad).inverse() @ pose for ns, pose in poses.items()]
    along_m, across_m, yaw_rad = np.abs([astuple(error) for error in errors]).T
    rmse_m = math.sqrt(np.mean(along_m**2 + across_m**2))
    print(f"RMSE {rmse_m:.2f} m; worst {along_m.max():.2f} m along the road and {across_m.max():.2f} m across")
    assert len(poses) > 200
    assert np.hypot(along_m, across_m).max() < 1.0
    assert across_m.max() < 0.5
    assert yaw_rad.max() < math.radians(2)


def edges(run, parent):
    sent = (edge for message in run.heard["/tf"] for edge in message.transforms if edge.header.frame_id == parent)
    return {stamp_ns(edge.header.stamp): edge for edge in sent}


def test_the_pose_is_true_where_gnss_is_metres_off(run):
    assert_true(run, {time_ns: pose_of(each) for time_ns, each in settled(run, "/crossview/pose").items()})
    fixes = [each for each in run.drive.measurements if hasattr(each, "latitude") and each.stamp_ns > run.settled_ns]
    errors_m = [math.dist(run.frame.to_xy(fix.latitude, fix.longitude), true_xy(run, fix.stamp_ns)) for fix in fixes]
    assert np.mean(errors_m) > 2.0


def test_post_dated_map_to_odom_completes_the_robots_own_transform(run):
    ours, robots = edges(run, "map"), edges(run, "odom")
    assert {edge.child_frame_id for edge in ours.values()} == {"odom"}
    late = [time_ns for time_ns in robots if time_ns > run.settled_ns]
    assert_true(run, {ns: pose_of_edge(ours[ns + 200_000_000]) @ pose_of_edge(robots[ns]) for ns in late})


def test_the_node_agrees_with_replay(run):
    live = settled(run, "/crossview/pose")
    gaps_m = [math.dist(pose_of(live[ns]).xy, pose.xy) for ns, pose in run.replayed.items() if ns > run.settled_ns]
    print(f"widest gap {max(gaps_m):.2f} m")
    assert len(gaps_m) > 50
    assert max(gaps_m) < 0.5


def test_every_odometry_message_is_answered_with_the_speed_and_a_fix(run):
    odometry, fixes = settled(run, "/crossview/odometry"), settled(run, "/crossview/fix")
    assert list(odometry) == list(fixes) == [ns for ns in run.drive.stamps_ns.tolist() if ns > run.settled_ns]
    assert np.median([each.twist.twist.linear.x for each in odometry.values()]) == pytest.approx(5.0, abs=0.5)
    for time_ns, fix in fixes.items():
        assert math.dist(run.frame.to_xy(fix.latitude, fix.longitude), pose_of(odometry[time_ns]).xy) < 0.01


def test_matches_hold_the_truth_within_their_covariance(run):
    matches = settled(run, "/crossview/match")
    assert len(matches) >= 2
    for time_ns, match in matches.items():
        error = pose_of(match).xy - true_xy(run, time_ns)
        assert error @ np.linalg.solve(match.pose.covariance.reshape(6, 6)[:2, :2], error) < 13.8  # 99.9%


def test_diagnostics_reach_tracking_and_the_log_has_the_datum_but_no_key(run):
    statuses = [message.status[0] for message in run.heard["/diagnostics"]]
    assert any(status.level == status.OK and status.message.startswith("tracking") for status in statuses)
    assert f"fusion.datum: '{run.frame.latitude:.8f}, {run.frame.longitude:.8f}'" in run.log
    assert KEY not in run.log + str(statuses)


def test_ctrl_c_stops_it_cleanly(run):
    assert run.exit_status == 0
    assert "Traceback" not in run.log


def test_each_rviz_display_gets_messages_of_its_type_with_its_qos(run):
    for topic, kind, _ in rviz_subscriptions(run.rviz):
        assert run.graph[topic] == kind
        assert run.heard[topic], topic
    assert run.rviz["Global Options"]["Fixed Frame"] == run.heard["/crossview/pose"][-1].header.frame_id
    (click,) = (tool for tool in run.rviz["Tools"] if tool["Class"].endswith("SetInitialPose"))
    assert run.listened["/" + click["Topic"]["Value"]] == ["geometry_msgs/msg/PoseWithCovarianceStamped"]


def test_the_imagery_marker_shows_the_ground_under_the_robot(run):
    square = run.heard["/crossview/imagery"][-1].markers[1]
    top_left, bottom_right = square.points[0], square.points[2]
    texture = cv2.imdecode(np.array(square.texture.data, np.uint8), cv2.IMREAD_UNCHANGED)
    grid = Grid(top_left.x, top_left.y, (bottom_right.x - top_left.x) / len(texture), len(texture), len(texture))
    there = run.imagery.read(run.frame, grid)
    both = there.valid & (texture[..., 3] > 0)
    assert np.corrcoef(texture[..., 2::-1][both].ravel(), there.rgb[both].ravel())[0, 1] > 0.95
    assert both[tuple(grid.to_uv(true_xy(run, run.drive.stamps_ns[-1])).astype(int)[::-1])]


def test_the_likelihood_peaks_at_the_robot(run):
    misses_m = []
    for time_ns, grid in settled(run, "/crossview/likelihood").items():
        cell = np.array(divmod(np.argmax(grid.data), grid.info.width)[::-1]) + 0.5
        origin = grid.info.origin.position
        misses_m.append(math.dist(cell * grid.info.resolution + [origin.x, origin.y], true_xy(run, time_ns)))
    assert np.median(misses_m) < 1.0
