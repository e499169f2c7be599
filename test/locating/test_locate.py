"""The command around a matcher simple enough to have a known answer: it looks for one red spot on the ground."""

import csv
import math
import signal
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from calibration_file import write_calibration
from PIL import Image
from tile_server import TileServer
from typer.testing import CliRunner

from crossview_ros.cli.main import app
from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.view import VIEW_GRID
from crossview_ros.imagery.files import ImageFiles, write_geotiff
from crossview_ros.matching.interface import Match, PoseScores

SITE = LocalFrame(61.2345, -149.8765)
CAMERA = Camera(320, 240, 200, 200, 159.5, 119.5)
SPOT_XY = np.array([3.0, 4.0])
POSES = [Pose2(3, -2, math.radians(100)), Pose2(8, 5, math.radians(-179)), Pose2(-2, 1, math.radians(20))]


def painted(xy):
    return np.where(np.linalg.norm(xy - SPOT_XY, axis=-1, keepdims=True) < 0.8, [250, 0, 0], 110).astype(np.uint8)


def spot(rgb, grid):
    v, u = np.nonzero((rgb[..., 0] > 180) & (rgb[..., 1] < 55))
    return grid.to_xy(np.array([u.mean(), v.mean()])) if len(u) else None


class SpotMatcher:
    needs_heading = needs_calibration = True
    takes_second_look = False
    maps = matches = 0
    stop_after = None

    def on(self, imagery, frame):
        self.maps += 1
        problem = imagery.read(frame, Grid.around(0, 0, 0.2, 8)).problem
        return SimpleNamespace(problem=problem, prepare=lambda window: None, match=partial(self.match, imagery, frame))

    def match(self, imagery, frame, query):
        if self.matches == self.stop_after:
            raise KeyboardInterrupt
        self.matches += 1
        grid = Grid.around(query.window.centre.x, query.window.centre.y, 0.2, 200)
        on_map, seen = spot(imagery.read(frame, grid).rgb, grid), spot(query.view.rgb, VIEW_GRID)
        if on_map is None or seen is None:
            return None
        yaw_rad = query.window.centre.yaw_rad
        pose = Pose2(*(on_map - Pose2(yaw_rad=yaw_rad).apply(seen)), yaw_rad)
        scores = PoseScores(np.zeros((1, 200, 200), np.float32), np.array([yaw_rad]), grid)
        return Match(query, scores, pose, np.diag([4.0, 1.0, math.radians(2) ** 2]), 0.9)


@pytest.fixture
def matcher(monkeypatch):
    matcher = SpotMatcher()
    monkeypatch.setattr("crossview_ros.matching.loading.load_matcher", lambda *_: matcher)
    return matcher


@pytest.fixture
def rows(tmp_path):
    grid = Grid.around(0, 0, 0.2, 300)
    write_geotiff(tmp_path / "map.tif", painted(np.stack(np.meshgrid(grid.xs, grid.ys), -1)), SITE, grid)
    write_calibration(tmp_path / "camera.yaml", CAMERA)
    rays = CAMERA.rays(CAMERA.pixels()) @ mount(pitch_rad=math.radians(15))[:3, :3].T
    ground = rays[..., :2] * 2.0 / np.maximum(-rays[..., 2:], 1e-3)
    made = []
    for index, pose in enumerate(POSES):
        Image.fromarray(painted(pose.apply(ground))).save(tmp_path / f"{index}.png")
        latitude, longitude = SITE.to_lat_lon(pose.xy + np.array([4, -3]))
        photo = {"image": f"{index}.png", "camera": "camera.yaml", "height_m": 2, "pitch_deg": 15, "imagery": "map.tif"}
        prior = {"latitude": latitude, "longitude": longitude, "radius_m": 12}
        made.append(photo | prior | {"yaw_deg": math.degrees(pose.yaw_rad), "yaw_range_deg": 30})
    return made


