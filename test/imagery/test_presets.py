import pytest
from known_ground import BLOCK, Pattern, assert_true_to_ground
from tile_server import TileServer

from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.imagery.addresses import Address
from crossview_ros.imagery.opening import is_online
from crossview_ros.imagery.presets import PRESETS, Preset, presets_at
from crossview_ros.imagery.tiles import TileId

STRASBOURG = LocalFrame(48.575, 7.775)
PLACES = {
    "usa": [(40.72, -74.0), (24.555, -81.78), (42.36, -83.07), (32.72, -117.16)],
    "france": [(48.583, 7.745), (41.93, 8.74), (-20.9, 55.5)],
    "switzerland": [(47.55, 7.59), (46.2, 6.14)],
    "netherlands": [(50.85, 5.70), (53.05, 4.8)],
    "austria": [(47.8, 13.05), (48.2, 16.37)],
    "spain": [(40.4, -3.7), (28.46, -16.26)],
    "baden-wuerttemberg": [(49.0, 8.4), (48.573, 7.83), (48.41, 9.97)],
    "bavaria": [(48.14, 11.58), (48.38, 10.02)],
    "north-rhine-westphalia": [(50.776, 6.083), (51.96, 7.63)],
    "berlin": [(52.52, 13.4)],
    "lower-saxony": [(52.28, 8.05), (52.37, 9.73)],
}


@pytest.fixture
def border(monkeypatch):
    """Every preset on loopback: France ends at the origin, and its neighbour has all of the ground."""
    with TileServer(Pattern(STRASBOURG, east_limit_m=0)) as french, TileServer(Pattern(STRASBOURG)) as other:
        for name, preset in PRESETS.items():
            monkeypatch.setitem(PRESETS, name, Preset((french if name == "france" else other).xyz, 19, preset.credit))
        yield french, other


@pytest.mark.parametrize("name", PRESETS)
def test_each_preset_comes_first_in_its_own_towns(name):
    assert {presets_at(*place)[0] for place in PLACES[name]} == {name}
    url = Address(PRESETS[name].url).url(TileId(18, 1, 2))
    assert url.startswith("https://") and "{" not in url and PRESETS[name].credit


@pytest.mark.parametrize("place", [(43.65, -79.38), (50.11, 8.68), (38.7, -9.14), (50.85, 4.35), (45.07, 7.69), (0, 0)])
def test_neighbours_within_a_bounding_box_are_not_covered(place):
    assert presets_at(*place) == []


def test_auto_joins_two_providers_at_a_border_and_credits_both(opened, border):
    imagery = opened("auto")
    assert imagery.credit == ""
    assert_true_to_ground(imagery.read(STRASBOURG, BLOCK))
    assert "IGN" in imagery.credit and "LGL-BW" in imagery.credit


def test_auto_falls_to_the_next_provider(opened, border):
    border[0].fail("403")
    imagery = opened("auto")
    assert_true_to_ground(imagery.read(STRASBOURG, BLOCK))
    assert "IGN" not in imagery.credit


def test_auto_asks_nobody_where_no_preset_covers_and_recovers(opened, border):
    imagery = opened("auto")
    assert "--imagery" in imagery.read(LocalFrame(35.7, 139.7), BLOCK).problem
    assert not border[0].requests and not border[1].requests
    assert imagery.read(STRASBOURG, BLOCK).valid.all()


def test_a_named_preset_and_an_own_credit(opened, border):
    assert "swisstopo" in opened("Switzerland").credit and opened("spain", credit="Us").credit == "Us"


def test_a_folder_with_a_presets_name_stays_local(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "berlin").mkdir()
    assert not is_online("berlin") and is_online("bavaria")
