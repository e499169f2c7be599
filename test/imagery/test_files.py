import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pyproj
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from known_ground import BLOCK, KARLSRUHE, assert_true_to_ground, photograph, save_tiff, shift_m, truth
from rasterio.enums import ColorInterp

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.imagery.files import ImageFiles, write_geotiff

UTM = "EPSG:25832"
BANDS, TRANSFORM = photograph(UTM, 0.25)


def tiff(tmp_path, bands=BANDS, **options):
    return save_tiff(tmp_path / "ortho.tif", bands, UTM, TRANSFORM, **options)


def part(path, left, top, right, bottom, bands=BANDS):
    a, b, x, d, e, y = TRANSFORM[:6]
    moved = rasterio.Affine(a, b, x + a * left, d, e, y + e * top)
    return save_tiff(path, bands[:, top:bottom, left:right], UTM, moved)


def with_world_file(path, suffix, style=str):
    cv2.imwrite(str(path), BANDS[::-1].transpose(1, 2, 0), [])
    a, b, x, d, e, y = TRANSFORM[:6]
    text = "".join(f"{number}\n" for number in (a, d, b, e, x + a / 2, y + e / 2))
    path.with_suffix(suffix).write_bytes(style(text).encode())
    return path


@pytest.mark.parametrize(
    ("crs", "pixel", "place", "turn_deg"),
    [
        (UTM, 0.25, (49, 11.9), 0),  # grid north is 2° from true north
        (UTM, 0.3, (49, 8.4), 30),
        ("EPSG:3857", 0.5, (60, 25), 0),
        ("EPSG:4326", 3e-6, (-33.9, 151.2), 0),
        ("EPSG:4326", 3e-6, (-16.8, 179.99999), 0),  # longitudes run past 180°
        ("EPSG:32760", 0.25, (-16.8, -179.99999), 0),
        ("EPSG:2263", 0.8, (40.7, -74), 0),  # feet
        ("EPSG:31467", 0.25, (49, 8.4), 0),  # northing first, and a datum 100 m from WGS84
        ("EPSG:3031", 0.3, (-89.99, 40), 0),
    ],
)
def test_any_crs_lands_on_true_east_and_north(opened, tmp_path, crs, pixel, place, turn_deg):
    frame = LocalFrame(*place)
    bands, transform = photograph(crs, pixel, origin=frame, turn_deg=turn_deg)
    assert_true_to_ground(opened(save_tiff(tmp_path / "a.tif", bands, crs, transform)).read(frame, BLOCK))


@pytest.fixture(scope="module", params=["GTiff", "COG"])
def fine(request, tmp_path_factory):
    bands, transform = photograph(UTM, 0.04, size=603)
    options = {"blocksize": 128, "overview_resampling": "average"} if request.param == "COG" else {}
    return ImageFiles(
        save_tiff(tmp_path_factory.mktemp("fine") / "a.tif", bands, UTM, transform, request.param, **options)
    )


@settings(max_examples=25, deadline=None, derandomize=True)
@given(x=st.floats(-1, 1), y=st.floats(-1, 1), m_per_px=st.floats(0.03, 0.4))
def test_no_scale_or_phase_shifts_the_picture(fine, x, y, m_per_px):
    grid = Grid.around(x, y, m_per_px, int(16 / m_per_px))
    assert_true_to_ground(fine.read(KARLSRUHE, grid), grid)


@pytest.mark.parametrize("pixel", [0.03, 0.05, 0.08, 0.1])
def test_stripes_finer_than_the_grid_blend_to_grey(opened, tmp_path, pixel):
    stripes = np.broadcast_to(np.tile(np.uint8([30, 220]), 200), (3, 400, 400))
    path = save_tiff(tmp_path / "a.tif", stripes, UTM, photograph(UTM, pixel, size=400)[1])
    assert opened(path).read(KARLSRUHE, Grid.around(0, 0, 0.2, 40)).rgb.std() < 10  # of 95


def test_what_is_written_reads_back_exactly(opened, tmp_path):
    grid = Grid(-20, 30, 0.2, 1300, 70)
    rgb = np.random.default_rng(0).integers(0, 256, (70, 1300, 3), np.uint8)
    write_geotiff(tmp_path / "a.tif", rgb, KARLSRUHE, grid)
    patch = opened(tmp_path / "a.tif").read(KARLSRUHE, grid)
    assert patch.valid.all() and (patch.rgb == rgb).all()


def test_a_wide_read_follows_the_curve_of_the_earth(opened, tmp_path):
    bands = np.full((3, 500, 500), 50, np.uint8)
    bands[:, 40:43, 450:453] = 250
    path = save_tiff(tmp_path / "a.tif", bands, "EPSG:4326", rasterio.Affine(0.002, 0, 7.9, 0, -0.002, 49.5))
    grid = Grid.around(0, 0, 120, 900)
    weights = np.maximum(opened(path).read(KARLSRUHE, grid).rgb[..., 0] - 60.0, 0)
    centre = [np.average(grid.xs, weights=weights.sum(0)), np.average(grid.ys, weights=weights.sum(1))]
    assert centre == pytest.approx(KARLSRUHE.to_xy(49.5 - 0.083, 7.9 + 0.903), abs=12)


