import math

import numpy as np
import pytest
from flat_world import FRONT, PINHOLE, arc, frame, photo, with_bonnet

from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.survey import survey


@pytest.mark.parametrize(("height_m", "pitch_deg"), [(0.0, -8), (2.4, 18)])
def test_a_drive_gives_the_true_mount(height_m, pitch_deg):
    told = mount(1.0, 0.1, height_m, math.radians(2), math.radians(pitch_deg))
    found = survey((frame(time_s, pose, told_mount=told), pose) for time_s, pose in arc(3, 0.05, 5, 25))
    assert found.height_m == pytest.approx(FRONT[2, 3], rel=0.02)
    assert np.degrees([found.pitch_rad, found.roll_rad]) == pytest.approx([6, 0], abs=0.3)
    assert (found.frames, found.tracked, found.problems, found.mask) == (25, 24, {}, None)


def test_a_drive_shows_the_bonnet_and_the_traffic():
    paint = photo(PINHOLE, mount(pitch_rad=1.2), Pose2())

    def busy(index):
        def edit(rgb):
            rgb[110:175, 330:] = np.roll(paint, -5 * index, axis=1)[110:175, 330:]
            return with_bonnet(rgb)

        return edit

    found = survey((frame(time_s, pose, edit=busy(i)), None) for i, (time_s, pose) in enumerate(arc(3, 0, 5, 30)))
    bonnet = with_bonnet(np.zeros((270, 480, 3), np.uint8))[..., 0] > 0
    assert not found.mask[bonnet].any()
    assert found.mask[:190, :300].all()
    assert found.movable[145, 400] > found.movable[145, 80] + 3
    assert found.height_m is None


def test_nothing_is_claimed_of_a_standing_robot_or_a_dark_camera():
    standing = survey((frame(time_s, pose), None) for time_s, pose in arc(0, 0, 5, 10))
    assert (standing.tracked, standing.pitch_rad, standing.movable) == (9, None, None)
    dark = survey((frame(time_s, pose, edit=lambda rgb: rgb // 20), pose) for time_s, pose in arc(3, 0, 5, 4))
    assert (dark.problems, dark.height_m) == ({"the image is dark": 4}, None)
    assert survey([]).frames == 0
