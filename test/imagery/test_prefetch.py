import json
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import typer
from known_ground import KARLSRUHE
from typer.testing import CliRunner

from crossview_ros.cli.commands.prefetch import prefetch
from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.imagery import areas, fetching
from crossview_ros.imagery.online import OnlineImagery
from crossview_ros.imagery.planning import plan_tiles
from crossview_ros.imagery.tiles import TileId, to_world
from crossview_ros.messages.bags import BagWriter, bag_message
from crossview_ros.messages.outputs import Outputs
from crossview_ros.settings.imagery import ImagerySettings

BOX = "49.0,8.4,49.0003,8.4006"
TRACK = [[49.0, 8.4], [49.0005, 8.4], [49.0005, 8.401]]
LINE = {"type": "LineString", "coordinates": [[longitude, latitude, 115] for latitude, longitude in TRACK]}


@pytest.fixture
def options(server, cache):
    return ["--imagery", server.xyz.replace("png", "jpg"), "--margin", "0", "--set", f"imagery.cache_folder={cache}"]


@pytest.fixture
def run(options):
    app = typer.Typer()
    app.command()(prefetch)

    def invoke(*arguments):
        arguments = [*options, "--set", "model.encoder=own.safetensors", *map(str, arguments)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).output

    return invoke


def plan(shapes, margin_m=0.0, source="http://localhost/{z}/{x}/{y}", **settings):
    plans = plan_tiles(OnlineImagery(ImagerySettings(source, **settings)), shapes, margin_m, 0.2)
    return {tile for tiles in plans.values() for tile in tiles}


def tile_at(latitude, longitude, zoom=19):
    return TileId(zoom, *(to_world([latitude, longitude]) * 2**zoom).astype(int).tolist())


def test_a_prefetched_box_reads_offline_at_any_scale(run, opened, server):
    stated = int(re.match(r"(\d+) tiles, about [\d.]+ MB", run("--box", BOX, "--dry-run"))[1])
    assert not server.requests
    run("--box", BOX)
    run("--box", BOX)
    assert len(server.requests) == stated
    server.close()
    for m_per_px in (0.1, 0.2, 1, 4):
        grid = Grid.around(22, 17, m_per_px, int(30 / m_per_px))
        patch = opened(server.xyz.replace("png", "jpg")).read(KARLSRUHE, grid)
        assert patch.valid.all() and not patch.problem


def test_a_bag_with_a_wild_fix(run, server, tmp_path):
    with BagWriter(tmp_path / "bag") as bag:
        for second, (latitude, longitude) in enumerate([*TRACK[:2], (12.0, 99.0), *TRACK[1:]], start=1):
            fix = Outputs(bag_message, "map", "gps").datum(LocalFrame(latitude, longitude), second * 10**9)
            bag.write("/gps", second * 10**9, fix)
    run(tmp_path / "bag")
    asked = {TileId(*map(int, re.findall(r"\d+", path))) for _, path in server.requests}
    assert asked == plan([areas.Shape(np.array(TRACK))])


def test_a_pause_is_waited_out_and_missing_zooms_are_no_failure(run, server):
    server.max_zoom = 18
    server.fail("429", times=1)
    assert re.search(
        r"[1-9]\d* tiles, .* are in .* has no imagery for [1-9]", run("--box", BOX, "--set", "imagery.timeout_s=0.9")
    )


@pytest.mark.parametrize(("fault", "message"), [("403", "still to fetch.*403"), ("grey", "no imagery of this area")])
def test_a_provider_that_gives_nothing_fails_the_command(run, server, monkeypatch, fault, message):
    monkeypatch.setattr(fetching, "PAUSE_S", (0.05, 0.05))
    server.fail(fault)
    with pytest.raises(CrossviewError, match=message):
        run("--box", BOX)


def test_tiles_that_cannot_be_kept_fail_the_command(run, server, cache):
    with pytest.raises(CrossviewError, match="cache is full"):
        run("--box", "49,8.4,49.001,8.402", "--imagery", server.xyz, "--set", "imagery.cache_size_mb=1")
    (cache / "file").touch()
    with pytest.raises(CrossviewError, match="cannot be kept"):
        run("--box", BOX, "--set", f"imagery.cache_folder={cache / 'file'}")