def test_the_offset_moves_the_imagery(opened, tmp_path):
    patch = opened(tiff(tmp_path), offset_east_m=0.8, offset_north_m=-0.5).read(KARLSRUHE, BLOCK)
    assert shift_m(patch, BLOCK) == pytest.approx([0.8, -0.5], abs=0.01)


def test_imagery_ends_at_the_edge_of_the_file(opened, tmp_path):
    imagery, grid = opened(tiff(tmp_path)), Grid.around(30, 0, 0.2, 100)
    patch = imagery.read(KARLSRUHE, grid)
    assert patch.valid.mean() == pytest.approx(0.5, abs=0.01) and not patch.problem
    assert np.abs(patch.rgb - truth(grid))[patch.valid].max() < 25
    assert not imagery.read(LocalFrame(-49, -171.6), grid).valid.any()


@pytest.mark.parametrize("kind", ["nodata", "alpha", "mask", "nan", "black", "white"])
@pytest.mark.parametrize("m_per_px", [0.2, 0.8])
def test_no_data_is_invalid_and_does_not_bleed(opened, tmp_path, kind, m_per_px):
    bands, mask = BANDS.astype(np.float32 if kind == "nan" else np.uint8), np.full((240, 240), 255, np.uint8)
    bands[:, :, 120:], mask[:, 120:] = {"nan": np.nan, "white": 255, "nodata": 7}.get(kind, 0), 0
    bands = np.concatenate([bands, mask[None]]) if kind == "alpha" else bands
    path = tiff(tmp_path, bands, nodata=7 if kind == "nodata" else None)
    if kind == "mask":
        with rasterio.open(path, "r+") as dataset:
            dataset.write_mask(mask)
    grid = Grid.around(0, 0, m_per_px, round(40 / m_per_px))
    patch = opened(path).read(KARLSRUHE, grid)
    assert patch.valid[:, grid.xs < -5 * m_per_px].all() and not patch.valid[:, grid.xs > m_per_px + 0.2].any()
    assert np.abs(patch.rgb - truth(grid))[patch.valid][:, 2].max() < 8


def test_a_white_van_and_a_black_shadow_are_imagery(opened, tmp_path):
    bands = BANDS.copy()
    bands[:, 100:140, 60:90], bands[:, 100:140, 130:160] = 255, 0
    assert opened(tiff(tmp_path, bands)).read(KARLSRUHE, BLOCK).valid.all()


