"""Asks one provider for tiles over HTTP, and leaves it alone while it is failing."""

from __future__ import annotations

import logging
import math
import threading
import time
from email.utils import mktime_tz, parsedate_tz

import httpx

from crossview_ros.errors import CrossviewError

ATTEMPTS = 3
RETRY_S = 0.1  # doubles with each attempt
FAILURES_TO_PAUSE = 8  # tiles in a row: a single bad one must not shut out the rest
PAUSE_S = (1.0, 60.0)  # the first back-off and the longest
MAX_RETRY_AFTER_S = 86_400.0
MAX_TILE_BYTES = 20 * 10**6
NOT_THERE = (204, 400, 404, 410)  # WMTS answers 400 outside its range

_downloading = threading.local()
# These log whole URLs and headers, keys included.
for _name in ("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy", "httpcore.socks"):
    logging.getLogger(_name).addFilter(lambda _: not getattr(_downloading, "tiles", False))


class Unavailable(Exception):
    """The message completes a sentence that starts with the provider. It quotes neither the URL nor the answer."""


class _Passing(Unavailable):
    """Worth another attempt straight away."""


class Fetcher:
    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        headers = {"User-Agent": "crossview_ros"}
        try:
            self._client = httpx.Client(timeout=timeout_s, follow_redirects=True, headers=headers)
        except (ImportError, ValueError, OSError, httpx.InvalidURL):  # Not quoted: a proxy's URL may hold a password.
            raise CrossviewError(
                "Tiles cannot be fetched in this environment: check https_proxy, all_proxy and SSL_CERT_FILE. "
                "A proxy must be http://, or socks5:// after pip install socksio."
            ) from None
        self._closed, self._lock = threading.Event(), threading.Lock()
        self._failures, self._back_off_s, self._reason = 0, PAUSE_S[0], ""
        self._paused_until_s = self._retry_after_s = -math.inf  # our own back-off, and the provider's wish

    @property
    def pause_s(self) -> float:
        """How long until the provider is asked again."""
        return max(0.0, max(self._paused_until_s, self._retry_after_s) - time.monotonic())

    @property
    def outage(self) -> str:
        """Why the provider counts as down, until it next answers."""
        return self._reason if self._failures >= FAILURES_TO_PAUSE else ""

    def get(self, url: str) -> bytes | None:
        """The answer, or None if the provider has no such tile."""
        _downloading.tiles = True
        deadline_s, attempt = time.monotonic() + self._timeout_s, 0
        while True:
            self._wait_for_turn(deadline_s)
            try:
                content = self._request(url)
            except Unavailable as fault:
                attempt += 1
                if not isinstance(fault, _Passing) or attempt == ATTEMPTS:
                    self._count_failure(str(fault))
                    raise
                self._closed.wait(RETRY_S * 2 ** (attempt - 1))
            else:
                self._failures, self._back_off_s = 0, PAUSE_S[0]
                return content

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def _wait_for_turn(self, deadline_s: float) -> None:
        """A short Retry-After is waited out. Any other pause fails the tile at once, so that reads stay quick."""
        while time.monotonic() < self._retry_after_s < deadline_s and not self._closed.wait(self.pause_s):
            pass
        if self.pause_s or self._closed.is_set():
            raise Unavailable(self._reason)

    def _request(self, url: str) -> bytes | None:
        deadline_s = time.monotonic() + self._timeout_s
        try:
            with self._client.stream("GET", url) as response:
                content = bytearray()
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > MAX_TILE_BYTES:
                        raise Unavailable(f"sends tiles over the limit of {MAX_TILE_BYTES // 10**6} MB: check the URL")
                    if time.monotonic() > deadline_s:  # httpx only times the gaps between bytes
                        raise httpx.ReadTimeout("")
        except httpx.TimeoutException:
            self._failures = FAILURES_TO_PAUSE  # Every further tile would cost the wait again.
            raise Unavailable(
                f"sent no tile within {self._timeout_s:g} s: check the network, or run crossview prefetch beforehand"
            ) from None
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            if isinstance(error, httpx.ConnectError):
                self._failures = FAILURES_TO_PAUSE
            raise _Passing(
                f"cannot be reached ({type(error).__name__}): check the network, or run crossview prefetch beforehand"
            ) from None
        return self._accept(response, bytes(content))

    def _accept(self, response: httpx.Response, content: bytes) -> bytes | None:
        status = response.status_code
        if status == 200:
            return content
        if status in NOT_THERE:
            return None
        if status == 429 or (status >= 500 and "Retry-After" in response.headers):
            with self._lock:
                wait_s = _retry_after_s(response.headers)
                self._retry_after_s = max(self._retry_after_s, time.monotonic() + wait_s)
                self._reason = f"asks for a pause of {wait_s:.0f} s (HTTP {status}): wait, or check your quota"
            raise _Passing(self._reason)
        if status >= 500:
            raise _Passing(f"is failing (HTTP {status}): try later, or name another source")
        raise Unavailable(f"refuses access (HTTP {status}): check the URL, the key and your licence")

    def _count_failure(self, reason: str) -> None:
        with self._lock:
            self._failures += 1
            if self._failures >= FAILURES_TO_PAUSE and self._paused_until_s < time.monotonic():
                self._reason, self._paused_until_s = reason, time.monotonic() + self._back_off_s
                self._back_off_s = min(2 * self._back_off_s, PAUSE_S[1])


def _retry_after_s(headers: httpx.Headers) -> float:
    """Retry-After holds seconds or a date. A date is on the server's clock, which a robot's may be far from."""
    value = headers.get("Retry-After", "").strip()
    if value.isdecimal():
        wait_s = float(value)
    elif until := parsedate_tz(value):
        now = parsedate_tz(headers.get("Date", ""))
        wait_s = mktime_tz(until) - (mktime_tz(now) if now else time.time())
    else:
        wait_s = PAUSE_S[0]
    return min(max(wait_s, 0.0), MAX_RETRY_AFTER_S)
