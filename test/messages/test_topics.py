import pytest

from crossview_ros.errors import CrossviewError
from crossview_ros.messages.topics import TopicChoice, choose_topics

IMAGE, JPEG, INFO, FIX = (f"sensor_msgs/msg/{name}" for name in ("Image", "CompressedImage", "CameraInfo", "NavSatFix"))
ODOMETRY = "nav_msgs/msg/Odometry"
ROBOT = {
    "/r1/cam/color/image_raw/compressed": JPEG,
    "/r1/cam/color/camera_info": INFO,
    "/r1/cam/depth/image_rect_raw": IMAGE,
    "/r1/cam/depth/camera_info": INFO,
    "/r1/ublox": FIX,
    "/r1/wheels": ODOMETRY,
    "/r1/tf_static": "tf2_msgs/msg/TFMessage",
    "/r1/crossview/fix": FIX,
    "/r1/crossview/odometry": ODOMETRY,
    "/r1/crossview/debug_image": IMAGE,
    "/r1/px4": "px4_msgs/msg/Odometry",
}


def test_lone_topics_are_found_among_depth_and_our_own_outputs():
    topics = choose_topics(ROBOT, TopicChoice())
    assert topics.cameras == {"/r1/cam/color/image_raw/compressed": "/r1/cam/color/camera_info"}
    assert (topics.fix, topics.odom, topics.tf) == ("/r1/ublox", "/r1/wheels", ["/r1/tf_static"])


def test_a_raw_topic_and_its_compressed_twin_are_one_camera():
    assert list(choose_topics(ROBOT | {"/r1/cam/color/image_raw": IMAGE}, TopicChoice()).cameras) == [
        "/r1/cam/color/image_raw"
    ]


def test_the_truth_is_no_input_and_names_need_no_slash():
    topics = choose_topics(ROBOT | {"/rtk": FIX}, TopicChoice(odom="none", truth="/rtk"))
    assert (topics.fix, topics.odom) == ("/r1/ublox", None)
    assert choose_topics(ROBOT | {"/rtk": FIX}, TopicChoice(fix="rtk")).fix == "/rtk"


@pytest.mark.parametrize(
    ("changes", "choice", "words"),
    [
        ({"/rtk": FIX}, {}, "--fix /r1/ublox or --fix /rtk"),
        ({"/vio": ODOMETRY}, {}, "--odom /r1/wheels or --odom /vio or --odom none"),
        ({"/rear": IMAGE}, {}, "--image /r1/cam/color/image_raw/compressed or --image /rear"),
        ({"/rear": IMAGE}, {"images": ["/rear"]}, "no camera_info lies beside /rear; choose with --camera-info"),
        ({"/r1/ublox": "ublox_msgs/msg/NavPVT"}, {}, "no GNSS topic"),
        ({}, {"fix": "/r1/wheels"}, "is no NavSatFix topic .* --fix /r1/ublox"),
    ],
)
def test_a_choice_is_offered_as_ready_made_flags(changes, choice, words):
    with pytest.raises(CrossviewError, match=words):
        choose_topics(ROBOT | changes, TopicChoice(**choice))


def test_a_bag_without_camera_info_needs_a_calibration_file():
    kinds = {"/image": IMAGE, "/fix": FIX}
    with pytest.raises(CrossviewError, match=r"robot\.calibration"):
        choose_topics(kinds, TopicChoice())
    assert choose_topics(kinds, TopicChoice(), needs_camera_info=False).cameras == {"/image": None}


def test_another_robots_tf_is_left_out():
    others = dict.fromkeys(("/r10/tf_static", "/r2/tf", "/tf"), "tf2_msgs/msg/TFMessage")
    assert choose_topics(ROBOT | others, TopicChoice()).tf == ["/r1/tf_static", "/tf"]
    assert choose_topics({"/image": IMAGE, "/fix": FIX} | others, TopicChoice(), False).tf == sorted(others)
