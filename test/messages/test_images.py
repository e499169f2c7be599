import cv2
import numpy as np
import pytest
from bag_kit import Robot
from hypothesis import given, settings
from hypothesis import strategies as st

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.cameras import Camera
from crossview_ros.messages.encodings import ALIASES, PACKED, PLANAR_ROWS
from crossview_ros.messages.images import Decoder, image_size, reduction

COLOUR = {"r": 200, "g": 120, "b": 40, "a": 255}
RGB = [200, 120, 40]
FLAT_BGR = np.full((6, 8, 3), RGB[::-1], np.uint8)


def decode(message, factor=1):
    width, height = image_size(message)
    rgb = Decoder().decode(message, factor)
    assert rgb.shape == (height // factor, width // factor, 3)
    assert rgb.dtype == np.uint8
    return rgb


def assert_colour(rgb, colour, tolerance=1):
    assert np.abs(rgb.astype(int) - colour).max() <= tolerance


def mosaic(pattern):
    return np.tile(np.reshape([COLOUR[letter] for letter in pattern], (2, 2)), (3, 4))


def test_padding_at_the_end_of_a_row_is_skipped(robot):
    data = [1, 2, 3, 4, 5, 6, 0, 0, 7, 8, 9, 10, 11, 12, 0, 0]
    assert decode(robot.raw(data, "rgb8", 2, 2, step=8)).ravel().tolist() == list(range(1, 13))


@pytest.mark.parametrize(
    "family", ["rgb", "bgr", "rgba", "bgra", "bayer_rggb", "bayer_bggr", "bayer_gbrg", "bayer_grbg"]
)
@pytest.mark.parametrize(
    ("bits", "dtype"), [(8, "u1"), (16, "<u2"), (16, ">u2"), (14, "<u2"), (12, ">u2"), (10, "<u2")]
)
def test_every_colour_encoding_gives_the_colour(robot, family, bits, dtype):
    pixels = mosaic(family[6:]) if "bayer" in family else np.full((6, 8, len(family)), [COLOUR[c] for c in family])
    rows = np.round(pixels * (2**bits - 1) / 255).astype(dtype).reshape(6, -1).view(np.uint8)
    padded = np.pad(rows, ((0, 0), (0, 3)))
    assert_colour(decode(robot.raw(padded, f"{family}{8 if bits == 8 else 16}", big=">" in dtype)), RGB)


@pytest.mark.parametrize(
    ("encoding", "pixel", "rgb"),
    [("mono8", [90], [90] * 3), ("8UC1", [90], [90] * 3), ("mono16", [0, 128], [128] * 3), ("8UC3", RGB[::-1], RGB)],
)
def test_grey_and_generic_encodings(robot, encoding, pixel, rgb):
    assert_colour(decode(robot.raw(pixel * 48, encoding)), rgb)


@pytest.mark.parametrize(
    ("encoding", "data", "step"),
    [
        ("yuv422", [90, 81, 240, 81] * 2, 4),
        ("uyvy", [90, 81, 240, 81, 0, 0] * 2, 6),
        ("yuv422_yuy2", [81, 90, 81, 240] * 2, 4),
        ("yuyv", [81, 90, 81, 240] * 2, 4),
        ("nv12", [81] * 4 + [90, 240], 2),
        ("nv21", [81] * 4 + [240, 90], 2),
        ("nv21", [81] * 4 + [240, 90], 3),
        ("nv21", [81, 81, 0, 0] * 2 + [240, 90, 0, 0], 4),
        ("nv24", [81] * 4 + [90, 240] * 4, 2),
        ("nv24", [81, 81, 0] * 2 + [90, 240, 90, 240, 0, 0] * 2, 3),
    ],
)
def test_every_yuv_encoding_gives_red(robot, encoding, data, step):
    assert_colour(decode(robot.raw(data, encoding, 2, 2, step)), [254, 0, 0])


def test_a_dark_frame_of_a_12_bit_camera_stays_dark(robot):
    decoder = Decoder()
    for value, expected in ((4095, 255), (800, 50)):
        assert_colour(decoder.decode(robot.raw(np.full(48, value, "<u2"), "mono16")), expected)


@pytest.mark.parametrize(
    ("layout", "words"),
    [
        ({"data": bytes(3840 * 2), "width": 1920, "height": 2, "step": 3840}, "1920×2 rgb8 .* 5760 .* 3840"),
        ({"data": bytes(100), "step": 24}, "144 bytes, not 100"),
        ({"data": bytes(96), "encoding": "16UC1"}, "'16UC1' is depth"),
        ({"data": bytes(192), "encoding": "32FC1"}, "'32FC1' is depth"),
        ({"encoding": "h264"}, "'h264' is no camera encoding"),
        ({"encoding": "yuyv", "width": 7}, "even size"),
        ({"data": b"", "width": 0}, "empty"),
        ({"data": bytes(20000), "encoding": "mono8", "width": 20000, "height": 1}, "past the limit"),
    ],
)
def test_a_bad_image_is_dropped_with_its_numbers_and_the_next_is_taken(robot, layout, words):
    inputs = robot.inputs()
    with pytest.raises(CrossviewError, match=words) as refusal:
        image_size(robot.raw(**layout))
    assert inputs.image(robot.raw(**layout), "/image") is None
    assert inputs.problems == [f"/image: {refusal.value}"]
    assert inputs.image(robot.raw(time_s=100.1), "/image")
    assert inputs.problems == []


@pytest.mark.parametrize(
    ("pixels", "codec", "label"),
    [
        (FLAT_BGR, ".jpg", ""),
        (FLAT_BGR, ".jpg", "jpeg"),
        (FLAT_BGR, ".jpg", "png"),
        (FLAT_BGR, ".png", "png"),
        (FLAT_BGR, ".jpg", "rgb8; jpeg compressed bgr8"),
        (FLAT_BGR, ".jpg", "bayer_rggb8; jpeg compressed bgr8"),
        (FLAT_BGR[..., ::-1], ".jpg", "rgb8; jpeg compressed rgb8"),
        (FLAT_BGR, ".tiff", "bgr8; tiff compressed bgr8"),
        (FLAT_BGR, ".webp", "webp"),
        (np.dstack([FLAT_BGR, np.full((6, 8), 9, np.uint8)]), ".png", "bgra8; png compressed bgra8"),
        (FLAT_BGR.astype(np.uint16) * 16, ".png", "rgb16; png compressed bgr16"),
        (mosaic("grbg").astype(np.uint8), ".png", "bayer_grbg8; png compressed "),
    ],
)
@pytest.mark.parametrize("factor", [1, 2])
def test_every_compressed_format_gives_the_colour(robot, pixels, codec, label, factor):
    assert_colour(decode(robot.compressed(pixels, codec, label), factor), RGB, tolerance=2)


@pytest.mark.parametrize(
    ("label", "words"),
    [("16UC1; compressedDepth png", "depth"), ("h264", "video"), ("hevc_nvenc", "video"), ("jpeg", "no JPEG")],
)
def test_depth_and_video_are_refused_by_name(robot, label, words):
    with pytest.raises(CrossviewError, match=f"{label}.*{words}"):
        image_size(robot.compressed(b"\0\0\0\1gd", None, label))


@pytest.mark.parametrize(("side_px", "named"), [(9000, "9000×9000 image"), (15000, "image")])
def test_a_huge_picture_is_refused_from_its_header_alone(robot, side_px, named):
    data = bytearray(cv2.imencode(".jpg", FLAT_BGR)[1])
    start = data.index(b"\xff\xc0") + 5
    data[start : start + 4] = side_px.to_bytes(2, "big") * 2
    with pytest.raises(CrossviewError, match=f"{named} is past the limit of 80 megapixels"):
        image_size(robot.compressed(bytes(data), None))


@pytest.mark.parametrize("codec", [".jpg", ".png"])
def test_an_image_is_decoded_only_when_it_is_used_and_a_cut_one_is_reported(robot, codec):
    noise = np.random.default_rng(0).integers(0, 255, (96, 128, 3), np.uint8)
    data, inputs = cv2.imencode(codec, noise)[1].tobytes(), robot.inputs()
    inputs.camera_info(robot.info(128, 96), "/image")
    frame = inputs.image(robot.compressed(data[: len(data) // 2], None), "/image")
    assert inputs.problems == []
    with pytest.raises(CrossviewError, match="corrupt"):
        _ = frame.rgb
    assert "corrupt" in inputs.problems[0]


@pytest.mark.parametrize(
    ("size", "focal_px", "height_m", "factor"),
    [
        ((960, 540), 480, 1.7, 1),
        ((1920, 1080), 1000, 1.5, 2),
        ((3840, 2160), 2000, 1.5, 4),
        ((3840, 2160), 2000, 0.5, 1),
    ],
)
def test_a_low_camera_keeps_more_pixels_than_a_high_one(size, focal_px, height_m, factor):
    assert reduction(Camera(*size, focal_px, focal_px, 0, 0), height_m) == factor


@pytest.mark.parametrize("compressed", [True, False])
def test_a_reduced_frame_keeps_each_thing_on_its_ray(robot, compressed):
    pixels = np.zeros((1200, 1600, 3), np.uint8)
    pixels[800:840, 1000:1040] = 255
    inputs = robot.inputs()
    inputs.camera_info(robot.info(1600, 1200, 2000.0), "/image")
    frame = inputs.image(robot.compressed(pixels) if compressed else robot.raw(pixels, "rgb8", 1600, 1200), "/image")
    assert frame.rgb.shape == (600, 800, 3)
    ray = frame.camera.rays(np.argwhere(frame.rgb[..., 0] > 127).mean(axis=0)[::-1])
    assert ray[:2] / ray[2] == pytest.approx([0.11, 0.11], abs=1e-5)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.sampled_from([*PACKED, *PLANAR_ROWS, *ALIASES]),
    *[st.integers(1, 5)] * 2,
    st.integers(0, 41),
    st.integers(0, 220),
)
def test_any_layout_is_decoded_to_its_size_or_refused(encoding, width, height, step, length):
    message = Robot().raw(bytes(length), encoding, width, height, step)
    try:
        assert Decoder().decode(message).shape == (height, width, 3)
    except CrossviewError as error:
        assert "driver" in str(error)


@pytest.mark.parametrize("options", [[], [cv2.IMWRITE_JPEG_RST_INTERVAL, 4]])
@pytest.mark.parametrize("padding", [b"", bytes(100)])
@pytest.mark.parametrize("factor", [1, 4])
def test_a_cut_jpeg_is_refused_though_it_keeps_its_end_marker(robot, options, padding, factor):
    noise = np.random.default_rng(0).integers(0, 255, (96, 128, 3), np.uint8)
    data = cv2.imencode(".jpg", noise, options)[1].tobytes()
    with pytest.raises(CrossviewError, match="lacks its lower rows"):
        decode(robot.compressed(data[: len(data) // 2] + data[-2:] + padding, None), factor)


@pytest.mark.parametrize(
    ("codec", "options"),
    [(".jpg", []), (".jpg", [cv2.IMWRITE_JPEG_RST_INTERVAL, 4]), (".jpg", [cv2.IMWRITE_JPEG_PROGRESSIVE, 1]),
     (".png", [])],
)  # fmt: skip
def test_a_picture_whose_bottom_really_is_grey_is_used(robot, codec, options):
    pixels = np.random.default_rng(0).integers(0, 255, (96, 128, 3), np.uint8)
    pixels[48:] = 128
    data = cv2.imencode(codec, pixels, options)[1].tobytes() + bytes(100)
    assert (decode(robot.compressed(data, None))[-1] == 128).all()
