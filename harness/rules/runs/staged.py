"""A schedule that wraps another, and tests the results after each stage.

A stage is never tested before all the earlier ones are whole. So which calls happen to end first,
and where a run was resumed, cannot move a decision.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from harness.records.lock import Lock
from harness.records.rows import Call, Cause, Observation, Place, Row
from harness.rules.trials import Block, Exchange, NextCall, Schedule, Trial, block_of

# For each seat. Fewer would leave seats empty behind a slow call, and more would waste calls.
_TRIALS_AHEAD = 4


class Staged(Schedule):
    is_depth_first = has_stages = True

    def __init__(self, lock: Lock, planned: Schedule, stages: Sequence[Sequence[Block]]) -> None:
        self.lock, self.planned, self.blocks_by_stage = lock, planned, stages
        self.keeps_work = planned.keeps_work
        self.stage_of = {block: number for number, stage in enumerate(stages) for block in stage}
        self.stages_tested = 0
        # By stage and arm: how many of its blocks have ended.
        self._ended: Counter[tuple[int, str]] = Counter()

    def take(self, row: Row) -> None:
        """Take in a row's results, and test each stage that is now whole."""
        raise NotImplementedError

    def is_whole(self, stage: int, arms: Collection[str]) -> bool:
        return all(self._ended[stage, arm] == len(self.blocks_by_stage[stage]) for arm in arms)

    def outruns(self, trial: Trial, arms: int) -> bool:
        """Whether a trial is too far ahead of the next stage to test, with so many arms running."""
        stages_ahead = self.stage_of[block_of(trial)] - self.stages_tested
        # The cases of a team are called one after another, so between them they take one seat.
        seats = len(self.stage_of) // len(self.blocks_by_stage) // self.lock.cases_per_unit
        return stages_ahead * seats * arms > _TRIALS_AHEAD * self.lock.concurrency

    def waiting(self) -> Iterator[Trial]:
        return filter(self.is_needed, self.planned.waiting())

    def enter(self, row: Row) -> Trial | None:
        following = self.planned.enter(row)
        self.settled = self.planned.settled
        self.outage = self.planned.outage
        self.ended_diagnostic = self.planned.ended_diagnostic
        if following is None:  # nothing more follows in this arm of the row's case or team
            self._ended[self.stage_of[block_of(row)], row.arm] += self.lock.cases_per_unit
        self.take(row)
        return following

    def ungraded(self) -> list[Trial]:
        return list(filter(self.is_needed, self.planned.ungraded()))

    def next_call(self, trial: Trial) -> NextCall | None:
        return self.planned.next_call(trial)

    def calls_left(self, trial: Trial) -> int:
        return self.planned.calls_left(trial)

    def counts(self, call: Call, cause: Cause, *, may_submit_again: bool) -> bool:
        return self.planned.counts(call, cause, may_submit_again=may_submit_again)

    def awaits_grade(self, place: Place, seen: Observation, cause: Cause) -> bool:
        return self.planned.awaits_grade(place, seen, cause)

    def stored_work(self, place: Place) -> Observation | None:
        return self.planned.stored_work(place)

    def exchange(self, call: Call, seen: Observation, cause: Cause) -> Exchange:
        return self.planned.exchange(call, seen, cause)

    def fixed_order(self) -> Iterator[Trial] | None:
        return self.planned.fixed_order()
