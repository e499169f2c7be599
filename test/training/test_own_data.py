"""A user's photos and bag, through the commands."""

import csv
import json
import math

import numpy as np
import pytest
import torch
from calibration_file import write_calibration
from small_dataset import SmallDataset, tiny_recipe
from typer.testing import CliRunner

from crossview_ros.cli.main import app
from crossview_ros.drawing.pictures import save_picture
from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.cameras import pinhole_camera
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.poses import wrap_rad
from crossview_ros.imagery.files import write_geotiff
from crossview_ros.model.encoder import Encoder
from crossview_ros.model.weights import load_weights, save_weights
from crossview_ros.settings.loading import build_settings
from crossview_ros.simulation.drive import Rig, simulate_drive
from crossview_ros.simulation.recording import write_recording
from crossview_ros.simulation.scene import Scene
from crossview_ros.training.adaptation import adapting
from crossview_ros.training.datasets.opening import open_dataset
from crossview_ros.training.default.pairs import Pairs
from crossview_ros.training.default.recipe import Plan

RIG = Rig(pinhole_camera(160, 96, math.pi / 2), mount(1.0, 0.0, 1.6, 0.0, 0.2, 0.0))


def crossview(*words):
    result = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def photos(tmp_path):
    """Two photos taken at a red dot, heading north to a blue one 8 m on."""
    frame, rng = LocalFrame(48.0, 11.0), np.random.default_rng(0)
    aerial = rng.integers(1, 60, (500, 500, 3), np.uint8)
    aerial[265:275, 295:305, 0] = aerial[225:235, 295:305, 2] = 255
    write_geotiff(tmp_path / "map.tif", aerial, frame, Grid.around(0, 0, 0.2, 500))
    write_calibration(tmp_path / "camera.yaml", RIG.camera)
    save_picture(tmp_path / "a.png", rng.integers(1, 255, (96, 160, 3), np.uint8))
    latitude, longitude = frame.to_lat_lon(np.array([10.0, -4.0]))
    row = f"a.png,camera.yaml,1.6,map.tif,{latitude},{longitude},90,8\n"
    (tmp_path / "photos.csv").write_text(
        "image,camera,height_m,imagery,latitude,longitude,yaw_deg,radius_m\n" + 2 * row
    )
    return tmp_path / "photos.csv"


@pytest.fixture(scope="module")
def scene():
    return Scene(0, "suburb")


def dot_xy(rgb, grid, channel):
    return grid.to_xy(np.argwhere(rgb[..., channel] > 128).mean(axis=0)[::-1])


def test_a_table_of_photos_puts_the_label_on_the_pixel_and_heading(photos):
    data = open_dataset(str(photos), training=True)
    sample = data.sample(0, np.random.default_rng(0))
    views = Pairs(data, [0, 1], torch.device("cpu")).draw(2, seed=0, mismatched=1)
    assert views.matched.tolist() == [True, False]
    x, y, yaw_rad = views.pose[0].tolist()
    turned = 255 * views.aerial[0].permute(1, 2, 0).numpy(), Grid.around(0, 0, 0.2, views.aerial.shape[-1])
    for aerial, xy, heading_rad in [
        ((sample.aerial, sample.grid), sample.map_T_base.xy, sample.map_T_base.yaw_rad),
        (turned, np.array([x, y]), yaw_rad),
    ]:
        assert dot_xy(*aerial, 0) == pytest.approx(xy, abs=0.15)
        assert dot_xy(*aerial, 2) == pytest.approx(
            xy + 8 * np.array([np.cos(heading_rad), np.sin(heading_rad)]), abs=0.15
        )


def test_photos_without_a_heading_are_no_labels(photos):
    photos.write_text(photos.read_text().replace(",90,", ",,"))
    with pytest.raises(CrossviewError, match="true heading"):
        open_dataset(str(photos), training=True)


@pytest.mark.parametrize("recipe", ["cross-attention", "unconstrained"])
def test_a_papers_weights_train_evaluate_and_locate(photos, tmp_path, recipe):
    out, answers = tmp_path / "out", tmp_path / "answers.csv"
    crossview("train", "--recipe", recipe, "--small", "--data", photos, "--steps", 1, "--batch", 2, "--out", out)
    printed = crossview("evaluate", "--weights", out, "--data", photos, "--limit", 1, "--json")
    figures = json.loads(printed.splitlines()[-1])
    assert figures["count"] == 1
    assert figures["yaw_mean_deg"] <= 60  # inside a window of ±30° that holds the truth
    assert figures["median_m"] != figures["prior_median_m"]
    crossview("locate", "--queries", photos, "--out", answers, "--set", f"model.weights={out}")
    with answers.open() as asked, photos.open() as given:
        assert next(csv.DictReader(asked))["latitude"][:11] != next(csv.DictReader(given))["latitude"][:11]
    with pytest.raises(CrossviewError, match="holds a run with"):
        crossview("train", "--data", photos, "--out", out)


