"""Reading and writing bags without ROS."""

from __future__ import annotations

import functools
import heapq
import logging
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rosbags import interfaces, rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from crossview_ros.errors import CrossviewError
from crossview_ros.messages.fields import Message

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SUFFIXES = (".mcap", ".db3", ".bag", ".mcap.zstd", ".db3.zstd")
REPAIRS = {".mcap": "mcap recover", ".db3": "sqlite3's .recover", ".bag": "rosbag reindex"}
TF_MESSAGE = "tf2_msgs/msg/TFMessage"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # no CDR message begins so
_UNSET = interfaces.QosTime(0, 0)
_LATCHED = interfaces.Qos(
    interfaces.QosHistory.KEEP_LAST,
    1,
    interfaces.QosReliability.RELIABLE,
    interfaces.QosDurability.TRANSIENT_LOCAL,
    _UNSET,
    _UNSET,
    interfaces.QosLiveliness.AUTOMATIC,
    _UNSET,
    False,
)
log = logging.getLogger(__name__)


class DamagedBagError(CrossviewError):
    """The bag cannot be read from here on."""


@functools.cache
def typestore(ros1: bool = False) -> Typestore:
    """The standard messages, whose layouts are the same in every distribution. So a bag's own definitions, which
    may be missing or hold types that cannot be parsed, are never needed."""
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
    if TF_MESSAGE not in store.types:
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF_MESSAGE))
    return store


def bag_message(kind: str, /, **fields: Any) -> Message:
    """`kind` is as "geometry_msgs/Point"."""
    return typestore().types[kind.replace("/", "/msg/")](**fields)