def test_ctrl_c_gets_past_a_hanging_server_and_keeps_what_came(options, server, cache):
    server.fail("hang", only="/14/")
    command = [sys.executable, "-c", "from crossview_ros.cli.main import main; main()", "prefetch", "--box", BOX]
    with subprocess.Popen(
        [*command, *options, "--set", "imagery.timeout_s=120"],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits it ignored.
    ) as process:
        while process.poll() is None and not any("/14/" in path for _, path in server.requests):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert "carries on" in process.communicate(timeout=50)[0]
    assert process.returncode == 130 and list(cache.rglob("*.tile"))


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ("48,8,50,10", r"tiles, about [\d,]+ MB, over the limit"),
        ("-80,-89,80,89", "over the limit"),
        ("49,8.4,49.15,8.6", r"MB, which the cache cannot hold"),
        ("151.2,-33.9,151.3,-33.8", "latitude first"),
        ("49,0,8,4,49,1,8,5", "two corners"),
        ("nan,8,49,8", "latitude nan"),
    ],
)
def test_a_runaway_or_mistyped_box_is_refused_before_any_download(run, server, box, message):
    with pytest.raises(CrossviewError, match=message):
        run("--box", box)
    assert not server.requests


def test_a_route_takes_its_margin_and_not_its_bounding_box():
    tiles = plan([areas.Shape(np.array([[49.0, 8.4], [49.05, 8.48]]))], margin_m=200)
    assert tile_at(49.025 + 0.0017, 8.44) in tiles and tile_at(49.05, 8.4) not in tiles
    assert {tile.zoom for tile in tiles} == set(range(14, 20))


def test_a_box_is_filled_even_across_the_date_line():
    tiles = plan(areas.box_area("-16.8, 179.997, -16.805, -179.997"))
    assert {tile_at(-16.802, 179.999, 20), tile_at(-16.802, -179.999, 20)} < tiles and len(tiles) < 700


def test_auto_plans_each_provider_near_a_border_and_none_elsewhere():
    imagery = OnlineImagery(ImagerySettings())
    services = plan_tiles(imagery, areas.box_area("48.57,7.79,48.58,7.81"), 0, 0.2)
    assert {service.credit for service in services} == {"© IGN, Licence Ouverte", "© LGL-BW, dl-de/by-2-0"}
    with pytest.raises(CrossviewError, match="No open imagery preset"):
        plan_tiles(imagery, areas.box_area("35.7,139.7,35.71,139.71"), 0, 0.2)


def gpx(outer, inner, attributes=""):
    points = "".join(f'<{inner} lat="{latitude}" lon="{longitude}"/>' for latitude, longitude in TRACK)
    return f"<?xml version='1.0'?><gpx {attributes}>{outer.format(points)}</gpx>"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.gpx", gpx("<trk><trkseg/><trkseg>{}</trkseg></trk>", "trkpt", 'xmlns="http://www.topografix.com/GPX/1/1"')),
        ("a.GPX", "\ufeff" + gpx("<rte>{}</rte>", "rtept")),
        ("a.geojson", "\ufeff" + json.dumps(LINE)),
        ("a.json", json.dumps({"features": [{"geometry": None}, {"geometry": {"geometries": [LINE]}}]})),
        ("a.json", json.dumps({"type": "MultiLineString", "coordinates": [LINE["coordinates"]]})),
        ("a.json", json.dumps({"type": "MultiPolygon", "coordinates": [[LINE["coordinates"]]]})),
    ],
)
def test_route_files(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-8")
    (shape,) = areas.route_area(tmp_path / name)
    assert shape.lat_lon.tolist() == TRACK and shape.filled == ("Polygon" in text)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.gpx", "<gpx>", "not valid GPX"),
        ("a.gpx", "<gpx/>", "holds no point"),
        ("a.gpx", '<gpx><wpt lat="49"/></gpx>', "malformed coordinates"),
        ("a.json", "[1, 2]", "malformed coordinates"),
        ("a.json", '{"type": "Point", "coordinates": [456000, 5428000]}', "WGS84 degrees"),
    ],
)
def test_bad_route_files(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(CrossviewError, match=message):
        areas.route_area(tmp_path / name)
