"""The node's field cases, with the node in this process under real rclpy. The robot drives due north at 2 m/s."""

import itertools
import math
import threading
from array import array
from contextlib import ExitStack, closing

import numpy as np
import pytest
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rclpy.qos import QoSProfile, ReliabilityPolicy
from ros_harness import pose_of, pose_of_edge, to_ros
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, NavSatFix
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage
from tile_server import TileServer

from crossview_ros.drawing.pictures import encode
from crossview_ros.estimate import Health, State
from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.observer import GroundObserver
from crossview_ros.imagery.files import write_geotiff
from crossview_ros.messages.bags import bag_message
from crossview_ros.messages.building import ros_message
from crossview_ros.messages.fields import stamp_ns
from crossview_ros.messages.outputs import Outputs
from crossview_ros.node import inlet, status, wiring
from crossview_ros.node.inlet import LATCHED
from crossview_ros.node.live import LiveLocalizer
from crossview_ros.node.parameters import read_settings
from crossview_ros.simulation.recording import camera_info

SITE = LocalFrame(47.478, 19.05666)
CAMERA = Camera(160, 90, 80.0, 80.0, 79.5, 44.5)
MAKE = Outputs(ros_message, "map", "base_link")
BEST_EFFORT = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)
KINDS = {"fix": NavSatFix, "odom": Odometry, "tf": TFMessage, "camera_info": CameraInfo, "compressed": CompressedImage}
STEP_NS, START_NS = 100_000_000, 200 * 10**9
GPS_AND_WHEELS = ("/fix", "/odom")
EVERYTHING = ("/fix", "/odom", "/camera_info", "/image")


@pytest.fixture
def start(robot, tmp_path, monkeypatch):
    """Starts the node and a publisher for each topic, whose type follows from its name."""
    monkeypatch.setattr(inlet, "SILENCE_S", 1.0)
    monkeypatch.setattr(wiring, "SETTLING_S", 0.2)
    monkeypatch.setattr(status, "PERIOD_S", 0.2)
    write_geotiff(tmp_path / "far.tif", np.full((8, 8, 3), 90, np.uint8), SITE, Grid.around(9000, 0, 0.2, 8))

    def start(topics, *remaps, qos=None, namespace="", mounted=True, connect=True, **parameters):
        for topic in (*topics, "/tf_static"):
            kind = TFMessage if topic == "/tf_static" else KINDS.get(topic.rpartition("/")[2], Image)
            robot.advertise(topic, kind, None if topic == "/tf_static" else qos)
        values = {"imagery.source": tmp_path / "far.tif", "imagery.cache_folder": tmp_path / "cache"}
        values |= {key.replace("__", "."): value for key, value in parameters.items()}
        arguments = [("-p", f"{key}:={value}") for key, value in values.items()]
        arguments += [("-r", remap) for remap in (*remaps, f"__ns:=/{namespace}")]
        node = robot.add_node("crossview", *itertools.chain(*arguments))
        stack.enter_context(closing(LiveLocalizer(node, read_settings(node))))
        private = node.get_fully_qualified_name()
        robot.listen(f"{private}/pose", PoseWithCovarianceStamped, keep=robot.heard["pose"].append)
        robot.listen(f"{private}/datum", NavSatFix, LATCHED, keep=robot.heard["datum"].append)
        robot.listen("/tf", TFMessage, keep=lambda message: robot.heard["edges"].extend(message.transforms))
        edges = [MAKE.edge(0, "base_link", "gps", (0, 0, 1), (0, 0, 0, 1))]
        edges += [MAKE.edge(0, "base_footprint", "base_link", (0.5, 0, 0.2), (0, 0, 0, 1))]
        edges += [MAKE.edge(0, "base_link", "optical", (0, 0, 1.5), (-0.5, 0.5, -0.5, 0.5))] * mounted
        robot.publish("/tf_static", TFMessage(transforms=edges))
        if connect:
            robot.connect()
        return node

    with ExitStack() as stack:
        yield start


def message_for(topic, time_ns, along_m):
    header, kind = MAKE.header(time_ns, "optical"), topic.rpartition("/")[2]
    rgb = np.random.default_rng(time_ns).integers(40, 220, (18, 32, 3), np.uint8).repeat(5, 0).repeat(5, 1)
    if kind == "fix":
        return MAKE.nav_sat_fix(time_ns, "gps", *SITE.to_lat_lon(np.array([0, along_m])), 100.0, np.eye(3) * 0.03**2)
    if kind == "odom":
        return MAKE.motion(time_ns, "odom", Pose2(along_m), np.zeros((3, 3)), np.zeros(3))
    if kind == "tf":  # a filter's odom, which has drifted away from the wheels'
        return MAKE.tf(time_ns, [("odom", "base_footprint", Pose2(7, -3, 1.0) @ Pose2(along_m))])
    if kind == "camera_info":
        return to_ros(camera_info(Outputs(bag_message, "", "").header(time_ns, "optical"), CAMERA))
    if kind == "compressed":
        return CompressedImage(header=header, format="jpeg", data=array("B", encode(rgb, ".jpg")))
    return Image(header=header, height=90, width=160, encoding="rgb8", step=480, data=array("B", rgb.tobytes()))


