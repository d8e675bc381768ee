"""Each test's outcome under a name of its own."""

from collections import defaultdict
from collections.abc import Iterable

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
