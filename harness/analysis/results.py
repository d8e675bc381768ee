"""An arm's results by case or by team, for all of its trials or for some."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from itertools import product

from harness.analysis.verified import VerifiedRun
from harness.records.lock import Lock
from harness.records.rows import Row
from harness.rules.parent import ParentRun
from harness.rules.runs.trial_values import TrialValues, Value
from harness.rules.trials import Block, Trial, block_of, trial_of, unit_of


class Results:
    """`trials` are those that were due, so one with no row is missing."""

    def __init__(
        self,
        trials: Sequence[Trial],
        rows: Sequence[Row],
        impossible: Collection[str],
        unit_of: Callable[[str], str],
    ) -> None:
        self.trials, self.rows, self.impossible = trials, rows, impossible
        self.unit_of = unit_of
        self.values = cache(partial(TrialValues, impossible=impossible, rows=rows))
        self._of_unit: dict[str, list[Trial]] = {}
        for trial in trials:
            self._of_unit.setdefault(unit_of(trial.case), []).append(trial)
        self.by_unit = cache(self._by_unit)

    def only(self, trials: Sequence[Trial]) -> "Results":
        chosen = set(trials)
        rows = [row for row in self.rows if trial_of(row) in chosen]
        return Results(trials, rows, self.impossible, self.unit_of)

    def on_every_case(self) -> "Results":
        """With the impossible cases counted like any other."""
        return Results(self.trials, self.rows, (), self.unit_of) if self.impossible else self

    def _by_unit(self, on: str) -> dict[str, Value]:
        means = ((unit, self.values(on).mean(trials)) for unit, trials in self._of_unit.items())
        return {unit: mean for unit, mean in means if mean}

    def known_by_unit(self, on: str) -> dict[str, float]:
        return {unit: v.known for unit, v in self.by_unit(on).items() if v.known is not None}

    def beside(self, other: "Results", on: str) -> "Results":
        """Of the members of teams that have a known value there too, as their tasks differ."""
        known = set(map(block_of, other.known_by_trial(on)))
        return self.only([trial for trial in self.trials if block_of(trial) in known])

    def known_by_trial(self, on: str) -> dict[Trial, float]:
        values = ((trial, self.values(on).of(trial)) for trial in self.trials)
        return {trial: v.known for trial, v in values if v and v.known is not None}


def results_by_arm(run: VerifiedRun | ParentRun) -> dict[str, Results]:
    lock, blocks, impossible = run.lock, list(due_blocks(run)), impossible_in(run.lock, run.rows)
    return {
        arm: Results(
            [Trial(c, arm, r, step + 1) for c, r in blocks for step in range(lock.steps)],
            [row for row in run.rows if row.arm == arm],
            impossible,
            lock.unit_of,
        )
        for arm in lock.arms
    }


def due_blocks(run: VerifiedRun | ParentRun) -> Iterator[Block]:
    """All that were planned, less those that an early stop spared."""
    planned = (Block(*pair) for pair in product(run.lock.prompts, range(1, run.lock.repeats + 1)))
    if (stop := run.report.early_stop) is None:
        return planned
    begun = {unit_of(run.lock, row, stop.scope) for row in run.rows}
    return (block for block in planned if unit_of(run.lock, block, stop.scope) in begun)


def ran_past_its_stop(run: VerifiedRun) -> bool:
    """Whether trials were under way when the run's comparisons were decided."""
    stop = run.report.early_stop
    return stop is not None and len(list(due_blocks(run))) > len(stop.cases) * stop.repeats


def impossible_in(lock: Lock, rows: Sequence[Row]) -> Collection[str]:
    if lock.version > 1:
        return dict.fromkeys(lock.impossible_cases)
    # Format 1 sets these two marks on no other case.
    return dict.fromkeys(row.case for row in rows if row.cheated or row.needs_review)
