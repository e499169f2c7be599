"""Downloaded tiles on disk, one file each, so that damage costs one tile and the folder can be copied to a robot."""

from __future__ import annotations

import hashlib
import logging
import os
import threading
import uuid
from contextlib import suppress
from pathlib import Path

from crossview_ros.imagery.tiles import TileId
from crossview_ros.settings.imagery import ImagerySettings

LAYOUT = "v1"
KEPT_SHARE = 0.9  # Deleting more than needed makes the next scan of the folder rare.

_log = logging.getLogger(__name__)


class TileCache:
    """Several processes may share one. A disk that fails is reported in `problem`, and never raises."""

    def __init__(self, settings: ImagerySettings) -> None:
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "crossview" / "tiles"
        self.folder = Path(settings.cache_folder or default).expanduser()
        self.limit_bytes = settings.cache_size_mb * 10**6
        self.problem = ""
        self._used_bytes: int | None = None  # counted at the first write: reading needs no scan
        self._lock = threading.Lock()

    def path(self, identity: str, tile: TileId) -> Path:
        return self._service_folder(identity) / str(tile.zoom) / f"{tile.x}_{tile.y}.tile"

    def holds(self, identity: str) -> bool:
        return os.access(self._service_folder(identity), os.R_OK)

    def get(self, path: Path) -> bytes | None:
        try:
            content = path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):  # A read-only cache still serves.
            os.utime(path)
        return content

    def put(self, path: Path, content: bytes) -> None:
        draft = path.with_name(f"{uuid.uuid4().hex}.draft.tile")  # One that a kill leaves behind ages out.
        try:
            self._make_room(len(content))
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # Robots are switched off at the mains.
            draft.replace(path)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            with self._lock:
                if not self.problem:
                    self.problem = (
                        f"Tiles cannot be kept in {self.folder} ({error.strerror}): "
                        "free some space, or set imagery.cache_folder."
                    )
                    _log.warning(self.problem)

    def _service_folder(self, identity: str) -> Path:
        return self.folder / LAYOUT / hashlib.sha256(identity.encode()).hexdigest()[:16]

    def _make_room(self, size_bytes: int) -> None:
        with self._lock:
            if self._used_bytes is None:
                self._used_bytes = sum(size for _, size, _ in self._oldest_first())
            if self._used_bytes + size_bytes > self.limit_bytes:
                files = self._oldest_first()
                self._used_bytes = sum(size for _, size, _ in files)
                for _, size, path in files:
                    if self._used_bytes + size_bytes <= KEPT_SHARE * self.limit_bytes:
                        break
                    Path(path).unlink(missing_ok=True)
                    self._used_bytes -= size
            self._used_bytes += size_bytes

    def _oldest_first(self) -> list[tuple[int, int, str]]:
        files = []
        for folder in (self.folder / LAYOUT).glob("*/*/"):
            with suppress(NotADirectoryError), os.scandir(folder) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        if entry.name.endswith(".tile"):
                            files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        return sorted(files)