@pytest.fixture
def locate(tmp_path, matcher):
    def locate(rows, *options):
        with (tmp_path / "queries.csv").open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        run("--queries", tmp_path / "queries.csv", "--out", tmp_path / "answers.csv", *options)
        return answers_in((tmp_path / "answers.csv").read_text())

    return locate


def run(*arguments):
    handler = signal.getsignal(signal.SIGTERM)
    try:
        return CliRunner().invoke(app, ["locate", *map(str, arguments)], catch_exceptions=False)
    finally:
        signal.signal(signal.SIGTERM, handler)


def answers_in(text):
    return list(csv.DictReader(text.splitlines()))


def xy(answer):
    return SITE.to_xy(float(answer["latitude"]), float(answer["longitude"]))


def test_each_row_gets_its_cameras_position_from_one_shared_map(locate, rows, matcher, tmp_path):
    answers = locate(rows, "--draw", tmp_path / "pictures")
    for answer, pose in zip(answers, POSES, strict=True):
        assert xy(answer) == pytest.approx(pose.xy, abs=0.15)
        assert float(answer["yaw_deg"]) == pytest.approx(math.degrees(pose.yaw_rad))
        assert [answer[key] for key in ("var_east", "var_north", "sigma_yaw_deg", "accepted")] == ["4", "1", "2", "1"]
    assert matcher.maps == 1
    assert sorted(path.name for path in (tmp_path / "pictures").iterdir()) == ["00001.jpg", "00002.jpg", "00003.jpg"]


def test_answers_depend_neither_on_the_order_nor_on_rows_elsewhere(locate, rows):
    assert locate(rows) == locate(rows[::-1], "--overwrite")[::-1]
    assert locate([rows[0] | {"latitude": 61.238}, *rows], "--overwrite")[1:] == locate(rows, "--overwrite")


def test_options_give_the_same_answer_as_a_row(locate, rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = [f"--{name.replace('_', '-')}={value}" for name, value in rows[0].items() if name != "image"]
    assert answers_in(run("0.png", *options, "--draw", "match.png").stdout) == locate(rows[:1])
    assert (tmp_path / "match.png").read_bytes().startswith(b"\x89PNG")
    assert locate(rows[:1], "--overwrite") == locate([{"image": "0.png"}], "--overwrite", *options)
    with pytest.raises(CrossviewError, match=r"--radius-m is 500.0: give a value from 0.1 to 100"):
        run("0.png", *options, "--radius-m", 500)


def test_a_row_without_imagery_answers_with_its_prior(locate, rows):
    rows[1] |= {"latitude": 10.0, "longitude": 20.0}
    first, lost, _ = locate(rows)
    assert (first["accepted"], lost["accepted"], lost["note"]) == ("1", "0", "no imagery here")
    figures = [float(lost[key]) for key in ("latitude", "longitude", "var_east", "var_north", "sigma_yaw_deg")]
    assert figures == pytest.approx([10, 20, 16, 16, 30 / math.sqrt(3)], rel=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": "gone.png"}, "does not exist"),
        ({"image": "camera.yaml"}, "not a picture"),
        ({"camera": "map.tif"}, "calibration"),
        ({"camera": ""}, "need a calibration"),
        ({"imagery": "gone.tif"}, "no imagery at"),
        ({"imagery": "tiles.example/{z}/{x}/{y}?key=SECRET"}, "(?!.*SECRET)The imagery source"),
        ({"imagery": "camera.yaml"}, "camera.yaml"),
        ({"radius_m": 5000}, "from 0.1 to 100"),
        ({"latitude": -149.9}, "from -90 to 90"),
        ({"pitch_deg": "nan"}, "pitch_deg is 'nan'"),
        ({"height_m": ""}, "height_m has no value"),
        ({"yaw_deg": ""}, "yaw_deg has no value"),
        ({"yaw_range_deg": 180}, "need a heading"),
    ],
)
def test_a_bad_last_row_is_named_before_any_match(locate, rows, matcher, tmp_path, change, message):
    rows[2] |= change
    with pytest.raises(CrossviewError, match=f"queries.csv, line 4: .*{message}"):
        locate(rows)
    assert matcher.matches == 0
    assert not (tmp_path / "answers.csv").exists()


