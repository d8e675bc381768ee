"""`team-trials-v1`: a team's members take turns, and each one's last round is its result.

A failed or interrupted turn is taken again, as any call is. A member whose turn fails for good
has that failure as its result, and the others go on without it.
"""

from collections import deque
from collections.abc import Iterator

from harness.records.lock import Lock
from harness.records.rows import Call, Cause, Observation, Row
from harness.rules.calls.causes import THE_AGENTS_OWN
from harness.rules.revisions import class_in_force
from harness.rules.run_files import RunFiles
from harness.rules.runs.schedule import Trials
from harness.rules.stored_work import TrialsKeepingWork
from harness.rules.teams.hand_overs import as_a_turn, guarantees_of_turns, handed_on
from harness.rules.teams.turns import Turns
from harness.rules.trials import Block, Exchange, NextCall, Trial, trial_of

# Members' trials in the order of their turns, each with what its next call must look like.
_Queue = deque[tuple[Trial, NextCall]]


class TeamTrials(Trials):
    first_call = NextCall(round=1)

    def __init__(self, lock: Lock, run_files: RunFiles) -> None:
        super().__init__(lock, run_files)
        self.is_depth_first = True
        self.first_cases = dict.fromkeys(team[0] for team in lock.teams)
        self._turns: Turns = class_in_force(lock, "turns")(lock, run_files)
        # For each team that is under way, by its first trial: the members whose turn it is not.
        self._queues: dict[Trial, _Queue] = {}

    def next_call(self, trial: Trial) -> NextCall | None:
        due = super().next_call(trial)
        return None if due is None else as_a_turn(self.lock, trial.case, due)

    def calls_left(self, trial: Trial) -> int:
        calls = [self.next_call(trial), *(due for _, due in self._queue_behind(trial))]
        return sum(self.lock.rounds - (due.round or 1) + 1 for due in calls if due)

    def counts(self, call: Call, cause: Cause, *, may_submit_again: bool) -> bool:
        if cause in THE_AGENTS_OWN and call.round != self.lock.rounds:
            return False
        return super().counts(call, cause, may_submit_again=may_submit_again)

    def enter(self, row: Row) -> Trial | None:
        self._turns.enter(row)
        return super().enter(row)

    def following(self, row: Row, again: NextCall | None) -> tuple[Trial, NextCall] | None:
        trial = trial_of(row)
        if again and row.cause not in THE_AGENTS_OWN:
            return trial, again  # the same turn is taken again

        team, queue = self._team_of(trial)[0], self._queue_behind(trial)
        folder = handed_on(row, row.cause)
        if again:  # the member has another round to go
            if folder:
                again = again._replace(input=row.room, handed=folder)
            queue.append((trial, again._replace(round=(row.round or 1) + 1)))
        if not queue:
            self._queues.pop(team, None)
            return None

        self._queues[team] = queue
        member, due = queue.popleft()
        if self.lock.arms[row.arm].scratchpad == "shared":
            due = due._replace(handed=folder or row.handed)
        return member, due

    def exchange(self, call: Call, seen: Observation, cause: Cause) -> Exchange:
        return Exchange(self._turns.of(call, seen, cause))

    def fixed_order(self) -> Iterator[Trial] | None:
        if (firsts := super().fixed_order()) is None:
            return None
        return (trial for first in firsts for trial in self._team_of(first))

    def guarantees(self) -> tuple[str, ...]:
        return guarantees_of_turns(self.lock)

    def stages(self) -> list[list[Block]]:
        return [
            [Block(case, first.repeat) for first in stage for case in self.lock.members(first.case)]
            for stage in super().stages()
        ]

    def _queue_behind(self, trial: Trial) -> _Queue:
        """The members that wait while it is this trial's turn."""
        first, *later = self._team_of(trial)
        if first in self._queues:
            return self._queues[first]
        return deque((member, self.first_call) for member in later)

    def _team_of(self, trial: Trial) -> list[Trial]:
        return [trial._replace(case=case) for case in self.lock.members(trial.case)]


class TeamTrialsKeepingWork(TeamTrials, TrialsKeepingWork):
    """`team-trials-v2`: the turns of `team-trials-v1`, with the stored work of `trials-v2`."""
