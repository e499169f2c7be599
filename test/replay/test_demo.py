import json
import shlex

import pytest
from typer.testing import CliRunner

from crossview_ros.cli.main import app
from crossview_ros.cli.options import unused
from crossview_ros.errors import CrossviewError
from crossview_ros.messages.bags import Bag
from crossview_ros.tables import read_table


def test_the_demo_beats_its_gnss_and_leaves_an_earlier_run_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out/demo").mkdir(parents=True)
    (tmp_path / "out/demo/truth.csv").write_text("earlier")
    result = CliRunner().invoke(app, ["demo"], catch_exceptions=False)
    figures = json.loads((tmp_path / "out/demo_2/replay/metrics.json").read_text())
    assert figures["errors"]["rmse_m"] < figures["gnss_errors"]["rmse_m"] / 2
    assert figures["errors_while_tracking"]["median_m"] < 1
    assert f"{figures['errors']['rmse_m']:.2f}" in result.output
    assert (tmp_path / result.output.split()[-1]).stat().st_size > 10_000
    assert (tmp_path / "out/demo/truth.csv").read_text() == "earlier"
    assert unused(tmp_path / "out/demo").name == "demo_3"


def test_simulate_writes_what_it_was_asked_for_and_says_how_to_replay_it(tmp_path):
    arguments = ["simulate", "--out", str(tmp_path / "my drive"), "--length-m", "5", "--odometry", "none"]
    words = shlex.split(CliRunner().invoke(app, arguments, catch_exceptions=False).output.splitlines()[-1])
    with Bag(words[2]) as bag:
        assert set(bag.kinds) == {"/tf_static", "/gnss/fix", "/camera/camera_info", "/camera/image_raw/compressed"}
        assert read_table(tmp_path / "my drive/truth.csv", ["stamp_ns"])[0].integer("stamp_ns") == bag.start_ns
    with pytest.raises(CrossviewError, match="already holds files"):
        CliRunner().invoke(app, arguments, catch_exceptions=False)