def drive(robot, steps=range(40), start_ns=START_NS, change=lambda topic, message: None):
    for step in steps:
        for topic in [topic for topic in robot.publishers if topic not in ("/tf_static", "/initialpose")]:
            message = message_for(topic, start_ns + step * STEP_NS, step * 0.2)
            change(topic, message)
            robot.publish(topic, message)
        robot.drain(20)
    return start_ns + steps[-1] * STEP_NS


def pose_at(robot, time_ns):
    robot.wait(lambda: robot.heard["pose"] and stamp_ns(robot.heard["pose"][-1].header.stamp) == time_ns)
    return robot.heard["pose"][-1]


def assert_arrived(pose, along_m=7.8):
    assert (pose.x, pose.y, pose.yaw_rad) == pytest.approx((0, along_m, math.pi / 2), abs=0.15)


def last_edges(robot):
    robot.drain()
    return {(edge.header.frame_id, edge.child_frame_id): pose_of_edge(edge) for edge in robot.heard["edges"]}


def see_images(robot, change=lambda topic, message: None):
    """Drive on until the node has searched for an image in the imagery, which shows another place."""
    for step in range(0, 3000, 10):
        drive(robot, range(step, step + 10), change=change)
        if "no usable imagery" in robot.status:
            return
    pytest.fail(robot.status)


@pytest.mark.parametrize("qos", [None, BEST_EFFORT], ids=["reliable", "best effort"])
def test_publishers_of_either_reliability_are_heard(robot, start, qos):
    start(EVERYTHING, qos=qos)
    see_images(robot)
    assert robot.values["state"] == "gnss_only"


def test_lone_topics_with_unusual_names_are_found_in_the_namespace_and_no_further(robot, start):
    ours = ["/r1/ublox/fix", "/r1/base/odom", "/r1/zed/left/camera_info", "/r1/zed/left/picture/compressed"]
    robot.node.create_publisher(NavSatFix, "/r2/ublox/fix", 1)
    start(ours, namespace="r1")
    see_images(robot)
    assert robot.heard["/diagnostics"][-1].status[0].name == "r1/crossview: localization"


def test_several_cameras_bring_their_own_calibration_and_transport(robot, start):
    cameras = ["/front/camera_info", "/front/image", "/rear/camera_info", "/rear/image/compressed"]
    start([*GPS_AND_WHEELS, *cameras], "image:=/front/image", "image_2:=/rear/image")

    def cover_the_front(topic, message):
        if topic == "/front/image":
            message.data = array("B", bytes(len(message.data)))

    see_images(robot, cover_the_front)


def test_awaited_topics_are_named_with_the_choices_and_a_stopped_clock_hides_nothing(robot, start):
    start(["/left/fix", "/right/fix"], "odom:=/wheels", connect=False, use_sim_time=True)
    robot.wait_to_be_told("waiting for /fix, which nobody publishes; several topics could be the GNSS; choose with ")
    assert "fix:=/left/fix or fix:=/right/fix" in robot.status
    robot.wait_to_be_told("waiting for /wheels, which nobody publishes")
    robot.wait_to_be_told("waiting for /image, which nobody publishes")
    assert robot.values["state"] == "waiting"


def test_rival_odometry_topics_are_not_passed_over_in_silence(robot, start):
    start(["/wheels/odom", "/lidar/odom"], connect=False)
    robot.wait_to_be_told("choose with odom:=/lidar/odom or odom:=/wheels/odom or odom:=none")


def test_a_topic_of_the_wrong_type_or_with_no_messages_is_named(robot, start):
    start(["/fix", "/other/odom"], "image:=/other/odom", "odom:=none", connect=False)
    robot.wait_to_be_told("/other/odom, which is nav_msgs/msg/Odometry and must be sensor_msgs/msg/Image or")
    robot.wait_to_be_told("waiting for /fix, whose publisher is silent")


def test_a_calibration_that_was_latched_before_the_start_is_used(robot, start):
    once = robot.node.create_publisher(CameraInfo, "/camera_info", LATCHED)
    once.publish(message_for("/camera_info", 0, 0))
    start([*GPS_AND_WHEELS, "/image"])
    see_images(robot)


