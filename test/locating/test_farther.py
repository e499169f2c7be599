import math
from contextlib import closing

import numpy as np
import pytest

from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.poses import Pose2, wrap_rad
from crossview_ros.ground.movable import NO_PRIORS
from crossview_ros.imagery.files import write_geotiff
from crossview_ros.imagery.opening import open_imagery
from crossview_ros.locating.farther import FartherLook
from crossview_ros.matching.interface import SearchWindow
from crossview_ros.matching.loading import load_matcher
from crossview_ros.measurements import Frame
from crossview_ros.settings.imagery import ImagerySettings
from crossview_ros.settings.model import ModelSettings
from crossview_ros.simulation.drive import follow
from crossview_ros.simulation.scene import Scene

SITE = LocalFrame(48.2, 11.6)
PANORAMA = Camera(1024, 200, 163, 163, 511.5, 60, "equirectangular")


def test_its_scores_peak_at_the_true_pose_in_true_metres(tmp_path):
    scene, base_T_optical = Scene(7, "car_park"), mount(x=3.0, height_m=2.5)
    truth = Pose2(*follow(scene.route, 4.0)[200])
    assert np.hypot(truth.x, truth.y) > 20  # or shrinking the world about its origin would hardly move the pose
    rgb, grid = scene.aerial()
    write_geotiff(tmp_path / "map.tif", rgb, SITE, grid)
    photo = Frame(0, PANORAMA, base_T_optical, lambda: scene.photo(PANORAMA, base_T_optical, truth))
    with closing(open_imagery(ImagerySettings(source=str(tmp_path / "map.tif")))) as imagery:
        look = FartherLook(load_matcher(ModelSettings()), imagery, SITE)
        scores = look.scores(look.prepare(photo, NO_PRIORS, SearchWindow(truth @ Pose2(4, -5, 1), 12, math.pi)))
    yaw, row, column = np.unravel_index(scores.log_ratio.argmax(), scores.log_ratio.shape)
    assert scores.grid.to_xy(np.array([column, row])) == pytest.approx(truth.xy, abs=1.2)
    assert abs(wrap_rad(scores.yaws_rad[yaw] - truth.yaw_rad)) < math.radians(4)