@pytest.mark.parametrize("label", [ColorInterp.alpha, ColorInterp.undefined])
def test_near_infrared_is_ignored_whatever_its_label(opened, tmp_path, label):
    path = tiff(tmp_path, np.concatenate([BANDS, BANDS[:1] // 4]))
    with rasterio.open(path, "r+") as dataset:
        dataset.colorinterp = [ColorInterp.red, ColorInterp.green, ColorInterp.blue, label]
    assert_true_to_ground(opened(path).read(KARLSRUHE, BLOCK))


def test_labelled_band_order_is_followed(opened, tmp_path):
    path = tiff(tmp_path, BANDS[::-1], photometric="minisblack")
    with rasterio.open(path, "r+") as dataset:
        dataset.colorinterp = [ColorInterp.blue, ColorInterp.green, ColorInterp.red]
    assert_true_to_ground(opened(path).read(KARLSRUHE, BLOCK))


def test_grey_and_palette_files(opened, tmp_path):
    path = tiff(tmp_path, BANDS[:1])
    assert np.abs(opened(path).read(KARLSRUHE, BLOCK).rgb - truth(BLOCK)[..., :1]).mean() < 2
    with rasterio.open(path, "r+") as dataset:
        dataset.write_colormap(1, {level: (255 - level, 9, 9, 255) for level in range(256)})
    assert np.abs(255.0 - opened(path).read(KARLSRUHE, BLOCK).rgb[..., 0] - truth(BLOCK)[..., 0]).mean() < 2


@pytest.mark.parametrize(("dtype", "gain"), [("uint16", 257), ("uint16", 16), ("int16", 8), ("float32", 1 / 255)])
def test_deep_files_get_one_stretch_for_all_reads_and_files(opened, tmp_path, dtype, gain):
    bands = (BANDS * float(gain)).astype(dtype)
    bands[:, :, 120:] = bands[:, :, 120:] / 2
    part(tmp_path / "west.tif", 0, 0, 120, 240, bands), part(tmp_path / "east.tif", 120, 0, 240, 240, bands)
    whole = opened(tmp_path).read(KARLSRUHE, Grid(-20, 20, 0.2, 200, 200)).rgb
    dark = opened(tmp_path).read(KARLSRUHE, Grid(10, 20, 0.2, 50, 50)).rgb
    assert np.abs(whole[:50, 150:].astype(int) - dark).max() <= 2
    assert whole[:, :90].max() > 235 and 80 < dark.max() < 135 and dark.min() < 20


def test_a_folder_joins_without_seams_and_prefers_the_finest(opened, tmp_path):
    (tmp_path / "north").mkdir()
    for name, box in {"north/a.tif": (0, 0, 120, 111), "north/b.TIF": (120, 0, 240, 111)}.items():
        part(tmp_path / name, *box)
    part(tmp_path / "c.tiff", 0, 111, 120, 240), part(tmp_path / "d.tif", 120, 111, 240, 240)
    cv2.imwrite(str(tmp_path / "legend.png"), np.zeros((9, 9), np.uint8))
    (tmp_path / "._d.tif").write_bytes(b"from a Mac")
    assert_true_to_ground(opened(tmp_path).read(KARLSRUHE, BLOCK))
    save_tiff(tmp_path / "0.tif", np.full((3, 240, 240), 77, np.uint8), "EPSG:3857", photograph("EPSG:3857", 2)[1])
    assert_true_to_ground(opened(tmp_path).read(KARLSRUHE, BLOCK))
    assert (opened(tmp_path).read(KARLSRUHE, Grid.around(60, 0, 0.2, 20)).rgb == 77).all()


@pytest.mark.parametrize(
    ("name", "suffix"), [("a.jpg", ".jgw"), ("a.png", ".pgw"), ("A.JPG", ".JGW"), ("a.tif", ".tfw")]
)
@pytest.mark.parametrize("style", [str, lambda text: "\ufeff" + text.replace(".", ",").replace("\n", " \r\n\r\n")])
def test_world_files(opened, tmp_path, name, suffix, style):
    assert_true_to_ground(
        opened(with_world_file(tmp_path / name, suffix, style), crs=UTM).read(KARLSRUHE, BLOCK), levels=4
    )


def test_a_prj_file_names_the_crs(opened, tmp_path):
    (tmp_path / "a.prj").write_text(pyproj.CRS(UTM).to_wkt("WKT1_ESRI"))
    assert_true_to_ground(opened(with_world_file(tmp_path / "a.png", ".wld")).read(KARLSRUHE, BLOCK))


@pytest.mark.parametrize(
    ("crs", "style", "message"),
    [
        ("", str, "set imagery.crs"),
        ("UTM 32", str, "no known coordinate system"),
        ("EPSG:4326", str, "nowhere on Earth"),
        (UTM, lambda text: text.replace("0.25", "O.25", 1), "six numbers"),
        (UTM, lambda text: text.replace("0.25", "0"), "nowhere on Earth"),
        (UTM, lambda text: text.replace("0.25", "nan", 1), "nowhere on Earth"),
    ],
)
def test_a_picture_that_cannot_be_placed_is_refused(opened, tmp_path, crs, style, message):
    with pytest.raises(CrossviewError, match=message):
        opened(with_world_file(tmp_path / "a.png", ".pgw", style), crs=crs)


def test_what_is_no_imagery_is_refused(opened, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.tif").write_text("not a picture")
    cv2.imwrite(str(tmp_path / "plain.png"), BANDS[0])
    expected = {"empty": "holds no GeoTIFF", "notes.tif": "no image", "plain.png": "world file", "gone.tif": "france"}
    for name, message in expected.items():
        with pytest.raises(CrossviewError, match=message):
            opened(tmp_path / name)


def test_a_truncated_file_is_a_problem_not_black_ground(opened, tmp_path):
    path = tiff(tmp_path)
    path.write_bytes(path.read_bytes()[:60_000])
    patch = opened(path).read(KARLSRUHE, BLOCK)
    assert not patch.valid.any() and "cannot be read in full" in patch.problem


def test_a_huge_read_is_refused(opened, tmp_path):
    with pytest.raises(CrossviewError, match="limit of 8192"):
        opened(tiff(tmp_path)).read(KARLSRUHE, Grid.around(0, 0, 0.2, 50_000))


def test_threads_may_share_a_source(opened, tmp_path):
    imagery = opened(tiff(tmp_path, compress="deflate"))
    with ThreadPoolExecutor(4) as pool:
        for patch in pool.map(lambda _: imagery.read(KARLSRUHE, BLOCK), range(12)):
            assert_true_to_ground(patch)


def test_a_geotiff_does_not_load_the_tile_libraries(tmp_path):
    script = """
import sys
from crossview_ros.imagery.opening import ImagerySettings, open_imagery
open_imagery(ImagerySettings(sys.argv[1]))
assert not {"httpx", "PIL", "sqlite3", "torch"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script, tiff(tmp_path)], check=True)
