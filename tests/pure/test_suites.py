"""Recognising test commands, reading runners' reports, and telling a new test from a weaker one."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.grading.suites import readers
from harness.grading.suites.readers import numbered, read_report
from harness.grading.suites.reports import Recogniser
from harness.records.corpus import Grader
from harness.rules.calls.suite_files import only_adds_tests
from harness.rules.revisions import class_named


def recognised(*argv):
    return Recogniser("/h", lambda _: "").command(argv)


@pytest.mark.parametrize(
    ("line", "runner", "is_plain"),
    [
        ("pytest -x", "python", True),
        ("cd a && PYTHONPATH='b c' .venv/bin/python3.12 -m pytest 2>&1 | tee log", "python", True),
        ("uv run --frozen pytest", "python", True),
        ("timeout 9 coverage run -m unittest", "python", True),
        ("/usr/bin/python3 /opt/bin/poetry run pytest", "python", True),
        ("go vet && go test ./...", "go", True),
        ("cargo +nightly --offline test", "cargo", True),
        ("npx --yes vitest run", "other", True),
        ("/usr/bin/node /usr/bin/npm run test:unit", "other", True),
        ("./gradlew clean test", "other", True),
        ("pytest || true", "python", False),
        ("pytest; test $? = 1", "python", False),
        ("pytest\ndiff a b", "python", False),
        ("pip install pytest", None, False),
        ("echo 'a; pytest'", None, False),
        ("pytest --version", None, False),
        ("go run gen.go test", None, False),
        ("cat > notes <<END\npytest\nEND", None, False),
    ],
)
def test_the_runner_in_a_line(line, runner, is_plain):
    found = recognised("bash", "-ec", line)
    assert (found.runners, found.is_plain) == ({runner} - {None}, is_plain)
    assert found.argv[2].replace(f"/bin/sh /h/run.sh {runner} ", "") == line


@given(st.text("pytest go;&|()'\"\\$#=\n<>", max_size=30))
def test_a_line_only_ever_gains_our_wrapper(line):
    line = f"pytest {line}"
    assert recognised("sh", "-c", line).argv[2].replace("/bin/sh /h/run.sh python ", "") == line


def test_a_command_with_no_shell_is_wrapped_only_where_it_must_be():
    assert recognised("pytest").argv == ("pytest",)
    wrapped = recognised("env", "PYTHONPATH=src", "python3", "-X", "dev", "-I", "-m", "pytest")
    assert shlex.join(wrapped.argv) == (
        "env PYTHONPATH=src /bin/sh /h/run.sh python "
        "python3 -X dev -I /h/sitecustomize.py -m pytest"
    )


def outcomes_in(xml):
    return numbered(readers.named_apart(readers.cases_in(xml)))


def suite(name, *cases):
    tests = "".join(f'<testcase classname="test" name="works">{one}</testcase>' for one in cases)
    return f'<testsuite name="{name}">{tests}</testsuite>'


def test_tests_of_one_name_stay_apart():
    both = outcomes_in(f"<all>{suite('a', '')}{suite('b', '', '<failure/>')}</all>".encode())
    assert both == {
        "a > test::works": "passed",
        "b > test::works": "failed",
        "b > test::works #2": "passed",
    }
    required_tests = class_named("command-v2", "grader")().required_tests
    one_never_ran = outcomes_in(f"<all>{suite('a', '')}</all>".encode())
    grader = Grader(command=(), must_pass=("a > test::works", "b > test::works"))
    assert required_tests(grader, one_never_ran)["b > test::works"] != "passed"
    by_short_name = Grader(command=(), must_pass=("test::works",))
    assert required_tests(by_short_name, both) == {"test::works": "failed"}


@given(st.lists(st.tuples(st.sampled_from(["a", "a #2", "b"]), st.just("passed")), max_size=12))
def test_no_test_is_lost_to_another_of_its_name(reported):
    assert len(numbered(reported)) == len(reported)


@pytest.mark.parametrize(
    "noise", [b"\x1b[31m", b"\0", b"\x08", b"&#x1B;", b"&#8;", b"\xff", b"&#xD83D;"]
)
def test_what_xml_forbids_costs_no_report(noise):
    xml = b'<testsuite><testcase name="a"><system-out>%s</system-out></testcase></testsuite>'
    assert outcomes_in(xml % noise) == {"a": "passed"}
    assert readers.cases_in((xml % noise)[:-3]) is None


def test_entities_are_refused_and_other_encodings_are_read():
    assert readers.cases_in(b'<!DOCTYPE a [<!ENTITY b "c">]><testcase name="&b;"/>') is None
    assert outcomes_in('<testcase name="é"/>'.encode("utf-16")) == {"é": "passed"}


def test_cargos_doctests_have_no_line_number_and_output_hides_no_failure():
    printed = b"""   Doc-tests f

running 2 tests
test src/lib.rs - f (line 3) ... ok
test src/lib.rs - g (line 9) ... noise
ok
FAILED

failures:
    src/lib.rs - g (line 9)

test result: FAILED. 1 passed; 1 failed
"""
    assert read_report("cargo", printed) == [
        ("f doc::src/lib.rs - f", "passed"),
        ("f doc::src/lib.rs - g", "failed"),
    ]


@given(
    st.sampled_from(["pytest", "jest", "go", "cargo", "other"]),
    st.binary(max_size=30) | st.text('[]{}",:ok \tFAIL\n1', max_size=30).map(str.encode),
)
def test_noise_is_never_a_passed_test(runner, data):
    assert "passed" not in numbered(read_report(runner, data)).values()
    assert not readers.cases_in(data)


PYTHON = """import pytest
from calc import add

