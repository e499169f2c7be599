import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import cv2
import httpx
import numpy as np
import pytest
from known_ground import BLOCK, KARLSRUHE, Pattern, assert_true_to_ground, truth
from tile_server import FAULTS, PLACEHOLDERS, TileServer, encode

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.imagery import fetching, service
from crossview_ros.imagery.addresses import Address
from crossview_ros.imagery.tile_pictures import decode_tile
from crossview_ros.imagery.tiles import TileId

KEY = "s3cr3t-K3Y"
SPOT = Grid.around(0, 0, 0.2, 10)  # within one tile


def zooms(server):
    return {int(path.split("/")[2]) for _, path in server.requests}


def files(cache):
    return [path for path in cache.rglob("*") if path.is_file()]


@pytest.mark.parametrize("kind", ["xyz", "tms", "wms"])
def test_each_protocol_lands_on_the_ground(opened, server, kind):
    assert_true_to_ground(opened(getattr(server, kind)).read(KARLSRUHE, BLOCK))


def test_old_wms_and_a_pasted_getmap_request(opened, server):
    pasted = server.wms + "&version=1.1.1&request=GetMap&srs=EPSG:4326&bbox=1,2,3,4&width=9&height=9"
    assert_true_to_ground(opened(pasted).read(KARLSRUHE, BLOCK))
    assert all(len(values) == 1 for values in parse_qs(urlsplit(server.requests[0][1]).query.lower()).values())


@pytest.mark.parametrize(("suffix", "zoom"), [(".jpg", 19), ("@2x.png", 18)])
def test_512_px_tiles_cover_the_same_ground(opened, server, suffix, zoom):
    server.tile_px = 512
    assert_true_to_ground(opened(server.xyz.replace(".png", suffix)).read(KARLSRUHE, BLOCK))
    assert zooms(server) == {zoom}


@pytest.mark.parametrize("place", [(-16.8, 179.99995), (0.00001, -0.00001), (70, 25)])
def test_no_seam_anywhere(opened, place):
    frame, grid = LocalFrame(*place), Grid.around(0, 0, 0.2, 100)
    with TileServer(Pattern(frame)) as server:
        assert_true_to_ground(opened(server.xyz).read(frame, grid), grid)


def test_the_zoom_follows_the_grid_and_the_setting(opened, server):
    opened(server.xyz).read(KARLSRUHE, Grid.around(0, 0, 1.6, 10))
    opened(server.xyz, max_zoom=18).read(KARLSRUHE, SPOT)
    assert zooms(server) == {16, 18}


@pytest.mark.parametrize("kind", [*PLACEHOLDERS, "html", "403"])
def test_a_lower_zoom_stands_in(opened, server, kind):
    server.fail(kind, only="/19/")
    assert_true_to_ground(opened(server.xyz).read(KARLSRUHE, BLOCK))


@pytest.mark.parametrize("kind", PLACEHOLDERS + FAULTS)
def test_nothing_bad_is_matched_cached_or_leaked(opened, server, cache, caplog, kind):
    caplog.set_level(logging.DEBUG)
    server.fail(kind)
    server.retry_after = "600"
    url = f"{server.xyz}?key={KEY}"
    patch = opened(url, timeout_s=0.3 if kind in ("hang", "drip") else 30).read(KARLSRUHE, SPOT)
    assert not patch.valid.any() and not files(cache)
    assert server.url in patch.problem and "\n" not in patch.problem and KEY not in patch.problem + caplog.text
    server.fail(None)
    assert opened(url).read(KARLSRUHE, SPOT).valid.all()


def test_a_wms_error_is_named(opened, server):
    server.fail("xml")
    assert "LayerNotDefined" in opened(server.wms).read(KARLSRUHE, SPOT).problem


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_imagery_ends_where_the_coverage_does(opened, suffix):
    class WhiteBeyond(Pattern):
        def read(self, frame, grid):
            patch = super().read(frame, grid)
            patch.rgb[~patch.valid] = 255
            return patch

    with TileServer(WhiteBeyond(east_limit_m=-2)) as server:
        patch = opened(server.xyz.replace(".png", suffix)).read(KARLSRUHE, BLOCK)
    assert patch.valid[:, BLOCK.xs < -4].all() and not patch.valid[:, BLOCK.xs > 0].any() and not patch.problem
    assert np.abs(patch.rgb - truth(BLOCK))[patch.valid].mean() < 4