class Bag:
    """A file, or a folder of the files of one recording. A killed recorder leaves no metadata.yaml, so none is read."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        files = _storage_files(self.path)
        self.is_ros1 = files[0].suffix == ".bag"
        with ExitStack() as stack:
            self._readers = [reader for file in files if (reader := _open(file, stack)).message_count]
            if not self._readers:
                raise CrossviewError(f"the bag {self.path} holds no messages; record it again")
            self._stack = stack.pop_all()
        self.start_ns: int = min(reader.start_time for reader in self._readers)
        self.end_ns: int = max(reader.end_time for reader in self._readers)
        self.kinds: dict[str, str] = {}  # each topic's type, as "sensor_msgs/msg/Image"
        for connection in (each for reader in self._readers for each in reader.connections if each.msgcount):
            self.kinds.setdefault(connection.topic, _kind(connection))
        self._corrupt: set[str] = set()

    def __enter__(self) -> Bag:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def messages(
        self, topics: Collection[str], start_ns: int | None = None, stop_ns: int | None = None
    ) -> Iterator[tuple[str, int, Message]]:
        """Topic, arrival and message, in order of arrival. A corrupt message is passed over."""
        store = typestore(self.is_ros1)
        deserialize = store.deserialize_ros1 if self.is_ros1 else store.deserialize_cdr
        return self._converted(self._raw(topics, start_ns, stop_ns), deserialize)

    def cdr_messages(
        self, topics: Collection[str], start_ns: int | None = None, stop_ns: int | None = None
    ) -> Iterator[tuple[str, int, bytes]]:
        """The same as bytes that a ROS 2 publisher takes."""
        raw = self._raw(topics, start_ns, stop_ns)
        return self._converted(raw, lambda *typed: bytes(typestore().ros1_to_cdr(*typed))) if self.is_ros1 else raw

    def _converted(
        self, raw: Iterator[tuple[str, int, bytes]], convert: Callable[[bytes, str], Any]
    ) -> Iterator[tuple[str, int, Any]]:
        for topic, arrival_ns, data in raw:
            try:
                message = convert(data, self.kinds[topic])
            except Exception:  # generated code raises whatever the bytes lead it to
                if topic not in self._corrupt:
                    log.warning("%s: a corrupt message is dropped, as any more will be", topic)
                self._corrupt.add(topic)
            else:
                yield topic, arrival_ns, message

    def _raw(
        self, topics: Collection[str], start_ns: int | None, stop_ns: int | None
    ) -> Iterator[tuple[str, int, bytes]]:
        parts = []
        for reader in self._readers:
            wanted = {(topic, self.kinds[topic]) for topic in topics if topic in self.kinds}
            if connections := [each for each in reader.connections if (each.topic, _kind(each)) in wanted]:
                parts.append(reader.messages(connections, start_ns, stop_ns))
        try:
            for connection, arrival_ns, data in heapq.merge(*parts, key=lambda record: record[1]):
                compressed = not self.is_ros1 and data[:4] == ZSTD_MAGIC
                yield connection.topic, arrival_ns, zstd.decompress(data) if compressed else data
        except Exception as error:  # each storage format and compressor has its own
            raise DamagedBagError(f"the bag {self.path} is damaged: {error}") from error


class BagWriter:
    """A new MCAP bag."""

    def __init__(self, path: Path) -> None:
        self._writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin.MCAP)
        self._writer.open()
        self._connections: dict[str, Any] = {}

    def __enter__(self) -> BagWriter:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()

    def write(self, topic: str, arrival_ns: int, message: Message, latched: bool = False) -> None:
        kind = message.__msgtype__
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                topic, kind, typestore=typestore(), offered_qos_profiles=[_LATCHED] if latched else []
            )
        self._writer.write(self._connections[topic], arrival_ns, typestore().serialize_cdr(message, kind))


def _kind(connection: interfaces.Connection) -> str:
    return TF_MESSAGE if connection.msgtype == "tf/msg/tfMessage" else connection.msgtype


def _storage_files(path: Path) -> list[Path]:
    if not path.exists():
        raise CrossviewError(f"the bag {path} does not exist; give a bag's folder, or an .mcap, .db3 or .bag file")
    folder = path.parent if path.name == "metadata.yaml" else path
    files = [file for file in (folder.iterdir() if folder.is_dir() else [path]) if file.is_file()]
    files = [file for file in files if file.name.endswith(SUFFIXES) and not file.name.startswith("._")]
    files = [file for file in files if file.suffix != ".zstd" or file.with_suffix("") not in files]
    if not files:
        raise CrossviewError(f"{path} is no bag; give a bag's folder, or an .mcap, .db3 or .bag file")
    if len({file.name.removesuffix(".zstd").rpartition(".")[2] for file in files}) > 1:
        raise CrossviewError(f"{path} holds bags of several formats; give one file, or a folder with one recording")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), file.name))


def _open(file: Path, stack: ExitStack) -> Any:
    plain, journal = file, file.with_name(f"{file.name}-wal")
    if journal.is_file() and journal.stat().st_size:  # rosbags would pass over it in silence
        raise CrossviewError(
            f"the recorder left messages in {journal}; once it has stopped, merge them with "
            f"sqlite3 {shlex.quote(str(file))} 'PRAGMA wal_checkpoint'"
        )
    try:
        if file.suffix == ".zstd":
            plain = Path(stack.enter_context(tempfile.TemporaryDirectory()), f"bag{Path(file.stem).suffix}")
            with zstd.open(file) as source, plain.open("wb") as target:
                shutil.copyfileobj(source, target)
        elif file.suffix == ".db3" and re.search("[#?%]", str(file)):  # rosbags puts the path into a URL as it is
            plain = Path(stack.enter_context(tempfile.TemporaryDirectory()), "bag.db3")
            plain.symlink_to(file.resolve())
        return stack.enter_context(rosbag1.Reader(plain) if plain.suffix == ".bag" else rosbag2.Reader(plain))
    except Exception as error:  # each storage format and compressor has its own
        raise CrossviewError(
            f"cannot read {file} ({str(error).rstrip('.')}); if the recording was cut off, "
            f"repair it with {REPAIRS[plain.suffix]}"
        ) from error
