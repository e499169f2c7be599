import pytest

from crossview_ros.cli.options import resolve_settings
from crossview_ros.errors import CrossviewError
from crossview_ros.settings import Settings
from crossview_ros.settings.files import read_settings_file, save_settings
from crossview_ros.settings.loading import SPECS, build_settings, flatten

WANTED = build_settings({"robot.camera_height_m": 1.5, "robot.base_frame": "no", "output.publish_tf": False})
FLAT = "robot.camera_height_m: 1.5\nrobot.base_frame: no\noutput.publish_tf: false\n"
NESTED = "robot:\n  camera_height_m: 15e-1\n  base_frame: 'no'\noutput: {publish_tf: Off}\nimagery:\n"


def section(node, body=FLAT):
    return f"{node}:\n  ros__parameters:\n" + "".join(f"    {line}\n" for line in body.splitlines())


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "settings.yaml").write_bytes(text.encode(encoding))
    return build_settings(read_settings_file(tmp_path / "settings.yaml"))


def test_the_defaults_pass_their_own_checks():
    assert build_settings(flatten(Settings())) == Settings()
    assert all(spec.description.endswith(".") for spec in SPECS.values())


@pytest.mark.parametrize(
    "text",
    [
        FLAT,
        NESTED,
        "---\n# ours\nversion: 1\n" + FLAT.replace("\n", "\r\n") + "...\n",
        section("/**", FLAT + "use_sim_time: true\nqos_overrides./tf.publisher.depth: 5"),
        section("crossview", NESTED) + section("ekf_node", "frequency: 30.0"),
        section("/robot1/crossview"),
        section("renamed") + section("ekf_node", "frequency: 30.0"),
        "robot1:\n" + "".join(f"  {line}\n" for line in section("crossview").splitlines()),
        section("/**", "robot.camera_height_m: 9.0") + section("crossview"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_way_to_write_the_file_gives_the_same_settings(tmp_path, text, encoding):
    assert load(tmp_path, text, encoding) == WANTED


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("imagery.sorce: a.tif", "unknown setting 'imagery.sorce'; did you mean imagery.source"),
        ("imagery: a.tif", "did you mean imagery.source"),
        ("base_frame: body", "did you mean robot.base_frame"),
        ("robot.camera_height_m: 150", "from 0 to 20, not 150"),
        ("robot.camera_height_m: 1,5", "a number such as 1.5, not '1,5'"),
        ("robot.camera_height_m: .nan", "a number"),
        ("robot.camera_height_m: [1]", "a number"),
        ("robot.camera_height_m:", "a number"),
        ("model.dropout_samples: 2.5", "a whole number"),
        ("model.device: gpu", "one of auto, cpu, cuda"),
        ("output.publish_tf: maybe", "true or false"),
        ("robot.camera_mount: [1, 2]", "has 2 numbers"),
        ("", "is empty"),
        ("robot:\xa0\n  base_frame: a", "no-break space"),
        ("version: 2", "version 2"),
        ("robot: {base_frame: a}\nrobot.base_frame: b", "sets robot.base_frame twice"),
        ("robot:\n\tbase_frame: a", "line 2"),
        ("robot.base_frame=a", "holds no settings"),
        (section("ekf_node", "frequency: 30.0"), "for ekf_node only"),
        (section("/a/crossview") + section("/b/crossview"), "keep one robot's"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(tmp_path, text, words):
    with pytest.raises(CrossviewError, match=words) as refusal:
        load(tmp_path, text)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("value", ["1, -2.5", "[1,-2.5]", [1, -2.5], ["1", "−2.5"]])
def test_a_list_may_be_text(value):
    assert build_settings({"robot.antenna_xy_m": value}).robot.antenna_xy_m == (1.0, -2.5)


def test_a_list_of_files_keeps_the_brackets_in_their_names():
    assert build_settings({"robot.calibration": "[old] front.yaml"}).robot.calibration == ("[old] front.yaml",)


def test_flags_win_over_the_file(tmp_path):
    (tmp_path / "a.yaml").write_text(FLAT + "imagery.source: file.tif")
    settings = resolve_settings(tmp_path / "a.yaml", ["robot.camera_height_m:=2", "imagery.source=set.tif"], "flag.tif")
    assert (settings.robot.camera_height_m, settings.robot.base_frame, settings.imagery.source) == (2, "no", "flag.tif")
    with pytest.raises(CrossviewError, match="--imagery is empty"):
        resolve_settings(None, None, "")
    with pytest.raises(CrossviewError, match="KEY=VALUE"):
        resolve_settings(None, ["robot.base_frame"])


def test_saved_settings_load_again(tmp_path):
    settings = build_settings(flatten(WANTED) | {"robot.antenna_xy_m": [1, 2], "imagery.source": "münster #1: a.tif"})
    save_settings(settings, tmp_path / "saved.yaml")
    assert build_settings(read_settings_file(tmp_path / "saved.yaml")) == settings


@pytest.mark.parametrize(
    "url",
    ["https://tiles.test/{z}/{x}/{y}?key=SECRET", "https://tiles.test/SECRET/{z}/{x}/{y}", "https://me:SECRET@tiles.test/wms",
     "https://tiles.test/wms?layers=a b&token=SECRET", "tiles.test/{z}/{x}/{y}?key=SECRET",
     "https://tiles.test:SECRET/x@tiles.test/wms", "https://tiles.test/my layer/SECRET/{z}"],
)  # fmt: skip
def test_a_key_reaches_neither_saved_settings_nor_messages(tmp_path, url):
    save_settings(build_settings({"imagery.source": url}), tmp_path / "saved.yaml")
    saved = (tmp_path / "saved.yaml").read_text(encoding="utf-8")
    assert "tiles.test" in saved
    assert "SECRET" not in saved
    for override in (f"model.device={url}", f"imagery.sorce={url}", url):
        with pytest.raises(CrossviewError) as refusal:
            resolve_settings(None, [override])
        assert "SECRET" not in str(refusal.value)