def test_plain_ground_is_no_placeholder():
    asphalt = np.random.default_rng(0).normal(90, 3, (256, 256, 1)).astype(np.uint8).repeat(4, axis=2)
    assert decode_tile(encode(asphalt, ".jpg")) is not None
    notice = cv2.putText(np.full((256, 256, 4), 255, np.uint8), "KEY?", (20, 140), 0, 2.5, (255, 0, 0, 255), 6)
    assert decode_tile(encode(notice, ".jpg")) is None


@pytest.mark.parametrize("kind", ["500", "reset"])
def test_a_passing_fault_is_retried(opened, server, kind):
    server.fail(kind, times=2)
    assert opened(server.xyz).read(KARLSRUHE, SPOT).valid.all() and zooms(server) == {19}


def test_a_short_retry_after_is_waited_out(opened, server):
    server.fail("429", times=1)
    assert opened(server.xyz, timeout_s=60).read(KARLSRUHE, SPOT).valid.all()
    (refused_s, first), (asked_s, second) = server.requests
    assert first == second and asked_s - refused_s >= 1


def test_a_long_retry_after_stops_requests_while_the_cache_serves(opened, server):
    opened(server.xyz).read(KARLSRUHE, BLOCK)
    imagery, server.retry_after = opened(server.xyz), "600"
    server.requests.clear()
    server.fail("429", times=1)
    for east_m in (490, 980):
        assert "pause of 600 s" in imagery.read(KARLSRUHE, Grid.around(east_m, 0, 0.2, 10)).problem
    assert_true_to_ground(imagery.read(KARLSRUHE, BLOCK))
    assert len(server.requests) == 1


@pytest.mark.parametrize(("value", "wait_s"), [("Fri, 01 Jan 2021 00:02:00 GMT", 120), ("soon", 1), ("9" * 400, 86400)])
def test_retry_after_as_a_date_or_nonsense(value, wait_s):
    headers = httpx.Headers({"Retry-After": value, "Date": "Fri, 01 Jan 2021 00:00:00 GMT"})
    assert fetching._retry_after_s(headers) == wait_s


def test_a_refusing_provider_is_left_alone(opened, server, monkeypatch):
    monkeypatch.setattr(fetching, "PAUSE_S", (600, 600))
    server.fail("403")
    imagery = opened(server.xyz)
    problems = {imagery.read(KARLSRUHE, Grid.around(100 * step, 0, 0.2, 450)).problem for step in range(10)}
    assert len(problems) == 1 and "403" in problems.pop() and len(server.requests) <= 12


def test_imagery_returns_after_an_outage(opened, server, monkeypatch):
    monkeypatch.setattr(fetching, "PAUSE_S", (0.01, 0.01))
    server.fail("500")
    imagery = opened(server.xyz)
    assert "HTTP 500" in imagery.read(KARLSRUHE, BLOCK).problem
    server.fail(None)
    for _ in range(3000):
        if not (patch := imagery.read(KARLSRUHE, SPOT)).problem:
            break
        time.sleep(0.01)
    assert patch.valid.all()


def test_reads_do_not_wait_for_a_provider_that_is_down(opened, server, monkeypatch):
    monkeypatch.setattr(fetching, "PAUSE_S", (0, 0))
    server.fail("403")
    imagery = opened(server.xyz, timeout_s=120)
    imagery.read(KARLSRUHE, Grid.around(0, 0, 0.2, 900))
    server.fail("hang")
    assert "403" in imagery.read(KARLSRUHE, Grid.around(900, 0, 0.2, 450)).problem


def test_a_hang_blocks_neither_cached_reads_nor_closing(opened, server):
    imagery = opened(server.xyz, timeout_s=120)
    imagery.read(KARLSRUHE, BLOCK)
    server.fail("hang")
    patches, asked = [], len(server.requests)
    reader = threading.Thread(target=lambda: patches.append(imagery.read(KARLSRUHE, Grid.around(900, 0, 0.2, 450))))
    reader.start()
    while len(server.requests) < asked + service.CONNECTIONS:
        time.sleep(0.01)
    assert_true_to_ground(imagery.read(KARLSRUHE, BLOCK))
    imagery.close()
    reader.join(30)
    assert patches and not patches[0].valid.any()


