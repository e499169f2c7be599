"""Keeps every test, and every process it starts, away from real imagery providers and other people's robots."""

import os
import socketserver
import sys
import threading

import pytest

# The encoder comes from the model hub; nothing else may leave the machine.
ALLOWED_HOSTS = "127.0.0.1,localhost,huggingface.co,.huggingface.co,.hf.co"

os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
if os.environ.get("ROS_DISTRO") == "humble":
    os.environ["ROS_LOCALHOST_ONLY"] = "1"
os.environ.setdefault("AMENT_PREFIX_PATH", sys.prefix)  # where the ROS wheels are


class Refusal(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.requests.append(self.rfile.readline().decode(errors="replace").strip())
        self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")


@pytest.fixture(scope="session", autouse=True)
def refused_requests():
    """A proxy that refuses everything. httpx, urllib and GDAL all obey it, in child processes too."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Refusal) as proxy, pytest.MonkeyPatch.context() as patch:
        proxy.requests = []
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        for name in ("http_proxy", "https_proxy"):
            patch.setenv(name, f"http://127.0.0.1:{proxy.server_address[1]}")
        patch.setenv("no_proxy", ALLOWED_HOSTS)
        yield proxy.requests
        proxy.shutdown()


@pytest.fixture(autouse=True)
def stays_on_loopback(refused_requests):
    yield
    requests = refused_requests.copy()
    refused_requests.clear()
    assert not requests, f"the test tried to leave loopback: {requests}"
