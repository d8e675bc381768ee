"""Reading what each runner leaves by way of our hooks."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from attrs import frozen

from harness.base.words import without_colours
from harness.grading.suites.outcomes import Reported
from harness.records.rows import TestOutcome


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