def test_readers_share_downloads_over_few_connections(opened, server):
    server.delay_s = 0.05
    imagery = opened(server.xyz)
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda _: imagery.read(KARLSRUHE, Grid.around(0, 0, 0.2, 600)).valid.all(), range(3)))
    paths = [path for _, path in server.requests]
    assert len(paths) == len(set(paths)) >= 9 and server.most_at_once <= 4


def test_wild_fixes_cannot_run_up_downloads(opened, server, monkeypatch):
    monkeypatch.setattr(service, "HOURLY_TILES", 5)
    imagery = opened(server.xyz)
    patches = [imagery.read(KARLSRUHE, Grid.around(1000 * jump, 0, 0.2, 10)) for jump in range(20)]
    assert "stopped at 5 tiles in an hour" in patches[-1].problem and len(server.requests) < 10


def test_a_key_comes_from_the_environment_and_is_not_stored(opened, server, cache, monkeypatch):
    server.key, url = KEY, server.xyz + "?token=${TILE_KEY}"
    with pytest.raises(CrossviewError, match="environment variable TILE_KEY"):
        opened(url)
    monkeypatch.setenv("TILE_KEY", KEY + "\n")
    imagery = opened(url)
    assert_true_to_ground(imagery.read(KARLSRUHE, BLOCK))
    assert not any(KEY in str(path) or KEY.encode() in path.read_bytes() for path in files(cache))
    monkeypatch.delenv("TILE_KEY")
    assert_true_to_ground(opened(url).read(KARLSRUHE, BLOCK))


def test_a_new_key_finds_the_old_tiles_and_another_layer_does_not(opened, server):
    opened(server.xyz + "?year=2020&api_key=old").read(KARLSRUHE, SPOT)
    server.fail("403")
    assert opened(server.xyz + "?year=2020&api_key=new").read(KARLSRUHE, SPOT).valid.all()
    assert not opened(server.xyz + "?year=2021&api_key=old").read(KARLSRUHE, SPOT).valid.any()


@pytest.mark.parametrize(
    ("template", "url"),
    [
        ("http://localhost/{Z}/{X}/{-Y}", "http://localhost/3/3/2"),
        ("http://localhost/%7Bz%7D/${x}/${y}", "http://localhost/3/3/5"),
        ("http://{s}.localhost/a{quadkey}", "http://c.localhost/a213"),
        ("http://localhost/{TileMatrix}/{TileRow}/{TileCol}?k=${K}", "http://localhost/3/5/3?k=a%26b%2F%7Bz%7D"),
    ],
)
def test_templates_as_other_programs_spell_them(template, url, monkeypatch):
    monkeypatch.setenv("K", "a&b/{z}")
    assert Address(template).url(TileId(3, 3, 5)) == url


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("http://me:KEY@localhost/KEY/{z}/{x}.png?key=KEY", "needs {z}, {x} and {y}"),
        ("http://localhost/{z}/{x}/{y}?key={KEY}", "has a field other than"),
        ("http://localhost/wms?service=WMS&key=KEY", "needs a layer"),
        ("http://localhost/a.tif?signature=KEY", "download it"),
        ("ftp://localhost/{z}/{x}/{y}?key=KEY", "malformed"),
        ("http://me:KEY/@localhost/{z}/{x}/{y}", "malformed"),
        ("localhost/{z}/{x}/{y}.png?key=KEY", "start it with https://"),
    ],
)
def test_a_bad_url_is_refused_without_quoting_it(opened, source, message):
    with pytest.raises(CrossviewError) as error:
        opened(source.replace("KEY", KEY))
    assert message in str(error.value) and KEY not in str(error.value)


def test_an_unusable_proxy_setting_is_a_problem_and_no_crash(opened, server, monkeypatch):
    monkeypatch.setenv("all_proxy", server.url.replace("http://", f"socks://me:{KEY}@"))
    patch = opened(server.xyz).read(KARLSRUHE, SPOT)
    assert ("all_proxy" in patch.problem, KEY in patch.problem, server.requests) == (True, False, [])