def test_bad_images_are_dropped_with_their_reason_and_poses_go_on(robot, start):
    start(EVERYTHING)

    def shorten_rows(topic, message):
        if topic == "/image":
            message.step = 320

    def other_clock(topic, message):
        if topic == "/image":
            message.header.stamp.sec += 450

    assert_arrived(pose_of(pose_at(robot, drive(robot, change=shorten_rows))))
    robot.wait_to_be_told("320")
    assert_arrived(pose_of(pose_at(robot, drive(robot, range(40, 60), change=other_clock))), 11.8)
    robot.wait_to_be_told("robot.camera_time_offset_s")


def test_a_missing_camera_mount_is_named_and_not_guessed(robot, start):
    start(EVERYTHING, mounted=False)
    assert_arrived(pose_of(pose_at(robot, drive(robot))))
    robot.wait_to_be_told("no transform base_link → 'optical'; publish it on /tf_static, or set robot.camera_mount")


def test_invalid_fixes_set_no_datum_and_a_standing_start_has_no_heading(robot, start):
    start(GPS_AND_WHEELS)

    def invalid(topic, message):
        if topic == "/fix":
            message.status.status, message.latitude = -1, 12.0

    def standing(topic, message):
        if topic == "/fix":
            message.latitude, message.longitude = SITE.latitude, SITE.longitude
        else:
            message.pose.pose.position.x = 0.0

    drive(robot, range(10), change=lambda *both: (standing(*both), invalid(*both)))
    robot.drain()
    assert not robot.heard["datum"] + robot.heard["pose"]
    pose = pose_at(robot, drive(robot, range(10, 30), change=standing))
    assert pose.pose.covariance[35] > 1.0
    assert [datum.latitude for datum in robot.heard["datum"]] == [SITE.latitude]


def test_a_looping_bag_starts_afresh_in_the_same_map_and_a_late_message_does_not(robot, start, caplog):
    start(GPS_AND_WHEELS)
    drive(robot)
    robot.publish("/odom", message_for("/odom", START_NS + 39 * STEP_NS - 20_000_000, 7.76))
    assert_arrived(pose_of(pose_at(robot, drive(robot, range(40, 45)))), 8.8)
    assert "afresh" not in caplog.text
    assert_arrived(pose_of(pose_at(robot, drive(robot, start_ns=160 * 10**9))))
    assert "afresh" in caplog.text
    assert len(robot.heard["datum"]) == 1


def test_the_reset_service_forgets_the_drive(robot, start):
    start(GPS_AND_WHEELS)
    pose_at(robot, drive(robot))
    client = robot.node.create_client(Trigger, "/crossview/reset")
    robot.wait(client.service_is_ready)
    answer = client.call_async(Trigger.Request())
    robot.wait(answer.done)
    assert answer.result().success
    robot.wait(lambda: robot.values["state"] == "waiting")
    assert_arrived(pose_of(pose_at(robot, drive(robot, range(40, 80)))), 15.8)


def test_an_initial_pose_in_a_fixed_datum_needs_no_gnss_and_a_second_is_announced(robot, start, caplog):
    start(["/odom"], fusion__datum="[47.0, 19.0]")
    robot.advertise("/initialpose", PoseWithCovarianceStamped)
    robot.connect()
    for x, steps in ((30.0, range(10, 20)), (80.0, range(30, 40))):
        pose_ns = drive(robot, range(steps[0] - 10, steps[0]))
        robot.drain()
        click = PoseWithCovarianceStamped(header=MAKE.header(pose_ns))
        click.pose.pose.position.x = x
        robot.publish("/initialpose", click)
        robot.drain()
        assert pose_of(pose_at(robot, drive(robot, steps))).x == pytest.approx(x + 2.0, abs=0.1)
    robot.wait(lambda: robot.values["relocks"] == "1")
    assert "relocked" in caplog.text
    assert [datum.latitude for datum in robot.heard["datum"]] == [47.0]


def test_with_no_odometry_both_edges_are_sent_above_the_footprint(robot, start):
    start(["/fix"])
    pose = pose_of(pose_at(robot, drive(robot)))
    edges = last_edges(robot)
    assert set(edges) == {("map", "odom"), ("odom", "base_footprint")}
    chained = edges["map", "odom"] @ edges["odom", "base_footprint"] @ Pose2(0.5)
    assert chained.matrix() == pytest.approx(pose.matrix(), abs=1e-6)
    assert pose.xy == pytest.approx([0, 7.8], abs=0.5)


@pytest.mark.parametrize("topics", [("/tf", "/fix"), ("/tf", "/fix", "/odom")], ids=["TF alone", "TF and other wheels"])
def test_map_to_base_in_tf_is_our_pose_whatever_the_robots_own_odom(robot, start, topics):
    start(topics)
    assert_arrived(pose_of(pose_at(robot, drive(robot))))
    edges = last_edges(robot)
    assert_arrived(edges["map", "odom"] @ edges["odom", "base_footprint"] @ Pose2(0.5))
    assert sum(edge.header.frame_id == "odom" for edge in robot.heard["edges"]) == 40  # the robot's, and none of ours


