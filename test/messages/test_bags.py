import sqlite3
from contextlib import closing

import numpy as np
import pytest
from bag_kit import MOUNT, Robot, ns, shifted
from rosbags import rosbag1, rosbag2

from crossview_ros.errors import CrossviewError
from crossview_ros.measurements import Fix, Frame, Odometry
from crossview_ros.messages.bags import Bag, DamagedBagError, typestore
from crossview_ros.messages.playback import measurements, read_fixes
from crossview_ros.messages.topics import TopicChoice, choose_topics

MCAP, SQLITE = rosbag2.StoragePlugin.MCAP, rosbag2.StoragePlugin.SQLITE3
ROBOT = Robot()
RECORDS = [
    ("/tf_static", 100.0, ROBOT.tf(("base_link", "optical", MOUNT))),
    ("/tf_static", 100.01, ROBOT.tf(("base_link", "gnss", shifted(x=-0.5)))),
    ("/camera_info", 100.02, ROBOT.info()),
    *(
        (topic, time_s + 0.1, message)
        for time_s in range(100, 200, 10)
        for time_s in (time_s, time_s + 4, time_s + 7)
        for topic, message in (
            ("/fix", ROBOT.fix(time_s)),
            ("/odom", ROBOT.odometry(time_s)),
            ("/image", ROBOT.raw(bytes([1, 2, 3] * 48), time_s=time_s)),
        )
    ),
]


def cdr(message):
    return bytes(typestore().serialize_cdr(message, message.__msgtype__))


def write_ros2(path, records=RECORDS, storage=MCAP, mode="NONE"):
    writer = rosbag2.Writer(path, version=8, storage_plugin=storage)
    writer.set_compression(rosbag2.CompressionMode[mode], rosbag2.CompressionFormat.ZSTD)
    with writer:
        unknown = writer.add_connection("/vendor", "acme/msg/Odd", msgdef="not ! a definition", rihs01="RIHS01_0")
        writer.write(unknown, ns(records[0][1]), b"junk")
        kinds = {topic: message.__msgtype__ for topic, _, message in records if not isinstance(message, bytes)}
        connections = {
            topic: writer.add_connection(topic, kind, typestore=typestore()) for topic, kind in kinds.items()
        }
        for topic, arrival_s, message in records:
            writer.write(connections[topic], ns(arrival_s), message if isinstance(message, bytes) else cdr(message))
    return path


def write_ros1(path, compression=None):
    writer = rosbag1.Writer(path)
    if compression:
        writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    with writer:
        kinds = {topic: message.__msgtype__ for topic, _, message in RECORDS}
        connections = {
            topic: writer.add_connection(topic, kind, typestore=typestore(True)) for topic, kind in kinds.items()
        }
        for topic, arrival_s, message in RECORDS:
            writer.write(connections[topic], ns(arrival_s), typestore().cdr_to_ros1(cdr(message), kinds[topic]))
    return path


def read(path, **stretch):
    with Bag(path) as bag:
        return list(measurements(bag, choose_topics(bag.kinds, TopicChoice()), Robot().inputs(ready=False), **stretch))


def assert_whole(taken, count=30):
    assert [type(each) for each in taken] == [Fix, Odometry, Frame] * count
    assert taken[0].antenna_xy.tolist() == [-0.5, 0]
    assert taken[2].base_T_optical == pytest.approx(MOUNT)
    assert (taken[-1].camera.fx, taken[-1].rgb[0, 0].tolist(), taken[-1].stamp_ns) == (8, [1, 2, 3], ns(197))


@pytest.mark.parametrize(
    ("storage", "mode"),
    [(MCAP, "STORAGE"), *((kind, mode) for kind in (MCAP, SQLITE) for mode in ("NONE", "FILE", "MESSAGE"))],
)
def test_every_ros2_format_opens_as_a_folder_a_file_and_without_metadata(tmp_path, storage, mode):
    folder = write_ros2(tmp_path / "my drive", storage=storage, mode=mode)
    assert_whole(read(folder))
    assert_whole(read(folder / "metadata.yaml"))
    (folder / "metadata.yaml").unlink()
    assert_whole(read(folder))
    assert_whole(read(*folder.iterdir()))


@pytest.mark.parametrize("name", ["run #3", "100%25 done?"])
def test_a_folder_name_is_no_url(tmp_path, name):
    assert_whole(read(write_ros2(tmp_path / "bag", storage=SQLITE).rename(tmp_path / name)))


