"""Which old tests a case may require, when its suite was run only once.

Neighbouring commits have nearly the same tests, so the runs of the other cases serve as repeats.
"""

import re
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby

from attrs import frozen

# A test that fails for so near a case may be flaky, and not merely broken at that commit.
_NEIGHBOURS = 5
_FIRST_CASES = 2
# With a larger share of tests that no other case had, the suite is run a second time.
_MOST_UNSEEN = 0.1
# A test may work out a date from today's, such as tomorrow's or that of a month ago.
_DAYS_AROUND = (-366, -31, -7, -1, 0, 1, 7, 31, 366)
_TODAY = ("%A", "%a", "%B", "%b", "%m/%d", "%d/%m", "%m-%d", "%d.%m")


@frozen(kw_only=True)
class Seen:
    """What the runs of one case showed. It is all empty where the exit status decides."""

    # The tests that the fix brought, and that fail without it.
    own: frozenset[str] = frozenset()
    # In the suite with the fix.
    passed: frozenset[str] = frozenset()
    failed: frozenset[str] = frozenset()
    passed_twice: frozenset[str] = frozenset()


class SecondRuns:
    """Decides which cases run their suite a second time. Any thread may ask."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._asked, self._guard = 0, threading.Lock()

    def is_needed(self, passed: frozenset[str]) -> bool:
        with self._guard:
            unseen = len(passed - self._names)
            self._names |= passed
            self._asked += 1
            return self._asked <= _FIRST_CASES or unseen > max(_MOST_UNSEEN * len(passed), 20)


def required_tests(cases: Sequence[Seen]) -> Iterator[frozenset[str]]:
    """For each case, in the order of the history: the old tests that can be relied on.

    Such a test has passed in two runs, so its name does not change from run to run.
    """
    passes = Counter(name for seen in cases for name in seen.passed)
    flaky = flaky_tests(cases)
    for place, seen in enumerate(cases):
        near = cases[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS + 1]
        repeated = seen.passed_twice | {name for name in seen.passed if passes[name] > 1}
        yield repeated.difference(seen.own, flaky, *(other.failed for other in near))


def flaky_tests(cases: Sequence[Seen]) -> set[str]:
    """Those that went from passing to failing and back. A test that broke changes only once."""
    flaky = set()
    for name in {name for seen in cases for name in seen.failed}:
        outcomes = (
            name in seen.failed for seen in cases if name in seen.passed or name in seen.failed
        )
        if len(list(groupby(outcomes))) > 2:
            flaky.add(name)
    return flaky


def without_dates(
    names: frozenset[str], source: str, now: datetime | None = None
) -> frozenset[str]:
    """Less the tests that have the time in their names, and would have other names tomorrow.

    A date that the `source` of the tests spells out is no such time.
    """
    now = now or datetime.now(UTC)
    days = [now + timedelta(days=days) for days in _DAYS_AROUND]
    years = "|".join(sorted({str(day.year) for day in days}))
    words = {(now + timedelta(hours=h)).strftime(form) for h in (-14, 0, 14) for form in _TODAY}
    seconds = str(int(now.timestamp()))[:3]
    timely = re.compile(
        rf"(?<!\d)(?:(?:\d\d?[-/.]){{0,2}}(?:{years})(?:[-/.]?\d\d){{0,2}}|{seconds}\d{{7}}(?:\d{{3}})?)(?!\d)"
        rf"|(?<![A-Za-z\d])(?:{'|'.join(map(re.escape, sorted(words)))})(?![A-Za-z\d])"
    )
    return frozenset(name for name in names if all(one in source for one in timely.findall(name)))
