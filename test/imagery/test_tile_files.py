import functools
import sqlite3
from contextlib import closing

import pytest
from known_ground import BLOCK, KARLSRUHE, Pattern, assert_true_to_ground
from tile_server import encode, render, tile_bounds

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.imagery.tiles import TileId, to_world


@functools.cache
def pyramid(zoom=19, px=256, origin=KARLSRUHE, reach=1):
    x0, y0 = (to_world([origin.latitude, origin.longitude]) * 2**zoom).astype(int).tolist()
    ids = [TileId(zoom, x0 + i, y0 + j) for i in range(-reach, reach + 1) for j in range(-reach, reach + 1)]
    return {tile: encode(render(Pattern(origin), tile_bounds(*tile), px)) for tile in ids}


def mbtiles(path, tiles, **metadata):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE metadata (name, value)")
        database.execute("CREATE TABLE tiles (zoom_level, tile_column, tile_row, tile_data)")
        database.executemany("INSERT INTO metadata VALUES (?, ?)", metadata.items())
        rows = [(zoom, x, 2**zoom - 1 - y, content) for (zoom, x, y), content in tiles.items()]
        database.executemany("INSERT INTO tiles VALUES (?, ?, ?, ?)", rows)
    return path


def folder(path, tiles, from_south=False):
    for (zoom, x, y), content in tiles.items():
        (path / f"{zoom}/{x}").mkdir(parents=True, exist_ok=True)
        (path / f"{zoom}/{x}/{2**zoom - 1 - y if from_south else y}.png").write_bytes(content)
    return path


def test_tile_numbers():
    tile = TileId(19, *(to_world([49.0, 8.4]) * 2**19).astype(int))
    assert (tile.x, tile.y, tile.y_from_south) == (274377, 180052, 344235)


def test_mbtiles_with_its_credit_as_plain_text(opened, tmp_path):
    imagery = opened(mbtiles(tmp_path / "a #1?.mbtiles", pyramid(), attribution='<a href="x">&copy; City</a>'))
    assert_true_to_ground(imagery.read(KARLSRUHE, BLOCK))
    assert imagery.credit == "© City"
    beyond = imagery.read(KARLSRUHE, Grid.around(500, 0, 0.2, 50))
    assert not beyond.valid.any() and not beyond.problem


@pytest.mark.parametrize("from_south", [False, True])
def test_a_folder_with_rows_counted_either_way(opened, tmp_path, from_south):
    folder(tmp_path, pyramid(), from_south)
    assert_true_to_ground(opened(tmp_path).read(KARLSRUHE, BLOCK))
    assert_true_to_ground(opened(f"file://{tmp_path}/{{z}}/{{x}}/{{y}}.png").read(KARLSRUHE, BLOCK))


@pytest.mark.parametrize("from_south", [False, True])
def test_rows_are_not_mirrored_at_the_equator(opened, tmp_path, from_south):
    origin = LocalFrame(0.0003, 32.5)
    folder(tmp_path, pyramid(origin=origin), from_south)
    if from_south:
        (tmp_path / "tilemapresource.xml").write_text("<TileMap/>")
    assert_true_to_ground(opened(tmp_path).read(origin, BLOCK), levels=4)
    assert not opened(tmp_path).read(origin, Grid.around(0, -150, 0.2, 50)).valid.any()


def test_tiles_far_sharper_than_the_grid(opened, tmp_path):
    grid = Grid.around(0, 0, 0.2, 80)
    assert_true_to_ground(opened(folder(tmp_path, pyramid(21))).read(KARLSRUHE, grid), grid)


def test_a_damaged_tile_is_left_out_and_named(opened, tmp_path):
    patch = opened(folder(tmp_path, pyramid() | {TileId(19, 274377, 180052): b"\x89PNG"})).read(KARLSRUHE, BLOCK)
    assert 0 < patch.valid.mean() < 0.9 and "damaged" in patch.problem


def test_what_holds_no_photographs_is_refused(opened, tmp_path):
    (tmp_path / "text.mbtiles").write_text("no database" * 20)
    mbtiles(tmp_path / "roads.mbtiles", {TileId(1, 0, 0): b"\x1f\x8b"}, format="pbf")
    mbtiles(tmp_path / "empty.mbtiles", {})
    for name, message in {"text": "no whole MBTiles", "roads": "vector tiles", "empty": "holds no imagery"}.items():
        with pytest.raises(CrossviewError, match=message):
            opened(tmp_path / f"{name}.mbtiles")
