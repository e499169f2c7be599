"""What a table of labelled photos asks of the imagery."""

import numpy as np
import pytest
import torch

from crossview_ros.drawing.pictures import save_picture
from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.imagery.files import write_geotiff
from crossview_ros.model.layout import VIEW_RADIUS_M
from crossview_ros.settings.ground import GroundSettings
from crossview_ros.settings.model import ModelSettings
from crossview_ros.training.datasets.opening import open_dataset
from crossview_ros.training.evaluation import Exam, answers_on
from crossview_ros.training.papers.regression import RegressionRecipe


def table(folder, imagery_east_m=0.0, radius_m=20):
    grey = np.full((200, 200, 3), 90, np.uint8)
    write_geotiff(folder / "map.tif", grey, LocalFrame(48.0, 11.0), Grid.around(imagery_east_m, 0, 2.0, 200))
    save_picture(folder / "a.png", np.zeros((32, 48, 3), np.uint8))
    header = "image,imagery,latitude,longitude,yaw_deg,radius_m\n"
    (folder / "photos.csv").write_text(f"{header}a.png,map.tif,48.0,11.0,45,{radius_m}\n")
    return open_dataset(str(folder / "photos.csv"), training=True)


def test_the_regressors_need_no_imagery(tmp_path):
    data = table(tmp_path, imagery_east_m=9000)
    with pytest.raises(CrossviewError, match="no imagery"):
        data.sample(0, np.random.default_rng(0))
    ground = GroundSettings(movable=str(tmp_path / "a.png"))
    recipe = RegressionRecipe("ad-mapnet", data, True, ground, 1, 0, torch.device("cpu"))
    assert set(recipe.losses(recipe.batch(0, range(1)))) == {"absolute", "relative"}
    assert len(list(answers_on(data, recipe.weights(), ModelSettings(), Exam()))) == 1


@pytest.mark.parametrize("radius_m", [20, 100])
def test_the_crop_holds_the_truth_and_the_imagery_holds_the_search(tmp_path, radius_m):
    data, rng = table(tmp_path, radius_m=radius_m), np.random.default_rng(0)
    for sample in (data.sample(0, rng) for _ in range(2)):
        centre = sample.prior.centre.xy
        assert np.linalg.norm(sample.map_T_base.xy - centre) < data.aerial_m / 2
        reach_m = max(radius_m + VIEW_RADIUS_M, data.aerial_m / 2**0.5)
        assert abs(sample.map_T_base.xy - centre).max() + reach_m < sample.grid.width * sample.grid.m_per_px / 2
        assert sample.aerial.all()
