import math

import numpy as np
import pytest
from bag_kit import MOUNT, shifted
from calibration_file import write_calibration

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.cameras import Camera
from crossview_ros.messages.camera_info import is_rectified, read_camera_info


def column_of(robot, ray, **changes):
    k = np.array([400.0, 0, 640, 0, 400, 360, 0, 0, 1])
    return read_camera_info(robot.info(1280, 720, k=k, **changes), False).camera.project(np.array(ray))[0][0]


def test_each_lens_model_puts_a_ray_on_its_pixel(robot):
    assert column_of(robot, [1.0, 0, 1]) == pytest.approx(1040)
    assert column_of(robot, [1.0, 0, 1], distortion_model="equidistant", d=np.zeros(4)) == pytest.approx(
        954.16, abs=0.01
    )
    rational = {"distortion_model": "rational_polynomial", "d": np.array([0, 0, 0, 0, 0, 0, 0, 0.1])}
    assert column_of(robot, [0.5, 0, 1], **rational) == pytest.approx(640 + 200 / (1 + 0.1 * 0.5**6))
    panorama = {"distortion_model": "equirectangular", "d": np.zeros(0)}
    assert column_of(robot, [1.0, 0, 0], **panorama) == pytest.approx(640 + 400 * math.pi / 2)


def test_binning_and_roi(robot):
    camera = read_camera_info(robot.info(2448, 2050, 2348.03, binning_x=2, binning_y=2), False).camera
    assert (camera.width, camera.height, camera.fx) == (1224, 1025, pytest.approx(1174.01, abs=0.01))
    camera = read_camera_info(robot.info(641, 481, 500.0, roi=(100, 40, 200, 300)), False).camera
    assert (camera.width, camera.height, camera.cx, camera.cy) == (200, 300, 220, 200)


@pytest.mark.parametrize(
    ("topic", "rectified"),
    [("/cam/image_rect", True), ("/cam/image_rect_color/compressed", True), ("/zed/rgb/color/rect/image", True),
     ("/cam/image_raw", False), ("/direct/equirect/image_unrectified", False)],
)  # fmt: skip
def test_the_topic_name_says_whether_images_are_rectified(topic, rectified):
    assert is_rectified(topic, "auto") is rectified
    assert is_rectified(topic, "rectified")
    assert not is_rectified(topic, "raw")


def test_a_rectified_image_takes_p_and_r_and_no_distortion(robot):
    inputs, turn = robot.inputs(["/image_rect"]), shifted(pitch=2)
    p = np.array([6.0, 0, 3, 0, 0, 6, 2, 0, 0, 0, 1, 0])
    inputs.camera_info(robot.info(d=np.array([-0.3, 0.1, 0, 0, 0]), p=p, r=turn[:3, :3].ravel()), "/image_rect")
    frame = inputs.image(robot.raw(), "/image_rect")
    assert frame.camera == Camera(8, 6, 6, 6, 3, 2)
    assert frame.base_T_optical @ turn == pytest.approx(MOUNT)


@pytest.mark.parametrize(
    ("changes", "words"),
    [(None, "no camera_info"), ({"k": np.zeros(9)}, "uncalibrated"), ({"distortion_model": "omni"}, "'omni'"),
     ({"width": 12}, "8×6 but its calibration is for 12×6")],
)  # fmt: skip
def test_without_a_usable_calibration_no_frame_is_guessed(robot, changes, words):
    inputs = robot.inputs(ready=False, camera_mount=(0, 0, 1.5, 0, 0, 0))
    if changes:
        inputs.camera_info(robot.info(**changes), "/image")
    assert not any(inputs.image(robot.raw(time_s=time_s), "/image") for time_s in (100, 101, 102))
    assert len(robot.warnings) == 1
    assert words in robot.warnings[0]


def test_a_resized_image_gets_a_scaled_calibration(robot):
    frame = robot.inputs().image(robot.raw(width=4, height=3), "/image")
    assert (frame.camera.fx, frame.camera.cx, frame.camera.cy) == (4, 1.5, 1)
    assert "scaled to 4×3" in robot.warnings[0]


def test_a_calibration_file_takes_the_place_of_camera_info(robot, tmp_path):
    camera, files = Camera(8, 6, 5.0, 5.0, 4.0, 3.0, distortion=(0.1, 0, 0, 0, 0)), (str(tmp_path / "camera.yaml"),)
    write_calibration(tmp_path / "camera.yaml", camera)
    assert robot.inputs(calibration=files).image(robot.raw(), "/image").camera == camera
    with pytest.raises(CrossviewError, match="describes the raw image"):
        robot.inputs(["/image_rect"], calibration=files)


@pytest.mark.parametrize(
    ("topic", "frame", "tx", "settings", "right_m"),
    [
        ("/stereo/right/image_rect", "left_optical", -4.0, {}, 0.5),
        ("/stereo/right/image_raw", "stereo_optical", -4.0, {}, 0.5),
        ("/stereo/right/image_rect", "stereo_right_optical", -4.0, {}, 0.0),
        ("/camera/infra2/image_rect_raw", "camera_infra2_optical", -4.0, {}, 0.0),
        ("/stereo/right/image_rect", "left_optical", -4000.0, {}, 0.0),
        ("/stereo/right/image_rect", "left_optical", -4.0, {"camera_mount": (1.0, 0.1, 1.5, 0, 5, 0)}, 0.0),
    ],
)
def test_a_stereo_baseline_counts_exactly_once(robot, topic, frame, tx, settings, right_m):
    inputs = robot.inputs([topic], **settings)
    inputs.tf(robot.tf(("base_link", frame, MOUNT)), static=True)
    inputs.camera_info(robot.info(p=np.array([8.0, 0, 3.5, tx, 0, 8, 2.5, 0, 0, 0, 1, 0])), topic)
    for time_s in (100.0, 100.1):
        base_T_optical = inputs.image(robot.raw(frame=frame, time_s=time_s), topic).base_T_optical
        assert base_T_optical == pytest.approx(shifted(y=-right_m) @ MOUNT)
