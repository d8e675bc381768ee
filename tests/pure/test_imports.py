"""The rules by which a commit becomes a case, and by which a room is stored as a difference."""

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from harness.records.lock import Entry, Tree
from harness.rules.calls.suite_files import is_test
from harness.rules.trees import applied, difference, folders_of
from harness.tools.importers.fixes import giveaway, is_source
from harness.tools.importers.git import environment_for, grader_for


@pytest.mark.parametrize(
    ("kind", "paths"),
    [
        ("test", "tests/data/a.txt a/test_b.py conftest.py a_test.go a.spec.ts src/test/A.java"),
        ("test", "lib/__tests__/a.js app/tests.py testing/a.py src/FooTest.java spec/a_spec.rb"),
        ("source", "src/click/testing.py numpy/testing/a.py latest.py contest/a.py Makefile"),
        ("prose", "README.md docs/conf.py CHANGES.rst LICENSE .github/workflows/tests.yml"),
    ],
)
def test_a_path_is_a_test_or_source_or_neither(kind, paths):
    for path in paths.split():
        assert (is_test(path), is_source(path)) == (kind == "test", kind == "source"), path


@pytest.mark.parametrize(
    ("message", "found"),
    [
        ("Use `high - low` for the width", "high - low"),
        ("Fix: return max(high-low, 0)", "max(high - low, 0)"),
        ("Fix the width in span.py", "src/span.py"),
        ("`low - high` gave a negative width", None),
        ("Add `width`, so that the width is never negative", None),
    ],
)
def test_a_message_gives_the_fix_away_by_quoting_it_or_naming_its_file(message, found):
    added = ["    # the width is never negative", "    return max(high - low, 0)", "width"]
    hint = giveaway(message, added, ["    return low - high"], ["src/span.py"])
    assert (hint and hint.partition(": ")[2]) == found


@pytest.mark.parametrize(
    ("setup", "inputs"),
    [
        ("python3 -m venv $HARNESS_ENV && pip install -q pytest 'attrs>=22'", ()),
        ('python3 -m venv "$HARNESS_ENV" && pip install pytest', ()),
        ("uv venv $HARNESS_ENV && uv pip install pytest", ()),
        ("pip install -e .", None),
        ("pip install .[test]", None),
        ("pip install -r requirements.txt", None),
        ("pip install vendored.whl", None),
        ("pip install pytest; make", None),
        ("npm ci", None),
    ],
)
def test_commits_share_a_set_up_only_where_it_plainly_depends_on_no_file(setup, inputs):
    assert environment_for([setup], (), {"vendored.whl"}).inputs == inputs


@pytest.mark.parametrize(
    ("test", "command"),
    [
        ("pytest -k 'a or (b)'", ("pytest", "-k", "a or (b)")),
        ("cd a && pytest", ("sh", "-c", "cd a && pytest")),
        ("CI=1 npm test", ("sh", "-c", "CI=1 npm test")),
    ],
)
def test_a_command_gets_a_shell_only_if_it_needs_one(test, command):
    assert grader_for(test, None, seconds=1).command == command


@st.composite
def trees(draw):
    paths = draw(st.sets(st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join)))
    tree, empty = Tree(), []
    for path in sorted(paths - folders_of(paths)):
        kind = draw(st.sampled_from(["file", "other", "link", "folder"]))
        if kind == "folder":
            empty.append(path)
        elif kind == "link":
            tree.links[path] = draw(st.sampled_from("ab"))
        else:
            tree.files[path] = Entry(sha256=kind, bytes=1)
            tree.modes.update({path: 0o600} if draw(st.booleans()) else {})
            tree.times.update({path: 2} if draw(st.booleans()) else {})
    return evolve(tree, empty_folders=tuple(empty))


@given(trees(), trees())
def test_a_start_and_a_difference_give_the_room_again(start, room):
    assert applied(start, difference(start, room)) == room
    assert (difference(room, room).files, difference(room, room).removed) == ({}, ())
