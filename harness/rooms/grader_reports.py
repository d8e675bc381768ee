"""Reading what a grader wrote: its JUnit XML, and its score. The agent's code may have, too."""

import json
import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from harness import ceilings
from harness.records.rows import TestOutcome, TestOutcomes

_BY_SEVERITY: tuple[TestOutcome, ...] = ("passed", "skipped", "failed")
_BY_CHILD: dict[str, TestOutcome] = {"failure": "failed", "error": "failed", "skipped": "skipped"}
# GoogleTest and CTest say it in an attribute.
_BY_STATUS: dict[str, TestOutcome] = {"fail": "failed", "notrun": "skipped", "disabled": "skipped"}
_MOST_SCORES = 100


def reported_tests(room: str, path: str, scrub: Callable[[str], str]) -> TestOutcomes | None:
    """From one report, or from each in a folder. None if one is missing or cannot be read."""
    report = Path(os.path.realpath(room), path)
    files = sorted(report.glob("*.xml")) if os.path.isdir(report) else [report]
    outcomes: TestOutcomes = {}
    for file in files:
        data = _read(file, ceilings.REPORT_BYTES)
        if data is None or b"<!ENTITY" in data:
            return None
        try:
            tests = ElementTree.fromstring(data).iter("testcase")
        except (ElementTree.ParseError, ValueError, LookupError):
            return None
        for test in tests:
            name = scrub("::".join(filter(None, map(test.get, ("classname", "name")))))
            said = [_BY_STATUS.get(test.get("status", "")), *(_BY_CHILD.get(c.tag) for c in test)]
            found = filter(None, (*said, outcomes.get(name)))
            outcomes[name] = max(found, key=_BY_SEVERITY.index, default=_BY_SEVERITY[0])
    return dict(sorted(outcomes.items())) if files else None


def stated_scores(folder: str, name: str, scrub: Callable[[str], str]) -> dict[str, float] | None:
    """One number is the score itself. Of an object, only the numbers are kept."""
    with suppress(ValueError, RecursionError):
        data = _read(Path(os.path.realpath(folder), name), ceilings.MB) or b""
        is_object = data.lstrip().startswith(b"{")
        stated = json.loads(data, parse_int=float) if is_object else {"score": float(data)}
        names = sorted(stated, key=lambda name: name != "score")[:_MOST_SCORES]
        return {
            scrub(name)[:200]: stated[name]
            for name in names
            if isinstance(stated[name], float) and math.isfinite(stated[name])
        }
    return None


def stated_rewards(name: str, text: str, scrub: Callable[[str], str]) -> dict[str, float] | None:
    """As Harbor reads them: a JSON object of numbers alone, or a text file with one number."""
    with suppress(ValueError, RecursionError, OverflowError):
        stated = json.loads(text) if name.endswith(".json") else {"reward": float(text)}
        if isinstance(stated, dict) and len(stated) <= _MOST_SCORES:
            numbers = {
                scrub(part)[:200]: float(value)
                for part, value in stated.items()
                if isinstance(value, int | float) and math.isfinite(value)
            }
            return numbers if len(numbers) == len(stated) else None
    return None


def _read(path: Path, limit: int) -> bytes | None:
    """Only a plain file, reached through no link."""
    with suppress(OSError):
        is_plain = os.path.realpath(path) == os.path.normpath(path) and path.is_file()
        if is_plain and path.stat().st_size <= limit:
            return path.read_bytes()
    return None
