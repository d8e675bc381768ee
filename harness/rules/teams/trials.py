"""`team-trials-v1`: a team's members take turns, and each one's last round is its result.

A failed or interrupted turn is taken again, as any call is. A member whose turn fails for good
has that failure as its result, and the others go on without it.
"""

from collections import deque
from collections.abc import Iterator

from harness.records.lock import Lock
from harness.records.rows import Call, Cause, Row
from harness.rules.calls.causes import THE_AGENTS_OWN
from harness.rules.run_files import RunFiles
from harness.rules.runs.schedule import Trials
from harness.rules.teams.hand_overs import handed_on
from harness.rules.trials import Block, NextCall, Trial, trial_of

# A member's trial, with what its next call must look like.
_Waiting = deque[tuple[Trial, NextCall]]


class TeamTrials(Trials):
    first_call = NextCall(round=1)

    def __init__(self, lock: Lock, run_files: RunFiles) -> None:
        super().__init__(lock, run_files)
        self.first_cases = dict.fromkeys(team[0] for team in lock.teams)
        # For each team that is under way, by its first trial: those whose turn it is not.
        self._others: dict[Trial, _Waiting] = {}

    def stages(self) -> list[list[Block]]:
        return [
            [Block(case, first.repeat) for first in stage for case in self.lock.members(first.case)]
            for stage in super().stages()
        ]

    def fixed_order(self) -> Iterator[Trial] | None:
        if (firsts := super().fixed_order()) is None:
            return None
        return (trial for first in firsts for trial in self._team_of(first))

    def counts(self, call: Call, cause: Cause, *, may_submit_again: bool) -> bool:
        goes_on = cause in THE_AGENTS_OWN and call.round != self.lock.rounds
        return not goes_on and super().counts(call, cause, may_submit_again=may_submit_again)

    def following(self, row: Row, again: NextCall | None) -> tuple[Trial, NextCall] | None:
        trial = trial_of(row)
        if again and row.cause not in THE_AGENTS_OWN:
            return trial, again
        first, others = self._team_of(trial)[0], self._others_than(trial)
        self._others.pop(first, None)
        folder, number = handed_on(row, row.cause), row.round or 1
        if again:
            left = again._replace(input=row.room, handed=folder) if folder else again
            others.append((trial, left._replace(round=number + 1)))
        if not others:
            return None
        self._others[first], (member, due) = others, others.popleft()
        is_shared = self.lock.arms[row.arm].scratchpad == "shared"
        return member, due._replace(handed=folder or row.handed) if is_shared else due

    def calls_left(self, trial: Trial) -> int:
        others = (due for _, due in self._others_than(trial))
        calls = filter(None, (self.next_call(trial), *others))
        return sum(self.lock.rounds - (due.round or 1) + 1 for due in calls)

    def _others_than(self, trial: Trial) -> _Waiting:
        first, *later = self._team_of(trial)
        others = self._others.get(first)
        return deque((member, self.first_call) for member in later) if others is None else others

    def _team_of(self, trial: Trial) -> list[Trial]:
        return [trial._replace(case=case) for case in self.lock.members(trial.case)]
