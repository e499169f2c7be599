import pytest

from crossview_ros.errors import CrossviewError
from crossview_ros.saving import check_file, check_folder, save_table, save_text


def test_a_failed_write_leaves_the_earlier_file_and_no_draft(tmp_path):
    def rows():
        yield [2]
        raise KeyboardInterrupt

    path = tmp_path / "new" / "answers.csv"
    save_table(path, ["a"], [[1]])
    with pytest.raises(KeyboardInterrupt):
        save_table(path, ["a"], rows())
    assert path.read_text() == "a\n1\n"
    assert list(path.parent.iterdir()) == [path]


def test_earlier_results_are_replaced_only_on_request(tmp_path):
    check_folder(tmp_path)
    save_text(tmp_path / "a.txt", "a")
    for check, path in ((check_file, tmp_path / "a.txt"), (check_folder, tmp_path)):
        with pytest.raises(CrossviewError, match="--overwrite"):
            check(path)
        check(path, overwrite=True)


def test_a_place_that_cannot_take_the_result_is_refused_first(tmp_path):
    save_text(tmp_path / "a.txt", "a")
    with pytest.raises(CrossviewError, match="is a folder"):
        check_file(tmp_path, overwrite=True)
    with pytest.raises(CrossviewError, match="is a file, not a folder"):
        check_file(tmp_path / "a.txt" / "deeper" / "b.csv")


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "latest").symlink_to(tmp_path / "a.txt")
    save_text(tmp_path / "latest", "a")
    assert (tmp_path / "a.txt").read_text() == "a"
