"""`stop-v1`: a schedule that wraps another, and ends it once the comparisons have their answer.

The comparisons are tested after each stage, in the lock's order, and never on a stage before all
the earlier ones are whole. So which calls happen to end first, and where a run was resumed, cannot
move the decision.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from harness.records.lock import Lock
from harness.records.plan import Scope
from harness.records.report import EarlyStop
from harness.records.rows import Call, Cause, Observation, Place, Row
from harness.rules.revisions import class_in_force
from harness.rules.runs.comparison import Comparisons
from harness.rules.runs.inference import Numbers
from harness.rules.runs.trial_values import TrialValues
from harness.rules.trials import (
    Block,
    Exchange,
    NextCall,
    Schedule,
    Trial,
    block_of,
    trials_outside,
    unit_of,
)

# For each seat. Fewer would leave seats empty behind a slow call, and more would waste calls.
_TRIALS_AHEAD = 4


class Stopping(Schedule):
    is_depth_first = True

    def __init__(self, lock: Lock, planned: Schedule, stages: Sequence[Sequence[Block]]) -> None:
        assert lock.early_scope, "only a run that may stop early has stages"
        self._lock, self._planned, self._stages = lock, planned, stages
        self.keeps_work = planned.keeps_work
        self._scope: Scope = lock.early_scope
        self._rule: Comparisons = class_in_force(lock, "comparison")(lock.comparisons, anytime=True)
        self._values = [TrialValues(one.on, lock.impossible_cases) for one in lock.comparisons]
        self._sums = self._sums_of(())
        self._stage_of = {block: number for number, stage in enumerate(stages) for block in stage}
        # By stage: how many of its blocks have ended, counted once for each arm.
        self._ended: Counter[int] = Counter()
        self._stages_tested = 0
        self._units_begun: set[Block] = set()

    def waiting(self) -> Iterator[Trial]:
        return filter(self.is_needed, self._planned.waiting())

    def enter(self, row: Row) -> Trial | None:
        following = self._planned.enter(row)
        self.settled = self._planned.settled
        self.outage = self._planned.outage
        self.ended_diagnostic = self._planned.ended_diagnostic
        self._units_begun.add(self._unit_of(block_of(row)))
        if self.early_stop is None:
            for values in self._values:
                values.add(row)
            if following is None:  # nothing more follows in this arm of the row's unit
                self._ended[self._stage_of[block_of(row)]] += self._lock.cases_per_unit
            self._test_whole_stages()
        return following

    def is_needed(self, trial: Trial, in_flight: Iterable[Trial] = ()) -> bool:
        """After the decision, only the units that have been begun are finished."""
        if self.early_stop is None:
            return True
        unit = self._unit_of(trial)
        return unit in self._units_begun or unit in map(self._unit_of, in_flight)

    def is_far_ahead(self, trial: Trial) -> bool:
        if self.early_stop:
            return False
        stages_ahead = self._stage_of[block_of(trial)] - self._stages_tested
        # The cases of a unit are called one after another, so between them they take one seat.
        trials_in_a_stage = len(self._stages[0]) // self._lock.cases_per_unit * len(self._lock.arms)
        return stages_ahead * trials_in_a_stage > _TRIALS_AHEAD * self._lock.concurrency

    def spared(self) -> int:
        if self.early_stop is None:
            return 0
        return trials_outside(self._lock, len(self._units_begun), self._scope)

    def guarantees(self) -> tuple[str, ...]:
        if self.early_stop is None:
            return self._planned.guarantees()
        return *self._planned.guarantees(), "the lock's rule stops the run where it stopped"

    def next_call(self, trial: Trial) -> NextCall | None:
        return self._planned.next_call(trial)

    def calls_left(self, trial: Trial) -> int:
        return self._planned.calls_left(trial)

    def counts(self, call: Call, cause: Cause, *, may_submit_again: bool) -> bool:
        return self._planned.counts(call, cause, may_submit_again=may_submit_again)

    def awaits_grade(self, place: Place, seen: Observation, cause: Cause) -> bool:
        return self._planned.awaits_grade(place, seen, cause)

    def stored_work(self, place: Place) -> Observation | None:
        return self._planned.stored_work(place)

    def ungraded(self) -> list[Trial]:
        return self._planned.ungraded()

    def exchange(self, call: Call, seen: Observation, cause: Cause) -> Exchange:
        return self._planned.exchange(call, seen, cause)

    def fixed_order(self) -> Iterator[Trial] | None:
        return self._planned.fixed_order()

    def _unit_of(self, part: Block | Trial) -> Block:
        return unit_of(self._lock, part, self._scope)

    def _test_whole_stages(self) -> None:
        # The last stage is never tested, since a decision at the very end stops nothing.
        for number in range(self._stages_tested, len(self._stages) - 1):
            stage = self._stages[number]
            if self._ended[number] != len(stage) * len(self._lock.arms):
                return
            added = self._sums_of(stage)
            self._sums = [before + more for before, more in zip(self._sums, added, strict=True)]
            self._stages_tested += 1
            conclusions, _ = self._rule.conclude(self._sums)
            if self._rule.may_stop(conclusions):
                self.early_stop = self._decision()
                return

    def _sums_of(self, stage: Sequence[Block]) -> list[Numbers]:
        return [
            one.terms(*one.pairs(values, stage, self._lock)).sum(axis=0)
            for one, values in zip(self._rule.each, self._values, strict=True)
        ]

    def _decision(self) -> EarlyStop:
        blocks = [block for stage in self._stages[: self._stages_tested] for block in stage]
        cases = tuple(dict.fromkeys(block.case for block in blocks))
        return EarlyStop(
            scope=self._scope,
            cases=cases,
            repeats=max(block.repeat for block in blocks),
            planned=len(self._stages),
        ).in_units_of(self._lock.cases_per_unit)