def test_the_default_recipe_fine_tunes_its_encoder_on_photos(photos, tmp_path):
    options = ["--steps", 1, "--batch", 1, "--cached", 1, "--without", "asam", "--out", tmp_path / "out"]
    crossview("train", "--data", photos, "--start-from", "shipped", "--tune-encoder", *options)
    trained = torch.load(tmp_path / "out/checkpoint.pt")["model"]["1.patch_bias"]
    assert not torch.equal(trained, Encoder((1,)).patch_bias)
    saved = load_weights(tmp_path / "out")
    assert torch.equal(saved.tensors["encoder.patch_bias"], trained.half())
    assert saved.config["calibration"] == load_weights().config["calibration"]


def test_a_bag_is_labelled_by_rtk_and_by_nothing_less(scene, tmp_path):
    drive = simulate_drive(scene, gnss="rtk", length_m=25, rigs=[RIG])
    files = write_recording(tmp_path / "rtk", drive)
    settings = build_settings({"imagery.source": str(files.imagery)})
    data = open_dataset(str(files.bag), True, settings=settings)
    assert len(data) >= 5
    for index in range(len(data)):
        label = data.sample(index, np.random.default_rng(0)).map_T_base
        errors = drive.poses - [*(label.xy + drive.frame.to_xy(*data.datum)), label.yaw_rad]
        east_m, north_m, yaw_rad = errors[np.hypot(*errors.T[:2]).argmin()]
        assert math.hypot(east_m, north_m) < 0.15
        assert abs(wrap_rad(yaw_rad)) < 0.03
    coarse = write_recording(tmp_path / "consumer", simulate_drive(scene, length_m=40, frame_rate_hz=2, rigs=[RIG]))
    with pytest.raises(CrossviewError, match="crossview adapt"):
        open_dataset(str(coarse.bag), True, settings=settings)


def test_a_papers_weights_replay_a_drive(scene, tmp_path):
    files = write_recording(tmp_path, simulate_drive(scene, gnss="rtk", length_m=15, rigs=[RIG]))
    save_weights(weights := tmp_path / "w.safetensors", tiny_recipe("cross-attention", SmallDataset()).weights())
    options = ["--imagery", files.imagery, "--truth", files.truth, "--set", f"model.weights={weights}"]
    crossview("replay", files.bag, *options, "--out", tmp_path / "out")
    figures = json.loads((tmp_path / "out/metrics.json").read_text())
    assert figures["matches"] > 0


def test_adapt_does_not_train_on_a_drive_that_it_cannot_place(scene, tmp_path, monkeypatch):
    monkeypatch.setattr(adapting, "votes", lambda matcher, keyframes, poses: [np.ones((81, 81))] * len(poses))
    files = write_recording(tmp_path, simulate_drive(scene, speed_m_s=8, frame_rate_hz=1, rigs=[RIG]))
    printed = crossview("adapt", files.bag, "--imagery", files.imagery, "--out", tmp_path / "out")
    assert "Only 0% of the drive" in printed
    assert "holds the old weights" in printed


def test_adapt_keeps_the_old_weights_when_training_spoils_them(scene, tmp_path, monkeypatch):
    monkeypatch.setattr(adapting, "_PLAN", Plan(1, 1, 1, learning_rate=0.3, asam_rho=0.0))
    monkeypatch.setattr(adapting, "_CHECKS", 4)
    files = write_recording(
        tmp_path, simulate_drive(scene, gnss="rtk", length_m=135, speed_m_s=8, frame_rate_hz=1, rigs=[RIG])
    )
    printed = crossview("adapt", files.bag, "--imagery", files.imagery, "--steps", 1, "--out", tmp_path / "out")
    assert "holds the old weights" in printed
    outcome = json.loads((tmp_path / "out/adaptation.json").read_text())
    assert outcome["new_error_m"] > outcome["old_error_m"]
    kept, old = load_weights(tmp_path / "out"), load_weights()
    assert kept.config == old.config
    assert all(torch.equal(kept.tensors[name], tensor) for name, tensor in old.tensors.items())
