import csv
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crossview_ros import tables
from crossview_ros.errors import CrossviewError
from crossview_ros.tables import read_table

HEADER = "name,height_m,latitude\n"


@pytest.fixture
def read(tmp_path):
    def read(content, required=("name", "height_m", "latitude")):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, required)

    return read


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "a b,1.625,-48.5",
        "\ufeffname,height_m,latitude\r\na b,1.625,-48.5\r\n",
        "name,height_m,latitude\ra b,1.625,-48.5\r",
        "sep=;\nname;height_m;latitude\na b;1,625;-48,5\n;;\n",
        "name\theight_m\tlatitude\na b\t1.625\t-48.5\n",
        'name  height_m  latitude\n"a b"  1.625  -48.5\n',
        'Survey, day 2\n\n"Name", "Height (m)", "Lat (°)"\n,m,deg\n"a b", 1.625 m, −48.5°\n',
        "# name,height_m,latitude\n# a remark\na b,1625e-3,48.5 S\n",
        ",latitude,extra,heightM,NAME,\n0,-48.5,x,+1.625,a b,\n",
        HEADER + HEADER + "a b,1.625,-48.5,,\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    (row,) = read(text)
    assert (row.text("name"), row.number("height_m"), row.number("latitude")) == ("a b", 1.625, -48.5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "\na,tall,1\n", r"table.csv, line 3: height_m is 'tall': write a plain decimal"),
        (HEADER + 'a,"1,625",1\n', r"line 2: .*write 1.625 or 1625"),
        (HEADER + "a,1,625,48,5\n", r"line 2: 5 values stand under 3 columns"),
        (HEADER + "a,5 ft,1\n", r"'5 ft'"),
        (HEADER + "a,nan,1\n", r"height_m is 'nan'"),
        (HEADER + "a,1e999,1\n", r"from 0 to 50"),
        (HEADER + "a,51,1\n", r"from 0 to 50"),
        (HEADER + "#N/A,#N/A,1\n", r"line 2: height_m is '#N/A'"),
        (HEADER + '"a,1,1\nb,1,1\nc,1,1\n', r"line 2: .*close the quote"),
        (HEADER, "no rows"),
        ("", "no line names one"),
        ("name,height_ft,latitude\na,1,1\n", r"needs the columns height_m, but line 1 has only name, height_ft"),
        ("name,height_m,lat,latitude\na,1,1,1\n", "two columns mean latitude"),
        ((HEADER + "a,1,1").encode("utf-16"), "save it as CSV UTF-8"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(read, content, message):
    with pytest.raises(CrossviewError, match=message):
        for row in read(content):
            row.number("height_m", 1.0, limits=(0, 50))


def test_a_title_is_not_taken_for_the_header(read):
    (row,) = read("Image, by day\nimage;lat\na.jpg;1,5\n", ["image"])
    assert row.number("latitude") == 1.5


def test_stamps_keep_every_digit_or_are_refused(read):
    whole, grouped, rounded = read("stamp_ns\n1700000000123456789\n1.700.000.000\n1.7E+18\n", ["stamp_ns"])
    assert (whole.integer("stamp_ns"), grouped.integer("stamp_ns")) == (1700000000123456789, 1700000000)
    with pytest.raises(CrossviewError, match="a spreadsheet has rounded it"):
        rounded.integer("stamp_ns")


def test_paths_are_relative_to_the_table(read, tmp_path):
    (tmp_path / "day").mkdir()
    (tmp_path / "day" / "a.jpg").touch()
    (tmp_path / "#1.jpg").touch()
    windows, hashed, missing = read("image\nday\\a.jpg\n#1.jpg\n~b.jpg\n", ["image"])
    assert (windows.path("image"), hashed.path("image")) == (tmp_path / "day" / "a.jpg", tmp_path / "#1.jpg")
    with pytest.raises(CrossviewError, match=r"line 4: .* does not exist"):
        missing.path("image")


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(CrossviewError, match="split it"):
        read_table(tmp_path / "huge.csv", ["name"])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=4), st.sampled_from(",;\t|"), st.booleans())
def test_numbers_come_back_exactly(values, delimiter, decimal_comma):
    mark = "," if decimal_comma and delimiter != "," else "."
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        with path.open("w", newline="") as file:
            rows = [["a,b;c", repr(value).replace(".", mark)] for value in values]
            csv.writer(file, delimiter=delimiter).writerows([["name", "x"], *rows])
        assert [row.number("x") for row in read_table(path, ["name", "x"])] == values


@pytest.mark.parametrize("getter", ["number", "integer", "path"])
@pytest.mark.parametrize(
    "cell",
    ["https://me:SECRET@maps.example/wms", "roads&key=SECRET", "maps.example/SECRET/{z}/{x}/{y}.png",
     "https://maps.example/wms?token=" + "SECRET" * 60],
)  # fmt: skip
def test_a_url_in_the_wrong_column_keeps_its_key_to_itself(read, getter, cell):
    (row,) = read(f"{HEADER}a,{cell}\n")
    with pytest.raises(CrossviewError, match="line 2: height_m holds a URL") as refusal:
        getattr(row, getter)("height_m")
    assert "SECRET" not in str(refusal.value)
