"""The guard in conftest.py really stands in the way of the imagery client."""

from tile_server import TileServer

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.imagery.opening import open_imagery
from crossview_ros.settings.imagery import ImagerySettings


def test_a_host_that_is_not_allowed_is_never_reached(refused_requests, monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "")  # so that our own server counts as a stranger
    with TileServer(None) as tiles:
        imagery = open_imagery(ImagerySettings(source=tiles.xyz, cache_folder=str(tmp_path)))
        imagery.read(LocalFrame(47.0, 19.0), Grid.around(0, 0, 0.2, 16))
        imagery.close()
    assert not tiles.requests
    assert tiles.url in refused_requests[0]
    refused_requests.clear()
