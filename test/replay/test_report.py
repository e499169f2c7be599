import base64
import json
import math
import re
from dataclasses import replace
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest

from crossview_ros.errors import CrossviewError
from crossview_ros.estimate import Estimate, Health, State
from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.projection import project
from crossview_ros.imagery.source import Patch
from crossview_ros.matching.interface import Match, PoseScores, Query, SearchWindow
from crossview_ros.measurements import Fix, Frame
from crossview_ros.replay.report import write_report
from crossview_ros.replay.report_video import FRAMES_PER_S, Video
from crossview_ros.replay.result import MatchSummary, ReplayResult, Step, Track

SITE = LocalFrame(48.0, 11.0)
START_NS, STEP_NS = 1_700_000_000 * 10**9, 200_000_000


class Imagery:
    """Red around the point where the drive starts, and missing east of x = 150 m."""

    credit = "© Someone"

    def read(self, frame, grid):
        x, y = np.meshgrid(grid.xs, grid.ys)
        rgb = np.where((np.hypot(x - 100, y + 50) < 3)[..., None], [255, 0, 0], 90).astype(np.uint8)
        return Patch(rgb, x < 150)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.texts = html, [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts += filter(None, [data.strip()])

    def after(self, label):
        return self.texts[self.texts.index(label) + 1]


def drive(count=101):
    """East along a line, 0.5 m north of the truth, with GNSS 5 m off."""
    stamps_ns, yaws = START_NS + STEP_NS * np.arange(count), np.zeros(count)
    truth = np.column_stack([100.0 + np.arange(count), np.full(count, -50.5)])
    healths = Health(State.SEARCHING, "no lock yet"), Health(State.TRACKING, "")
    estimates = [
        Estimate(int(stamps_ns[i]), Pose2(x, -50.0), np.diag([1.0, 0.25, 1e-4]), Pose2(), healths[i >= 10])
        for i, x in enumerate(truth[:, 0])
    ]
    noise = np.random.default_rng(0).normal(0, 0.01, (count, 2))
    gnss = Track(stamps_ns, truth + noise + [3, 4], yaws * np.nan)
    summaries = [MatchSummary(each.stamp_ns, each.map_T_base, 0.9, True) for each in estimates[::2]]
    return ReplayResult("drive", SITE, estimates, gnss, Track(stamps_ns, truth, yaws), summaries, [match()], [match()])


def frame(stamp_ns, decode=lambda: np.full((48, 64, 3), 128, np.uint8)):
    return Frame(stamp_ns, Camera(64, 48, 40, 40, 31.5, 23.5), mount(), decode)


def match():
    query = Query(START_NS, project(frame(0)), SearchWindow(Pose2(100, -50), 10, math.pi), frame(0))
    scores = PoseScores(np.zeros((1, 5, 5), np.float32), np.zeros(1), Grid.around(100, -50, 1, 5))
    return Match(query, scores, Pose2(100, -50), np.eye(3), 0.9)


@pytest.fixture
def report(tmp_path):
    def report(result):
        write_report(result, Imagery(), tmp_path / "report.html")
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return report


def test_the_figures_are_plain_differences_from_the_truth(report):
    page = report(drive())
    labels = "Corrected RMSE", "GNSS RMSE", "Inside its 95% bound", "Tracking"
    assert [page.after(label) for label in labels] == ["0.50 m", "5.00 m", "100%", "90%"]
    assert "imagery under 50%" in page.texts
    assert "At 0.0 s, 0.50 m from the truth" in page.html


def test_the_track_lies_on_the_imagery(report):
    page = report(drive())
    image = next(attributes for tag, attributes in page.tags if tag == "image")
    bgr = cv2.imdecode(np.frombuffer(base64.b64decode(image["href"].partition(",")[2]), np.uint8), cv2.IMREAD_COLOR)
    red_uv = np.argwhere(bgr[..., 2] > 170).mean(axis=0)[::-1] + 0.5
    start = re.search(r'class="ours"><path class="edge" d="M(\S+) ([\d.]+)', page.html).groups()
    assert np.array(start, float) == pytest.approx(red_uv * float(image["width"]) / bgr.shape[1], abs=0.1)
    first = json.loads(re.search(r'id="moments"[^>]*>(.*)</script>', page.html)[1])[0]
    assert (first["rx"], first["ry"], first["turn"] % 180) == (2.45, 1.22, 0)


def test_text_stays_text_keys_stay_out_and_nothing_is_fetched(report):
    text = '</script><b id="x">{{ 7 }} https://tiles.example/5/1/2.png?key=SECRET'
    result = drive()
    estimates = [replace(each, health=Health(State.GNSS_ONLY, text)) for each in result.estimates]
    page = report(replace(result, name=text, credit=text, warnings=[text], estimates=estimates))
    assert sum('</script><b id="x">{{ 7 }}' in each for each in page.texts) == 5
    assert "SECRET" not in page.html
    links = [value for _, attributes in page.tags for key, value in attributes.items() if key in ("src", "href")]
    assert len(links) == 3
    assert all(link.startswith("data:") for link in links)


def test_one_pose_with_nothing_else_makes_a_page(report):
    nothing = Track(np.zeros(0, np.int64), np.zeros((0, 2)), np.zeros(0))
    page = report(ReplayResult("short", SITE, drive(1).estimates, nothing, complete=False))
    assert page.after("95% bound") == "2.45 m"
    assert "ended early" in page.html
    assert not re.search(r'[ML" ](nan|inf)\b', page.html)


def test_a_wild_first_pose_does_not_set_the_maps_extent(report):
    result = drive()
    result.estimates[0] = replace(result.estimates[0], map_T_base=Pose2(3e6, 5e6))
    image = next(attributes for tag, attributes in report(result).tags if tag == "image")
    assert float(image["width"]) == pytest.approx(149, abs=1)


def test_offline_a_long_drive_shows_the_sharp_tiles_beside_it(tmp_path):
    class Cached(Imagery):
        def read(self, frame, grid):
            patch = super().read(frame, grid)
            return patch if grid.m_per_px < 0.25 else Patch(patch.rgb, patch.valid & False, "no network")

    write_report(drive(1000), Cached(), tmp_path / "report.html")
    assert "imagery under 5%" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_long_drive_makes_a_page_of_bounded_size(report):
    assert len(report(drive(50_000)).html) < 800_000


def frames_in(path):
    return cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FRAME_COUNT)


def steps(count):
    def corrupt():
        raise CrossviewError("corrupt")

    for i, each in enumerate(drive(count).estimates):
        image = frame(each.stamp_ns, corrupt) if i == 3 else frame(each.stamp_ns)
        yield Step(image, each, SITE, Fix(each.stamp_ns, 48.0, 11.001), match() if i else None, None)


def test_the_video_plays_at_the_drives_speed_and_survives_ctrl_c(tmp_path):
    with pytest.raises(KeyboardInterrupt), Video(tmp_path / "video.mp4", Imagery()) as video:
        for step in steps(41):
            video.add(step)
        raise KeyboardInterrupt
    assert frames_in(tmp_path / "video.mp4") == 8 * FRAMES_PER_S + 1


def test_a_failed_replay_leaves_no_video(tmp_path):
    with pytest.raises(CrossviewError), Video(tmp_path / "video.mp4", Imagery()) as video:
        video.add(next(steps(1)))
        raise CrossviewError("bad bag")
    assert not list(tmp_path.iterdir())
