"""Reading each test's outcome from JUnit XML, and from what each runner leaves by our hooks."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from xml.etree import ElementTree

import msgspec
from attrs import frozen

from harness.base.walking import ignore, walk
from harness.base.words import without_colours
from harness.records.rows import TestOutcome, TestOutcomes

# A test's name, which need not be unique, and its outcome.
Reported = tuple[str, TestOutcome]
WORST_FIRST: tuple[TestOutcome, ...] = ("failed", "unfinished", "skipped", "waived", "passed")


def numbered(reported: Iterable[Reported]) -> TestOutcomes:
    """Tests of one name are numbered, the worst first, since a runner may report in any order."""
    by_name: dict[str, list[TestOutcome]] = defaultdict(list)
    for name, outcome in reported:
        by_name[name].append(outcome)
    outcomes: TestOutcomes = {}
    for name in sorted(by_name):
        number, key = 1, name
        for outcome in sorted(by_name[name], key=WORST_FIRST.index):
            while key in outcomes or (number > 1 and key in by_name):
                number += 1
                key = f"{name} #{number}"
            outcomes[key] = outcome
    return outcomes


_BY_CHILD: dict[str, TestOutcome] = {"failure": "failed", "error": "failed", "skipped": "skipped"}
# GoogleTest and CTest say it in an attribute.
_BY_STATUS: dict[str, TestOutcome] = {"fail": "failed", "notrun": "skipped", "disabled": "skipped"}
_EXPECTED_FAILURES = ("pytest.xfail", "todo")
# What XML forbids, as a character or as a reference to one.
_FORBIDDEN = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|&#0*(?:[0-8]|1[124-9]|2\d|3[01]|6553[45]);"
    r"|&#x0*(?:[0-8bcef]|1[0-9a-f]|d[89a-f][0-9a-f]{2}|fff[ef]);",
    re.IGNORECASE,
)
_ONLY_TEXT = re.compile(rb"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:\]\]>|\Z)", re.DOTALL)
_NEVER_SEARCHED = frozenset({"node_modules", "site-packages", ".git"})


class Case(NamedTuple):
    suites: tuple[str, ...]
    name: str
    outcome: TestOutcome


def outcome_of(test: ElementTree.Element) -> TestOutcome:
    said = {_BY_STATUS.get(test.get("status", "")), *(_BY_CHILD.get(child.tag) for child in test)}
    if "failed" in said:
        return "failed"
    return "skipped" if "skipped" in said else "passed"


def name_of(test: ElementTree.Element) -> str:
    return "::".join(filter(None, map(test.get, ("classname", "name"))))


def cases_in(data: bytes) -> list[Case] | None:
    """None if it is not XML, even without the control characters that runners let through."""
    if b"<!ENTITY" in _ONLY_TEXT.sub(b"", data):
        return None
    with suppress(ElementTree.ParseError, ValueError, LookupError, RecursionError):
        try:
            root = ElementTree.fromstring(data)
        except ElementTree.ParseError:
            text = without_colours(data.decode(errors="replace"))
            root = ElementTree.fromstring(_FORBIDDEN.sub("", text))
        return list(_cases(root, ()))
    return None


def _cases(element: ElementTree.Element, suites: tuple[str, ...]) -> Iterator[Case]:
    if element.tag == "testcase":
        name, outcome = name_of(element), outcome_of(element)
        if not name:  # pytest leaves one for the test in which it was told to exit
            name, outcome = "a test with no name", "unfinished"
        elif any(skip.get("type") in _EXPECTED_FAILURES for skip in element.iterfind("skipped")):
            outcome = "waived" if outcome == "skipped" else outcome
        yield Case(suites, name, outcome)
        return
    if element.tag == "testsuite" and element.get("name"):
        suites = (*suites, element.get("name", ""))
    for child in element:
        yield from _cases(child, suites)


def named_apart(cases: Iterable[Case]) -> Iterator[Reported]:
    """A name that several suites have gets the names of its suites before it."""
    by_name: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        by_name[case.name].append(case)
    for name, alike in by_name.items():
        is_shared = len({case.suites for case in alike}) > 1
        for case in alike:
            yield " > ".join((*case.suites, name)) if is_shared else name, case.outcome


def xml_files(room: str) -> dict[str, int]:
    """The change time of each XML file, by its path in the room."""
    found = {}
    for path, entry in walk(room, lambda _, folder: folder.name not in _NEVER_SEARCHED, ignore):
        if path.endswith(".xml") and not entry.is_dir(follow_symlinks=False):
            with suppress(OSError):
                found[path] = entry.stat(follow_symlinks=False).st_ctime_ns
    return found


def _listed(text: str) -> Iterator[Reported]:
    yield from msgspec.convert(json.loads(text), list[Reported])


@frozen
class _JestTest:
    ancestorTitles: list[str]  # noqa: N815
    title: str
    status: str


@frozen
class _JestFile:
    name: str
    status: str
    assertionResults: list[_JestTest]  # noqa: N815


@frozen
class _JestReport:
    testResults: list[_JestFile]  # noqa: N815


_OF_VITEST: dict[str, TestOutcome] = {
    "passed": "passed",
    "pending": "unfinished",
    "skipped": "waived",
    "todo": "waived",
    "disabled": "waived",
}
_OF_JEST: dict[str, TestOutcome] = _OF_VITEST | {"pending": "waived"}


def _like_jest(text: str, outcomes: dict[str, TestOutcome]) -> Iterator[Reported]:
    for file in msgspec.convert(json.loads(text), _JestReport).testResults:
        for test in file.assertionResults:
            title = " > ".join(filter(None, (*test.ancestorTitles, test.title)))
            yield f"{file.name}::{title}", outcomes.get(test.status, "failed")
        if file.status == "failed" and all(t.status != "failed" for t in file.assertionResults):
            yield file.name, "failed"


_GO_TEST = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$")
_GO_PACKAGE = re.compile(r"(ok  |FAIL)\t(\S+)")
_OF_GO: dict[str, TestOutcome] = {"PASS": "passed", "FAIL": "failed", "SKIP": "waived"}


def _go(text: str) -> Iterator[Reported]:
    """`go test -v` prints a package's tests, then PASS or FAIL, and then the package's name."""
    tests: list[Reported] = []
    has_ended = False
    for line in _go_lines(text):
        if test := _GO_TEST.search(line):
            tests.append((test[2], _OF_GO[test[1]]))
        elif package := _GO_PACKAGE.match(line):
            yield from ((f"{package[2]}::{name}", outcome) for name, outcome in tests)
            if package[1] == "FAIL" and all(outcome != "failed" for _, outcome in tests):
                yield package[2], "failed"
            elif package[1] != "FAIL" and not has_ended:
                yield package[2], "unfinished"
            tests, has_ended = [], False
        elif line.endswith("PASS"):
            has_ended = True


def _go_lines(text: str) -> Iterator[str]:
    """With -json, each line is wrapped, and packages are mixed."""
    by_package: dict[str, list[str]] = {}
    for line in text.split("\n"):
        event: dict[str, Any] = {}
        if line.startswith('{"') and '"Action":' in line:
            with suppress(ValueError):
                event = json.loads(line)
        printed = str(event.get("Output", "")) if event else f"{line}\n"
        by_package.setdefault(str(event.get("Package", "")), []).append(printed)
    for printed_lines in by_package.values():
        yield from "".join(printed_lines).split("\n")


_CARGO_TARGET = re.compile(
    r"^ +(?:Running (?:unittests )?(\S+) \((?:.*/)?([^/]+?)(?:-[0-9a-f]+)?\)|Doc-tests (\S+))$",
    re.MULTILINE,
)
_CARGO_TEST = re.compile(r"^test (.+?) \.\.\. (ignored)?", re.MULTILINE)
_CARGO_FAILURES = re.compile(r"^failures:\n((?:    .+\n)+)\ntest result: ", re.MULTILINE)
# A line number moves with any edit above it.
_CARGO_NOTES = re.compile(r" \(line \d+\)| - (?:should panic|compile fail|compile)$")


def _cargo(text: str) -> Iterator[Reported]:
    """A test's own line may be broken up by its output, so the list of failures decides."""
    starts = list(_CARGO_TARGET.finditer(text))
    ends = [*(start.start() for start in starts[1:]), len(text)]
    for start, end in zip(starts, ends, strict=False):
        target = f"{start[3]} doc" if start[3] else f"{start[2]} {start[1]}"
        printed = text[start.end() : end]
        if not re.search(r"^running \d+ tests?$", printed, re.MULTILINE):
            continue  # it has a `main` of its own
        if not re.search(r"^test result: ", printed, re.MULTILINE):
            yield target, "unfinished"
            continue
        failed = set("".join(_CARGO_FAILURES.findall(printed)).split("\n"))
        for name, ignored in _CARGO_TEST.findall(printed):
            has_failed = {f"    {name}", f"    {name.rpartition(' - ')[0]}"} & failed
            outcome: TestOutcome = "waived" if ignored else "passed"
            if has_failed:
                outcome = "failed"
            yield f"{target}::{_CARGO_NOTES.sub('', name)}", outcome


_READERS: dict[str, Callable[[str], Iterator[Reported]]] = {
    "pytest": _listed,
    "unittest": _listed,
    "node": _listed,
    "jest": lambda text: _like_jest(text, _OF_JEST),
    "vitest": lambda text: _like_jest(text, _OF_VITEST),
    "go": _go,
    "cargo": _cargo,
}


def read_report(runner: str, data: bytes) -> list[Reported]:
    """A report that cannot be read comes of a run that did not end."""
    text = without_colours(data.decode(errors="replace"))
    with suppress(KeyError, ValueError, RecursionError):
        return list(_READERS[runner](text))
    return [(runner, "unfinished")]