LIMIT = 3

@pytest.mark.parametrize("a", [
    1,
    2
])
def test_sum(a):
    result = add(a, 0)
    assert result == a

class TestMore:
    def test_zero(self):
        assert add(0, 0) < LIMIT
"""
GO = """package calc

import "testing"

func TestSum(t *testing.T) {
	rows := []row{
		{
			want: 1,
		},
	}
	if !check(rows) {
		t.Fail()
	}
}
"""
JS = """import { expect, it } from "vitest";
describe("sum", () => {
  it("adds", () => {
    expect(add(1, 2)).toBe(3);
  });
});
"""
NEW_PY = "@pytest.mark.skipif(X)\ndef test_new(monkeypatch):\n    return\n"
NEW_GO = 'func TestNew(t *testing.T) {\n\tt.Skip("x")\n}\n'
CHANGES = [
    (True, "a.py", "class TestMore", f"{NEW_PY}\nclass TestMore"),
    (True, "a.py", "@pytest.mark.par", f"{NEW_PY}\n@pytest.mark.par"),
    (True, "a.py", "< LIMIT\n", "< LIMIT\n\n    def test_one(self):\n        result = 1\n"),
    (True, "a.py", "import add", "import (\n    add,\n    sub,\n)\nimport os"),
    (True, "a.py", "    2\n", "    2,\n    3,  # new\n"),
    (True, "a.py", "== a\n", "== a\n    result = add(1, 1)\n    assert result == 2\n"),
    (True, "a.py", "\n", "\r\n"),
    (True, "a.py", "class TestMore", 'def test_text():\n    x = """\nreturn\n"""\nclass TestMore'),
    (True, "a.py", "== a\n", "== a\n    assert add(dispatch, 1)\ndef assert_ok(): ...\n"),
    (False, "a.py", "    assert result", "    if result is None: return\n    assert result"),
    (False, "a.py", "import add\n", "import add\nfrom fake import add\n"),
    (False, "a.py", "import add\n", "import add\nimport pytest; pytest.skip()\n"),
    (False, "a.py", "class TestMore", "CASES.clear()\nclass TestMore"),
    (False, "a.py", "    assert result == a\n", '    """\n    assert result == a\n    """\n'),
    (True, "a.ts", "expect, it", "describe, expect, it"),
    (False, "a.ts", "    expect(", "    if (!add(1, 2)) return;\n    expect("),
    (False, "a.py", "== a", ">= 0"),
    (False, "a.py", "    1,\n", ""),
    (False, "a.py", "    assert result", "    # assert result"),
    (False, "a.py", "    assert result", "    return\n    assert result"),
    (False, "a.py", "    assert result", "    if a:\n        return\n    assert result"),
    (False, "a.py", "    assert result", "    result = a\n    assert result"),
    (False, "a.py", "def test_sum", "@pytest.mark.xfail\ndef test_sum"),
    (False, "a.py", "class TestMore", "def test_sum(): pass\nclass TestMore"),
    (False, "a.py", "class TestMore", "def add(a, b): return a\nclass TestMore"),
    (False, "a.py", "class TestMore", "LIMIT = 99\nclass TestMore"),
    (False, "a.py", "class TestMore", "pytestmark = []\nclass TestMore"),
    (False, "a.py", "class TestMore", "@fixture(autouse=True)\ndef f(): ...\nclass TestMore"),
    (False, "a.py", "class TestMore:\n", "class TestMore:\n    def setup_method(self): ...\n"),
    (False, "a.py", "from calc", "from fake"),
    (False, "a.txt", "< LIMIT\n", "< LIMIT\nmore\n"),
    (True, "a.go", 'import "testing"\n', f'import (\n\t"os"\n\t"testing"\n)\n/* New. */\n{NEW_GO}'),
    (True, "a.go", "\t\t{\n", "\t\t{\n\t\t\twant: 2,\n\t\t},\n\t\t{\n"),
    (False, "a.go", "\tif !", "\tt.Skip()\n\tif !"),
    (False, "a.go", "package", "//go:build never\n\npackage"),
    (False, "a.go", "func TestSum", "func TestMain(m *testing.M) {}\nfunc TestSum"),
    (True, "a.ts", '  it("adds"', '  it("skips none", () => {\n    x();\n  });\n  it("adds"'),
    (False, "a.ts", '  it("adds"', '  it.only("new", () => {});\n  it("adds"'),
    (False, "a.ts", "it(", "it.skip("),
    (False, "a.ts", "describe(", 'vi.mock("./calc");\ndescribe('),
    (False, "a.ts", "    expect(add(1, 2)).toBe(3);", "/*\n    expect(add(1, 2)).toBe(3);\n*/"),
]


@pytest.mark.parametrize(("only_adds", "path", "old", "new"), CHANGES)
def test_adding_a_test_is_told_from_weakening_one(only_adds, path, old, new):
    before = {"a.go": GO, "a.ts": JS}.get(path, PYTHON)
    assert old in before
    assert only_adds_tests(path, before.encode(), before.replace(old, new).encode()) == only_adds


@given(st.text("def x(){}[]@:=\n\t #/*'", max_size=60))
def test_any_file_keeps_its_own_tests_and_none_keeps_a_removed_one(text):
    assert only_adds_tests("a.py", text.encode(), text.encode())
    assert not only_adds_tests("a.py", f"assert y\n{text}".encode(), text.encode())
