"""`stop-v1`: a schedule that ends once the comparisons have their answer."""

from collections.abc import Iterable, Sequence

from harness.records.lock import Lock
from harness.records.plan import Scope
from harness.records.report import EarlyStop
from harness.records.rows import Row
from harness.rules.roles import comparisons_for
from harness.rules.runs.inference import Numbers
from harness.rules.runs.staged import Staged
from harness.rules.runs.trial_values import TrialValues
from harness.rules.trials import Block, Schedule, Trial, block_of, unit_of


class Stopping(Staged):
    def __init__(self, lock: Lock, planned: Schedule, stages: Sequence[Sequence[Block]]) -> None:
        assert lock.early_scope, "only a run that may stop early has stages"
        super().__init__(lock, planned, stages)
        self._scope: Scope = lock.early_scope
        self._rule = comparisons_for(lock, lock.comparisons, anytime=True)
        self._values = [TrialValues(one.plan.on, lock.impossible_cases) for one in self._rule.each]
        self._sums = self._sums_of(())
        self._units_begun: set[Block] = set()

    def take(self, row: Row) -> None:
        self._units_begun.add(self._unit_of(block_of(row)))
        if self.early_stop is None:
            for values in self._values:
                values.add(row)
            self._test_whole_stages()

    def is_needed(self, trial: Trial, in_flight: Iterable[Trial] = ()) -> bool:
        """After the decision, only the units that have been begun are finished."""
        if self.early_stop is None:
            return True
        unit = self._unit_of(trial)
        return unit in self._units_begun or unit in map(self._unit_of, in_flight)

    def is_far_ahead(self, trial: Trial) -> bool:
        return self.early_stop is None and self.outruns(trial, len(self.lock.arms))

    def guarantees(self) -> tuple[str, ...]:
        if self.early_stop is None:
            return self.planned.guarantees()
        return *self.planned.guarantees(), "the lock's rule stops the run where it stopped"

    def _unit_of(self, part: Block | Trial) -> Block:
        return unit_of(self.lock, part, self._scope)

    def _test_whole_stages(self) -> None:
        # The last stage is never tested, since a decision at the very end stops nothing.
        for number in range(self.stages_tested, len(self.blocks_by_stage) - 1):
            if not self.is_whole(number, self.lock.arms):
                return
            added = self._sums_of(self.blocks_by_stage[number])
            self._sums = [before + more for before, more in zip(self._sums, added, strict=True)]
            self.stages_tested += 1
            conclusions, _ = self._rule.conclude(self._sums)
            if self._rule.may_stop(conclusions):
                self.early_stop = self._decision()
                return

    def _sums_of(self, stage: Sequence[Block]) -> list[Numbers]:
        return [
            one.terms(*one.pairs(values, stage, self.lock)).sum(axis=0)
            for one, values in zip(self._rule.each, self._values, strict=True)
        ]

    def _decision(self) -> EarlyStop:
        tested = self.blocks_by_stage[: self.stages_tested]
        blocks = [block for stage in tested for block in stage]
        counts_cases = self._scope == "population" and self.lock.groups
        return EarlyStop(
            scope=self._scope,
            cases=tuple(dict.fromkeys(block.case for block in blocks)),
            repeats=max(block.repeat for block in blocks),
            planned=len(self.lock.prompts if counts_cases else self.blocks_by_stage),
        ).in_units_of(self.lock.cases_per_unit)
