"""Reading JUnit XML, and finding the reports that a command has written."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple
from xml.etree import ElementTree

from harness.base.walking import ignore, walk
from harness.base.words import without_colours
from harness.grading.suites.outcomes import Reported
from harness.records.rows import TestOutcome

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
    return "failed" if "failed" in said else "skipped" if "skipped" in said else "passed"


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
    """Each by its path in the room, with its change time."""
    found = {}
    for path, entry in walk(room, lambda _, folder: folder.name not in _NEVER_SEARCHED, ignore):
        if path.endswith(".xml") and not entry.is_dir(follow_symlinks=False):
            with suppress(OSError):
                found[path] = entry.stat(follow_symlinks=False).st_ctime_ns
    return found
