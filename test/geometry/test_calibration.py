import pytest
from calibration_file import write_calibration

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.calibration import camera_from_info, read_calibration
from crossview_ros.geometry.cameras import Camera

CAMERA = Camera(640, 480, 500.5, 501.0, 320.0, 240.0, "plumb_bob", (-0.2, 0.1, 1e-05, 0.0, 0.0))
SAVED = """image_width: 640
image_height: 480
camera_name: front
camera_matrix:
  rows: 3
  cols: 3
  data: [500.5, 0, 320, 0, 501, 240, 0, 0, 1]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.2, 0.1, 1e-05, 0, 0]
"""
ECHOED = """header:
  frame_id: camera
height: 480
width: 640
distortion_model: plumb_bob
D: [-0.2, 0.1, 1.0e-05, 0.0, 0.0]
K: [500.5, 0.0, 320.0, 0.0, 501.0, 240.0, 0.0, 0.0, 1.0]
binning_x: 0
roi: {x_offset: 0, width: 0, do_rectify: false}
---
"""


def read(folder, text):
    (folder / "camera.yaml").write_bytes(text.encode())
    return read_calibration(folder / "camera.yaml")


@pytest.mark.parametrize(
    "text",
    [
        SAVED,
        ECHOED,
        "\ufeff" + SAVED.replace("\n", "\r\n"),
        SAVED.replace("  ", "\t"),
        SAVED.replace(": ", ":\xa0"),
        SAVED.replace("640", '"640"').replace("480", "480.0").replace("plumb_bob", "Plumb_Bob"),
        "%YAML:1.0\n---\n" + SAVED.replace("matrix:", "matrix: !!opencv-matrix").replace("501", "501."),
        SAVED.replace("[500.5, 0, 320, 0, 501, 240, 0, 0, 1]", "[[500.5, 0, 320], [0, 501, 240], [0, 0, 1]]"),
    ],
)
def test_files_read_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == CAMERA


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no camera_matrix"),
        ("a: [", "calibration .*camera.yaml"),
        (SAVED.replace("image_width: 640", ""), "image_width is missing"),
        (SAVED.replace("640", "wide"), "whole number"),
        (SAVED.replace("-0.2", "-0,2"), "decimal points"),
        (SAVED.replace("500.5", "0"), "uncalibrated"),
        (SAVED.replace("500.5", "fx"), "list of numbers"),
        (SAVED.replace("0, 320, 0, 501, 240, 0, 0", "0, 0, 0, 501, 0, 320, 240"), "fx, 0, cx"),
        (SAVED.replace("distortion_coefficients", "distortion_coeffs"), "distortion_coefficients is missing"),
    ],
)
def test_a_bad_file_names_its_fault_in_one_line(tmp_path, text, cause):
    with pytest.raises(CrossviewError, match=cause) as raised:
        read(tmp_path, text)
    assert "\n" not in str(raised.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(CrossviewError, match="absent"):
        read_calibration(tmp_path / "absent.yaml")


@pytest.mark.parametrize("camera", [CAMERA, Camera(360, 180, 57.3, 57.3, 179.5, 89.5, "equirectangular")])
def test_what_is_written_reads_back(tmp_path, camera):
    write_calibration(tmp_path / "camera.yaml", camera)
    assert read_calibration(tmp_path / "camera.yaml") == camera


def test_binning_and_region_of_interest():
    matrix = [2348.03, 0, 1223.5, 0, 2348.03, 1024.5, 0, 0, 1]
    binned = camera_from_info(2448, 2050, matrix, "plumb_bob", [], (2, 2))
    assert (binned.width, binned.height, binned.fx, binned.cx) == (1224, 1025, pytest.approx(1174.015), 611.5)
    cut = camera_from_info(2448, 2050, matrix, "plumb_bob", [], (0, 0), (200, 100, 800, 600))
    assert (cut.width, cut.height, cut.cx, cut.cy) == (800, 600, 1023.5, 924.5)


def test_a_path_from_a_settings_file_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_calibration(tmp_path / "camera.yaml", CAMERA)
    assert read_calibration("~/camera.yaml") == CAMERA
