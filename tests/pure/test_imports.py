"""The rules by which a commit becomes a case, and by which a room is stored as a difference."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from harness.pins.changes import is_source
from harness.records.lock import Entry, Tree
from harness.rules.calls.suite_files import is_test
from harness.rules.trees import applied, difference, folders_of
from harness.tools.importers.git.choosing import command_of, typed_environment
from harness.tools.importers.git.questions import without_references
from harness.tools.importers.git.request import Commands
from harness.tools.importers.git.steadiness import Seen, required_tests, without_dates
from harness.tools.importers.toolchains.base import Table
from harness.tools.importers.toolchains.cargo import Cargo
from harness.tools.importers.toolchains.go import Go
from harness.tools.importers.toolchains.node import Node, command_for
from harness.tools.importers.toolchains.python import Python
from harness.tools.importers.toolchains.setuptools import as_a_project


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
        ("npm ci", ("its.lock",)),
        ("npm ci && npm run build", None),
    ],
)
def test_commits_share_a_set_up_only_where_it_plainly_depends_on_no_file(setup, inputs):
    assert (
        typed_environment(Commands(setup=(setup,)), {"vendored.whl"}, ("its.lock",)).inputs
        == inputs
    )


@pytest.mark.parametrize(
    ("test", "command"),
    [
        ("pytest -k 'a or (b)'", ("pytest", "-k", "a or (b)")),
        ("cd a && pytest", ("sh", "-c", "cd a && pytest")),
        ("CI=1 npm test", ("sh", "-c", "CI=1 npm test")),
    ],
)
def test_a_command_gets_a_shell_only_if_it_needs_one(test, command):
    assert command_of(test) == command


GO_TESTS = {"a/b_test.go": "func TestB(t *T) {}\nfunc helper() {}\nfunc ExampleA() {}"}


@pytest.mark.parametrize(
    ("toolchain", "command", "files", "narrowed"),
    [
        (
            Python(),
            "pytest -q tests/",
            ["tests/test_a.py", "tests/data"],
            "pytest -q ./tests/test_a.py",
        ),
        (Python(), "python -m pytest", ["a b_test.py"], "python -m pytest './a b_test.py'"),
        (
            Python(),
            "pytest --cov tests",
            ["tests/test_a.py"],
            "pytest --cov tests ./tests/test_a.py",
        ),
        (Python(), "pytest", ["tests/conftest.py"], None),
        (Python(), "pytest; echo", ["test_a.py"], None),
        (Python(), "make test", ["test_a.py"], None),
        (
            Node(),
            "tsc && bin/vitest run",
            ["p/a.test.ts", "a.snap"],
            "tsc && bin/vitest run a.test.ts",
        ),
        (Node(), "node --test", ["test/a.js"], "node --test ./test/a.js"),
        (Node(), "npm test", ["test/a.js"], None),
        (Go(), "go test ./...", GO_TESTS, "go test -run '^(ExampleA|TestB)$' ./a"),
        (Go(), "go test ./cmd", GO_TESTS, None),
        (Cargo(), "cargo test --workspace", ["x/tests/a.rs"], "cargo test --workspace --test a"),
        (Cargo(), "cargo test", ["tests/util/mod.rs"], None),
    ],
)
def test_a_known_runner_is_given_only_the_fixs_own_tests(toolchain, command, files, narrowed):
    tests = files if isinstance(files, dict) else dict.fromkeys(files, "")
    assert toolchain.narrowed(command, tests) == narrowed


OWN = 'export PATH="$PWD/node_modules/.bin:$PATH" && '
XUNIT = " --reporter xunit --reporter-options output=mocha-report.xml"


@pytest.mark.parametrize(
    ("scripts", "command"),
    [
        ({"test": "eslint . && vitest --coverage && tsd"}, "node_modules/.bin/vitest run"),
        ({"test": "c8 --reporter=text node --test"}, "node --test"),
        ({"test": "nyc -r lcov mocha --bail"}, f"node_modules/.bin/mocha{XUNIT}"),
        (
            {"test": "cross-env A=1 jest --coverageDirectory out"},
            "A=1 node_modules/.bin/jest --coverageDirectory out",
        ),
        ({"pretest": "tsc", "test": "node --test dist/"}, f"{OWN}tsc && node --test dist/"),
        (
            {"test": "npm run build && jest", "build": "a && b"},
            "npm run build && node_modules/.bin/jest",
        ),
        (
            {"test": "npm run check:types && npm run unit", "unit": "jest", "check:types": "tsc"},
            "node_modules/.bin/jest",
        ),
        ({"test": "xo && ava"}, f"{OWN}ava"),
        ({"test": 5}, "node --test"),
    ],
)
def test_a_test_script_loses_its_linters_and_keeps_its_builds(scripts, command):
    assert command_for(Table({"scripts": scripts}), [], "npm") == command


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("Fix it (#12)\n\nCloses #3, #4\nSigned-off-by: A <a@b.invalid>", "Fix it"),
        ("Fix it, closes #3\n\nIt broke. :issue:`3`", "Fix it\n\nIt broke."),
        ("Fix ids generated with a null seed", None),
        ("group-by: keep empty groups\n\nsort-by: too\n- Accept https://example.com/a", None),
    ],
)
def test_a_message_loses_its_references_and_nothing_else(message, kept):
    assert without_references(message) == (kept or message)


@pytest.mark.parametrize(
    ("setup", "needed"),
    [
        ("setup(install_requires=('a',), extras_require={'test': 'b', None: []})", ["a", "b"]),
        ("setup(tests_require=['b'])", ["b"]),
        ("setup(install_requires=read())", None),
        ("setup(install_requires={['a']})", None),
        ("print 'Python 2'", None),
    ],
)
def test_the_dependencies_of_setup_py_are_read_only_where_they_are_plain(setup, needed):
    stated = as_a_project(SimpleNamespace(text={"setup.py": setup, "setup.cfg": ""}.get))
    project = stated.value["project"] if stated else None
    assert needed == (
        project and project["dependencies"] + project["optional-dependencies"].get("test", [])
    )


def test_a_test_with_the_time_in_its_name_is_never_required():
    now = datetime(2031, 3, 4, 12, tzinfo=UTC)
    changing = "2031-03-04 2031-03-05T01:02 20310304 04/03/2031 03/04 Tuesday March 1930392000"
    lasting = "1979-05-27 Marchant 12031 2031-12-24 Saturday plain"
    names = frozenset(f"test[{one}]" for one in f"{changing} {lasting}".split())
    assert without_dates(names, 'date("2031-12-24")', now) == {
        f"test[{one}]" for one in lasting.split()
    }


def test_the_other_cases_runs_show_which_old_tests_can_be_relied_on():
    def seen(passed, failed="", twice=""):
        return Seen(
            passed=frozenset(passed), failed=frozenset(failed), passed_twice=frozenset(twice)
        )

    # f is flaky, b was broken long ago, r has a new name in each run, and n is new.
    history = [
        seen("afbrn", twice="n"),
        *[seen("afb")] * 7,
        seen("ab", "f"),
        seen("afb"),
        seen("af", "b"),
    ]
    required = list(required_tests(history))
    assert (required[0], required[-2]) == (set("abn"), {"a"})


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
