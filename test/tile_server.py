"""A tile service on loopback that shows any imagery source, and fails on request.

with TileServer(source) as server:
    imagery = open_imagery(ImagerySettings(source=server.xyz, cache_folder=str(tmp_path)))
    server.fail("429", times=1)
"""

import math
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import cv2
import numpy as np
import pyproj

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame

HALF_WORLD_M = math.pi * 6378137
MERCATOR = pyproj.Proj("EPSG:3857")
PLACEHOLDERS = ("204", "404", "grey", "white", "black", "transparent")
FAULTS = ("403", "429", "500", "html", "xml", "empty", "truncated", "huge", "reset", "hang", "drip")


def render(source, bounds, size_px):
    """The RGBA picture of a box in Web Mercator metres."""
    west, south, east, north = bounds
    frame = LocalFrame(*MERCATOR((west + east) / 2, (south + north) / 2, inverse=True)[::-1])
    centres = np.array([0.5, size_px - 0.5]) / size_px
    corners = MERCATOR(west + centres * (east - west), north - centres * (north - south), inverse=True)
    (left, top), (right, bottom) = frame.to_xy(*corners[::-1])
    step_x, step_y = (right - left) / (size_px - 1), (top - bottom) / (size_px - 1)
    grid = Grid.around(0, 0, step_x, size_px + 8)
    patch = source.read(frame, grid)
    u, v = grid.to_uv(np.array([left, top]))
    rgba = np.dstack([patch.rgb, patch.valid * np.uint8(255)])
    stretch = np.array([[1, 0, u], [0, step_y / step_x, v]])
    return cv2.warpAffine(rgba, stretch, (size_px, size_px), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)


def tile_bounds(zoom, x, y):
    side = 2 * HALF_WORLD_M / 2**zoom
    west, north = x * side - HALF_WORLD_M, HALF_WORLD_M - y * side
    return west, north - side, west + side, north


def encode(rgba, suffix=".png"):
    return cv2.imencode(suffix, cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGRA if suffix == ".png" else cv2.COLOR_RGBA2BGR))[
        1
    ].tobytes()


def placeholder(kind):
    level = {"grey": 204, "white": 255}.get(kind, 0)
    rgb = np.full((256, 256, 3), level, np.uint8)
    if kind == "grey":
        for row, text in ((115, "Map data not"), (145, "yet available")):
            cv2.putText(rgb, text, (45, row), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2, cv2.LINE_AA)
    rgba = np.dstack([rgb, np.zeros((256, 256), np.uint8)])
    return encode(rgba, ".png" if kind == "transparent" else ".jpg")


class TileServer:
    """`xyz`, `tms` and `wms` are sources to open. `requests` lists (time.monotonic(), path and query)."""

    def __init__(self, source, *, tile_px=256, max_zoom=22, key=None, retry_after="1", delay_s=0.0):
        self.source, self.tile_px, self.max_zoom, self.key = source, tile_px, max_zoom, key
        self.retry_after, self.delay_s = retry_after, delay_s
        self.requests, self.most_at_once = [], 0
        self._fault, self._times, self._only, self._at_once = None, 0, "", 0
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.tiles = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.xyz = self.url + "/xyz/{z}/{x}/{y}.png"
        self.tms = self.url + "/tms/{z}/{x}/{-y}.png"
        self.wms = self.url + "/wms?SERVICE=WMS&LAYERS=ortho&FORMAT=image/png"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def fail(self, fault, times=math.inf, only=""):
        """Answer with one of PLACEHOLDERS or FAULTS, to the next requests whose path holds `only`. None heals."""
        assert fault is None or fault in PLACEHOLDERS + FAULTS
        self._fault, self._times, self._only = fault, times, only

    def close(self):
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()

    def serve(self, handler):
        with self._lock:
            self.requests.append((time.monotonic(), handler.path))
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
            fault = self._fault if self._times > 0 and self._only in handler.path else None
            self._times -= fault is not None
        if self.key and self.key not in handler.path:
            fault = "403"
        self._stopped.wait(60 if fault == "hang" else self.delay_s)
        status, body = self._answer(handler.path, fault)
        with self._lock:
            self._at_once -= 1
        if fault in ("hang", "reset") or self._stopped.is_set():
            handler.close_connection = True
            return
        handler.send_response(status)
        handler.send_header("Content-Length", str(len(body)))
        if status == 429:
            handler.send_header("Retry-After", self.retry_after)
        handler.end_headers()
        while fault == "drip" and body and not self._stopped.wait(0.05):
            handler.wfile.write(body[:1])
            body = body[1:]
        handler.wfile.write(body)

    def _answer(self, path, fault):
        if fault and fault.isdigit():
            return int(fault), b"" if fault == "204" else f"Refused: {path}".encode()
        if fault in PLACEHOLDERS:
            return 200, placeholder(fault)
        texts = {
            "html": f"<html><body>Log in to see {path}</body></html>",
            "xml": f'<?xml version="1.0"?><ServiceException code="LayerNotDefined">{path}</ServiceException>',
            "empty": "",
            "hang": "",
        }
        if fault in texts:
            return 200, texts[fault].encode()
        if fault == "huge":
            return 200, cv2.imencode(".png", np.zeros((2100, 2100), np.uint8))[1].tobytes()
        rgba = self._picture(urlsplit(path))
        if rgba is None or not rgba[..., 3].any():
            return 404, b""
        if fault == "truncated":
            body = encode(rgba, ".jpg")
            return 200, body[: len(body) // 2]
        return 200, encode(rgba, ".jpg" if ".jpg" in path or "jpeg" in path else ".png")

    def _picture(self, url):
        if url.path == "/wms":
            query = {name.upper(): value for name, value in parse_qsl(url.query, keep_blank_values=True)}
            crs = query["CRS" if query["VERSION"] == "1.3.0" else "SRS"]
            assert (query["REQUEST"], crs, "STYLES" in query) == ("GetMap", "EPSG:3857", True)
            return render(self.source, [float(edge) for edge in query["BBOX"].split(",")], int(query["WIDTH"]))
        zoom, x, y = (int(part.split(".")[0].split("@")[0]) for part in url.path.split("/")[-3:])
        if zoom > self.max_zoom:
            return None
        y = 2**zoom - 1 - y if url.path.startswith("/tms") else y
        return render(self.source, tile_bounds(zoom, x, y), self.tile_px)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self.server.tiles.serve(self)

    def log_message(self, *_):
        pass