def test_a_humble_bag_has_no_definitions(tmp_path):
    folder = write_ros2(tmp_path / "bag", storage=SQLITE)
    with closing(sqlite3.connect(folder / "bag.db3")) as database:
        database.executescript("DROP TABLE message_definitions; UPDATE schema SET schema_version = 3;")
    assert_whole(read(folder))


@pytest.mark.parametrize("compression", [None, "BZ2", "LZ4"])
def test_a_ros1_bag_opens_and_converts(tmp_path, compression):
    path = write_ros1(tmp_path / "old.bag", compression)
    assert_whole(read(path))
    with Bag(path) as bag:
        assert [data for _, _, data in bag.cdr_messages(["/tf_static", "/camera_info"])] == [
            cdr(each[2]) for each in RECORDS[:3]
        ]


def test_a_split_bag_replayed_from_60_s_has_both_static_transforms(tmp_path):
    (tmp_path / "split").mkdir()
    for index in range(11):
        part = write_ros2(tmp_path / f"part_{index}", RECORDS[9 * index : 9 * index + 9])
        next(part.glob("*.mcap")).rename(tmp_path / "split" / f"drive_{index}.mcap")
    assert_whole(read(tmp_path / "split"))
    assert_whole(read(tmp_path / "split", start_s=60), count=12)
    assert [each.stamp_ns for each in read(tmp_path / "split", start_s=60, duration_s=5)] == [ns(160)] * 3 + [
        ns(164)
    ] * 3
    with pytest.raises(CrossviewError, match=r"--start 500 is past the end .* 97\.1 s"):
        read(tmp_path / "split", start_s=500)


def test_a_corrupt_message_is_passed_over(tmp_path, caplog):
    assert_whole(read(write_ros2(tmp_path / "bag", [*RECORDS[:9], ("/fix", 105, b"\0\1\0\0cut"), *RECORDS[9:]])))
    assert "/fix: a corrupt message" in caplog.text


def test_damage_midway_is_named(tmp_path):
    path = next(write_ros2(tmp_path / "bag", mode="STORAGE").glob("*.mcap"))
    data = path.read_bytes()
    start = data.index(b"\x28\xb5\x2f\xfd")
    path.write_bytes(data[:start] + bytes(20) + data[start + 20 :])
    with pytest.raises(DamagedBagError, match="damaged"):
        read(path)


def test_what_is_no_bag_gets_one_line(tmp_path):
    whole = next(write_ros2(tmp_path / "bag").glob("*.mcap")).read_bytes()
    cases = {
        "cut.mcap": (whole[:-500], "mcap recover"),
        "empty.db3": (b"", "cannot read"),
        "notes.txt": (b"hi", "is no bag"),
        "noise.bag": (np.random.default_rng(0).bytes(999), "rosbag reindex"),
    }
    for name, (data, words) in cases.items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises(CrossviewError, match=words) as refusal:
            Bag(tmp_path / name)
        assert "\n" not in str(refusal.value)
    with pytest.raises(CrossviewError, match="does not exist"):
        Bag(tmp_path / "absent")


def test_messages_left_in_a_journal_are_not_lost_in_silence(tmp_path):
    folder = write_ros2(tmp_path / "bag", storage=SQLITE)
    with closing(sqlite3.connect(folder / "bag.db3")) as recorder:
        recorder.executescript("PRAGMA journal_mode = WAL; UPDATE schema SET ros_distro = 'humble';")
        with pytest.raises(CrossviewError, match="wal_checkpoint"):
            Bag(folder)
    assert_whole(read(folder))


def test_fixes_alone_are_read_without_the_invalid_ones(tmp_path):
    records = [("/fix", 1, ROBOT.fix(1, status=-1)), ("/fix", 2, ROBOT.fix(2))]
    assert [fix.stamp_ns for fix in read_fixes(write_ros2(tmp_path / "bag", records))] == [ns(2)]


def test_a_corrupt_ros1_message_does_not_stop_the_conversion(tmp_path):
    with rosbag1.Writer(tmp_path / "old.bag") as writer:
        connection = writer.add_connection("/fix", "sensor_msgs/msg/NavSatFix", typestore=typestore(True))
        writer.write(connection, 1, b"cut")
        writer.write(connection, 2, typestore().cdr_to_ros1(cdr(Robot().fix()), connection.msgtype))
    with Bag(tmp_path / "old.bag") as bag:
        assert [arrival_ns for _, arrival_ns, _ in bag.cdr_messages(["/fix"])] == [2]
