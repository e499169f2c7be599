import errno
import os
import signal
import subprocess
import sys

from known_ground import BLOCK, KARLSRUHE, assert_true_to_ground

from crossview_ros.imagery.cache import TileCache
from crossview_ros.imagery.tiles import TileId
from crossview_ros.settings.imagery import ImagerySettings


def test_cached_ground_needs_no_network(opened, server):
    online = opened(server.xyz).read(KARLSRUHE, BLOCK)
    server.close()
    offline = opened(server.xyz).read(KARLSRUHE, BLOCK)
    assert offline.valid.all() and (offline.rgb == online.rgb).all()


def test_the_longest_unused_tiles_go_and_nothing_else(cache):
    store = TileCache(ImagerySettings(cache_folder=str(cache), cache_size_mb=1))
    paths = [store.path("service", TileId(19, x, 0)) for x in range(12)]
    for age, path in enumerate(paths[:9]):
        store.put(path, bytes(100_000))
        os.utime(path, (age, age))
    notes = paths[0].with_name("notes.txt")
    notes.write_text("mine")
    os.utime(notes, (0, 0))
    store.get(paths[0])
    restarted = TileCache(ImagerySettings(cache_folder=str(cache), cache_size_mb=1))
    for path in paths[9:]:
        restarted.put(path, bytes(100_000))
    assert [path.exists() for path in paths] == [True, False, False] + [True] * 9 and notes.exists()


def test_damaged_tiles_are_fetched_again(opened, server, cache):
    opened(server.xyz).read(KARLSRUHE, BLOCK)
    whole = {path: path.read_bytes() for path in cache.rglob("*.tile")}
    for index, (path, content) in enumerate(whole.items()):
        path.write_bytes(content[: index * 1000])
    assert_true_to_ground(opened(server.xyz).read(KARLSRUHE, BLOCK))
    assert {path: path.read_bytes() for path in cache.rglob("*.tile")} == whole


def test_a_kill_while_writing_leaves_the_old_tile(cache):
    store = TileCache(ImagerySettings(cache_folder=str(cache)))
    path = store.path("service", TileId(19, 1, 1))
    store.put(path, b"old")
    script = """
import os, pathlib, sys
from crossview_ros.imagery.cache import ImagerySettings, TileCache
os.fsync = lambda _: os.kill(os.getpid(), 9)
TileCache(ImagerySettings(cache_folder=sys.argv[1])).put(pathlib.Path(sys.argv[2]), b"new")"""
    assert subprocess.run([sys.executable, "-c", script, cache, path]).returncode == -signal.SIGKILL
    assert store.get(path) == b"old"


def test_a_full_disk_costs_one_warning_and_no_imagery(opened, server, cache, caplog, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    assert_true_to_ground(opened(server.xyz).read(KARLSRUHE, BLOCK))
    assert caplog.text.count("No space left") == 1 and not list(cache.rglob("*.tile"))


def test_a_cache_folder_that_cannot_be_made(opened, server, cache, caplog):
    cache.write_text("a file")
    assert_true_to_ground(opened(server.xyz).read(KARLSRUHE, BLOCK))
    assert "imagery.cache_folder" in caplog.text and cache.read_text() == "a file"