@pytest.mark.parametrize("name", ["pitch_rad", "pich_deg", "camera_pitch"])
def test_a_misnamed_column_does_not_leave_a_default_in_its_place(locate, rows, name):
    rows[0][name] = rows[0].pop("pitch_deg")
    with pytest.raises(CrossviewError, match=f"{name} is unknown; if it means pitch_deg"):
        locate(rows[:1])


def test_a_matcher_may_need_no_calibration(locate, rows, matcher):
    matcher.needs_calibration = False
    locate([rows[0] | {"camera": "", "height_m": ""}])
    assert matcher.matches == 1


def test_ctrl_c_keeps_the_answers_so_far_in_their_rows(locate, rows, matcher):
    matcher.stop_after = 2
    answers = locate(rows)
    assert sorted(answer["note"] for answer in answers) == ["", "", "not reached"]
    for answer, pose in zip(answers, POSES, strict=True):
        assert np.linalg.norm(xy(answer) - pose.xy) == pytest.approx(5 if answer["note"] else 0, abs=0.15)


def test_a_run_that_fails_never_replaces_earlier_answers(locate, rows, tmp_path):
    earlier = locate(rows)
    with pytest.raises(CrossviewError, match="already exists"):
        locate(rows)
    (tmp_path / "1.png").write_bytes((tmp_path / "1.png").read_bytes()[:200])
    with pytest.raises(CrossviewError, match=r"line 3: cannot read .*1\.png"):
        locate(rows, "--overwrite")
    assert [row["accepted"] for row in answers_in((tmp_path / "answers.partial.csv").read_text())] == ["1", "0", "1"]
    with pytest.raises(CrossviewError, match="covers none of the photos"):
        locate([rows[0] | {"latitude": 10.0}], "--overwrite")
    assert answers_in((tmp_path / "answers.csv").read_text()) == earlier
    for name in ("queries.csv", "map.tif", "camera.yaml", "2.png"):
        with pytest.raises(CrossviewError, match="is an input"):
            locate(rows, "--overwrite", "--out", tmp_path / name)


def test_the_mask_setting_hides_what_it_covers(locate, rows, tmp_path):
    mask = np.zeros((240, 320), np.uint8)
    mask[-10:] = 255
    Image.fromarray(mask).save(tmp_path / "mask.png")
    assert {answer["accepted"] for answer in locate(rows, "--set", f"ground.mask={tmp_path}/mask.png")} == {"0"}


def test_tiles_work_and_a_refusal_keeps_the_key_out_of_the_answers(locate, rows, tmp_path):
    with closing(ImageFiles(tmp_path / "map.tif")) as files, TileServer(files) as server:
        rows = [row | {"imagery": server.xyz + "?key=SECRET"} for row in rows]
        server.fail("403")
        with pytest.raises(CrossviewError, match="403") as refusal:
            locate(rows, "--set", f"imagery.cache_folder={tmp_path}/cache")
        assert "SECRET" not in str(refusal.value) + (tmp_path / "answers.csv").read_text()
        server.fail(None)
        answers = locate(rows, "--overwrite", "--set", f"imagery.cache_folder={tmp_path}/cache")
    assert [xy(answer) for answer in answers] == [pytest.approx(pose.xy, abs=0.2) for pose in POSES]


def test_the_shipped_network_answers_a_repeated_row_alike(rows, tmp_path):
    grid = Grid.around(0, 0, 0.2, 300)
    write_geotiff(tmp_path / "map.tif", np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8), SITE, grid)
    lines = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in (rows[1], rows[0], rows[2], rows[1]))]
    (tmp_path / "queries.csv").write_text("\n".join(lines))
    answers = answers_in(run("--queries", tmp_path / "queries.csv").stdout)
    assert answers[0] == answers[3] != answers[1]
    assert [answer["note"] for answer in answers] == [""] * 4
