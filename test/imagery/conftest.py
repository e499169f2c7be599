from contextlib import ExitStack, closing

import pytest
from known_ground import Pattern
from tile_server import TileServer

from crossview_ros.imagery.opening import open_imagery
from crossview_ros.settings.imagery import ImagerySettings


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def opened(cache):
    """Opens a source with its cache in the test's folder, and closes it afterwards."""
    with ExitStack() as stack:

        def open_source(source, **settings):
            settings = ImagerySettings(str(source), **{"cache_folder": str(cache), **settings})
            return stack.enter_context(closing(open_imagery(settings)))

        yield open_source


@pytest.fixture
def server():
    with TileServer(Pattern()) as tiles:
        yield tiles
