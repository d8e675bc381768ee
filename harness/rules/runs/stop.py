"""`stop-v1`: when a run that may stop early has its answer.

The comparisons are tested after each stage, in the lock's order, and never on a stage before all
the earlier ones are whole. So which calls happen to end first, and where a run was resumed, cannot
move the decision.
"""

from collections import Counter
from collections.abc import Sequence

from harness.records.lock import Lock
from harness.records.plan import Scope
from harness.records.report import EarlyStop
from harness.records.rows import Row
from harness.rules.inference import Numbers
from harness.rules.revisions import in_force
from harness.rules.runs.comparison import Comparisons
from harness.rules.runs.trial_values import TrialValues
from harness.rules.trials import Block, block_of


class Stopping:
    def __init__(self, lock: Lock, scope: Scope, stages: Sequence[Sequence[Block]]) -> None:
        self.decision: EarlyStop | None = None
        self._lock, self._scope, self._stages = lock, scope, stages
        self._rule = in_force(lock, "comparison", Comparisons)(lock.comparisons, anytime=True)
        self._values = [TrialValues(one.on, lock.impossible_cases) for one in lock.comparisons]
        self._sums: list[Numbers] = self._sums_of(())
        self._stage_of = {block: number for number, stage in enumerate(stages) for block in stage}
        self._ended: Counter[int] = Counter()
        self._tested = 0

    def enter(self, row: Row, *, is_last: bool) -> None:
        """`is_last` says that the row leaves no further call of its trial, chain or team."""
        if self.decision:
            return
        for values in self._values:
            values.add(row)
        self._ended[self._stage_of[block_of(row)]] += is_last * self._lock.cases_per_unit
        # A decision at the very end stops nothing.
        while not self.decision and self._tested + 1 < len(self._stages) and self._next_is_whole():
            added = self._sums_of(self._stages[self._tested])
            self._sums = [before + more for before, more in zip(self._sums, added, strict=True)]
            self._tested += 1
            if self._rule.may_stop(self._rule.conclude(self._sums)[0]):
                self.decision = self._decision()

    def stages_before(self, block: Block) -> int:
        """How many have yet to be tested."""
        return self._stage_of[block] - self._tested

    def _next_is_whole(self) -> bool:
        return self._ended[self._tested] == len(self._stages[self._tested]) * len(self._lock.arms)

    def _sums_of(self, stage: Sequence[Block]) -> list[Numbers]:
        return [
            one.terms(*one.pairs(values, stage, self._lock)).sum(axis=0)
            for one, values in zip(self._rule.each, self._values, strict=True)
        ]

    def _decision(self) -> EarlyStop:
        blocks = [block for stage in self._stages[: self._tested] for block in stage]
        cases = tuple(dict.fromkeys(block.case for block in blocks))
        return EarlyStop(
            scope=self._scope,
            cases=cases,
            teams=len(cases) // self._lock.team.size if self._lock.team else None,
            repeats=max(block.repeat for block in blocks),
            planned=len(self._stages),
        )