def test_odometry_that_is_turned_off_is_not_taken_from_tf_whose_edge_still_counts(robot, start, caplog):
    caplog.set_level("INFO")
    start(["/tf", "/fix"], "odom:=none")
    pose = pose_of(pose_at(robot, drive(robot)))
    edges = last_edges(robot)
    chained = edges["map", "odom"] @ edges["odom", "base_footprint"] @ Pose2(0.5)
    assert chained.matrix() == pytest.approx(pose.matrix(), abs=0.21)  # the newest edge may be one step old
    assert "taking odometry" not in caplog.text


def test_a_second_owner_of_map_to_odom_is_pointed_out(robot, start):
    start(GPS_AND_WHEELS)
    amcl = robot.node.create_publisher(TFMessage, "/tf", 1)
    pose_at(robot, drive(robot))
    robot.spin(0.5)
    assert "another node" not in robot.status
    robot.node.create_timer(0.1, lambda: amcl.publish(MAKE.tf(START_NS, [("map", "odom", Pose2(1.0))])))
    robot.wait_to_be_told("another node also broadcasts the parent of odom")


def test_beside_robot_localization_no_transform_is_sent(robot, start):
    start(GPS_AND_WHEELS, output__publish_tf=False)
    assert_arrived(pose_of(pose_at(robot, drive(robot))))
    assert not last_edges(robot)


def test_every_odometry_message_is_answered_while_the_tile_server_hangs(robot, start):
    with TileServer(None) as tiles:
        tiles.fail("hang")
        start(EVERYTHING, imagery__source=tiles.xyz, imagery__timeout_s=60)
        drive(robot, range(20))
        robot.wait(lambda: tiles.requests)
        assert_arrived(pose_of(pose_at(robot, drive(robot, range(20, 40)))))
        answered = {stamp_ns(pose.header.stamp) for pose in robot.heard["pose"]}
        assert answered >= {START_NS + step * STEP_NS for step in range(20, 40)}


@pytest.mark.parametrize(
    ("topic", "words"), [("/odom", "odometry: its motion disagrees with the GNSS"), ("/fix", "GNSS: its motion")]
)
def test_a_sensor_that_freezes_is_named_and_the_pose_goes_on(robot, start, caplog, topic, words):
    start(GPS_AND_WHEELS)

    def freeze(name, message):
        if name == topic == "/odom":
            message.pose.pose.position.x = 7.8
        elif name == topic:
            message.latitude, message.longitude = SITE.to_lat_lon(np.array([0, 7.8]))

    drive(robot)
    pose = pose_at(robot, drive(robot, range(40, 110), change=freeze))
    robot.wait_to_be_told(words)
    assert pose_of(pose).xy == pytest.approx([0, 21.8], abs=0.7)
    assert pose.pose.covariance[7] > 3**2
    assert robot.heard["/diagnostics"][-1].status[0].level == b"\x01"
    assert words in caplog.text


def test_matches_that_come_late_are_a_problem_and_the_first_lock_is_no_relock(robot, caplog):
    reporter = status.Status(robot.add_node("crossview"), MAKE)
    robot.wait(lambda: robot.node.count_publishers("/diagnostics"))
    for latency_s, relocks, level in ((0.1, 1, b"\x00"), (1.4, 1, b"\x01"), (0.1, 2, b"\x00")):
        for _ in range(3):
            reporter.count_match(latency_s)
        robot.heard["/diagnostics"].clear()
        robot.drain()
        reporter.publish(Health(State.TRACKING, "", relocks), [], {})
        robot.wait(lambda: robot.status)
        assert robot.heard["/diagnostics"][-1].status[0].level == level
        assert ("1.4 s after their images" in robot.status) == (latency_s > 1)
        assert caplog.text.count("relocked") == relocks - 1


def test_a_frame_in_flight_during_a_reset_does_not_silence_the_poses_after_it(robot, start, monkeypatch):
    busy, release, observe = threading.Event(), threading.Event(), GroundObserver.observe

    def stalled(observer, frame):
        if frame.stamp_ns > START_NS + 10 * STEP_NS:
            busy.set()
            release.wait(60)
        return observe(observer, frame)

    monkeypatch.setattr(GroundObserver, "observe", stalled)
    start(["/fix", "/camera_info", "/image"])
    drive(robot, range(20))
    robot.wait(busy.is_set)
    drive(robot, range(10), start_ns=160 * 10**9)
    release.set()
    robot.spin(0.3)
    assert pose_at(robot, drive(robot, range(10, 20), start_ns=160 * 10**9))
    assert stamp_ns(robot.heard["pose"][-2].header.stamp) < START_NS
