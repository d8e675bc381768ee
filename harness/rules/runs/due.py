"""Which trials a run owed: those that were planned, less those that were spared or excluded."""

from collections.abc import Collection, Iterable
from itertools import product

from harness.records.lock import Lock
from harness.records.report import EarlyStop, Raced
from harness.records.rows import Row
from harness.rules.runs.order import units_in_order
from harness.rules.trials import Block, Trial, trial_of, unit_of


def blocks_of(cases: Collection[str], repeats: int) -> list[Block]:
    return [Block(case, repeat) for case, repeat in product(cases, range(1, repeats + 1))]


def first_cases(lock: Lock, units: int) -> list[str]:
    """The cases of a race's first units, less the excluded ones."""
    cases = (case for unit in units_in_order(lock)[:units] for case in unit)
    return [case for case in cases if case not in lock.excluded]


class Due:
    """It takes in rows as they come, since what was begun before a decision is owed too."""

    def __init__(self, lock: Lock, rows: Iterable[Row] = ()) -> None:
        self._lock = lock
        self._begun: set[Block] = set()
        self._counted: set[Trial] = set()
        for row in rows:
            self.add(row)

    def add(self, row: Row) -> None:
        self._begun.add(Block(row.case, row.repeat))
        if row.counted and self._lock.selection:
            self._counted.add(trial_of(row))

    def trials(self, arm: str, stop: EarlyStop | None, race: Raced | None) -> list[Trial]:
        """An early stop finishes each unit that was begun, and a race only each call."""
        lock = self._lock
        blocks = blocks_of(lock.counted_cases, lock.repeats)
        blocks = [block for block in blocks if block.repeat <= lock.repeats_of(block.case, arm)]
        if stop:
            begun = {unit_of(lock, block, stop.scope) for block in self._begun}
            blocks = [block for block in blocks if unit_of(lock, block, stop.scope) in begun]
        steps = range(1, lock.steps + 1)
        trials = [Trial(case, arm, repeat, step) for case, repeat in blocks for step in steps]
        if race is None:
            return trials
        owed = set(first_cases(lock, race.owed[arm]))
        return [trial for trial in trials if trial.case in owed or trial in self._counted]
