"""Each test's outcome from a report in the Common Test Report Format, as Harbor's tasks write."""

import msgspec
from attrs import frozen

from harness.grading.suites.readers import numbered
from harness.records.rows import TestOutcome, TestOutcomes

CTRF = "ctrf.json"
_OUTCOMES: dict[str, TestOutcome] = {"passed": "passed", "skipped": "skipped", "pending": "skipped"}


@frozen
class _Test:
    name: str
    status: str


@frozen
class _Results:
    tests: list[_Test]


@frozen
class _Report:
    results: _Results


def ctrf_outcomes(report: bytes) -> TestOutcomes | None:
    """None if it is no such report."""
    try:
        tests = msgspec.json.decode(report, type=_Report).results.tests
    except (ValueError, RecursionError):
        return None
    return numbered((test.name, _OUTCOMES.get(test.status, "failed")) for test in tests)
