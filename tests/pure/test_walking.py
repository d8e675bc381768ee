"""The one tree walker."""

import os

import pytest

from harness.base.walking import ignore, walk


@pytest.fixture
def tree(tmp_path):
    for name in ("top/a/b/deep", "top/a/file", "top/c/file", "top/file", "beside/secret"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "top/empty").mkdir()
    (tmp_path / "top/a/out").symlink_to("../../beside")
    (tmp_path / "top/loop").symlink_to(".")
    os.mkfifo(tmp_path / "top/pipe")
    return tmp_path / "top"


def paths(*arguments):
    return [path for path, _ in walk(*arguments)]


def test_each_entry_comes_once_and_no_link_is_followed(tree):
    assert sorted(paths(tree)) == [
        *("a", "a/b", "a/b/deep", "a/file", "a/out", "c", "c/file"),
        *("empty", "file", "loop", "pipe"),
    ]
    assert all(entry.path == str(tree / path) for path, entry in walk(tree))


@pytest.mark.parametrize(("folder", "entries"), [("a", 4), ("a/b", 1), ("c", 1)])
def test_a_folder_comes_straight_after_what_it_holds(tree, folder, entries):
    found = paths(tree)
    place = found.index(folder)
    assert found[place - entries : place] == [p for p in found if p.startswith(f"{folder}/")]


def test_a_folder_that_is_turned_down_comes_without_its_contents(tree):
    found = paths(tree, lambda path, _: path != "a")
    assert [path for path in found if path.startswith(("a", "c/"))] == ["a", "c/file"]


def test_a_folder_that_cannot_be_read_raises_unless_the_caller_goes_on(tree):
    def enter(path, entry):
        if path == "empty":
            os.rmdir(entry)
        return True

    failed = []
    assert "c/file" in paths(tree, enter, lambda folder, _: failed.append(folder))
    assert failed == ["empty"]
    assert paths(tree / "gone", None, ignore) == []
    with pytest.raises(FileNotFoundError):
        paths(tree / "gone")


def test_a_deep_tree_takes_one_descriptor(tmp_path):
    (tmp_path / ("d/" * 200)).mkdir(parents=True)
    (tmp_path / ("d/" * 200) / "file").touch()
    before = len(os.listdir("/dev/fd"))
    assert max(len(os.listdir("/dev/fd")) for _ in walk(tmp_path)) == before + 1
