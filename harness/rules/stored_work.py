"""The revisions under which an agent's stored work outlasts whatever befalls its grading.

A row with an `agent_ending` holds work that has no grade yet. The next call of its trial
`continues` it: that call launches no agent, and its row has the same evidence and a new grade.
"""

from attrs import evolve

from harness.base.errors import EvidenceError
from harness.records.codec import fields_of
from harness.records.lock import Lock
from harness.records.rows import Call, Cause, Charge, Observation, Place, Row, Usage
from harness.rules.calls.causes import GRADING_FAILED, LEAVE_WORK_UNGRADED
from harness.rules.calls.cost import Cost, Costs, RequestCosts
from harness.rules.calls.outcome import CallOutcome, Outcomes
from harness.rules.run_files import RunFiles
from harness.rules.runs.schedule import Trials
from harness.rules.trials import Trial, trial_of


def tries_at_grading(lock: Lock) -> int:
    """How often a grader or a judge is tried on one piece of work before the run pauses for it."""
    return 1 + max(lock.retries, 1)


class TrialsKeepingWork(Trials):
    """`trials-v2`: as `trials-v1`, but a trial whose work awaits a grade needs only that grade."""

    keeps_work = True

    def __init__(self, lock: Lock, run_files: RunFiles) -> None:
        super().__init__(lock, run_files)
        # By the call that launched the agent: its work, as the agent left it.
        self._work: dict[int, Observation] = {}
        # By the same call: why each try so far has left that work with no grade.
        self._causes: dict[int, list[Cause]] = {}

    def awaits_grade(self, place: Place, seen: Observation, cause: Cause) -> bool:
        failed_a_check = cause != seen.ending.cause
        if seen.agent_ending is None or failed_a_check or cause not in LEAVE_WORK_UNGRADED:
            return False
        if cause in GRADING_FAILED and self.lock.kind == "diagnostic":
            return False  # the failure is what a diagnostic is there to find
        earlier = self._causes.get(place.continues or 0, [])
        if cause == "drift" and "drift" in earlier:
            return False  # it may be the work itself that changes a pin whenever it is graded
        if cause in GRADING_FAILED and self.lock.early_scope:
            # No early stop can be decided past this trial, so it gets only two sessions' tries.
            failures = 1 + sum(one in GRADING_FAILED for one in earlier)
            if failures >= 2 * tries_at_grading(self.lock):
                return False
        return self.lock.can_be_regraded(place.case)

    def stored_work(self, place: Place) -> Observation | None:
        return self._work.get(place.continues or 0)

    def ungraded(self) -> list[Trial]:
        return [trial for trial, due in self._under_way.items() if due.continues]

    def enter(self, row: Row) -> Trial | None:
        trial = trial_of(row)
        if self.awaits_grade(row, row, row.cause):
            self._await_grade(trial, row)
            return trial
        if row.continues:
            del self._work[row.continues], self._causes[row.continues]
            self._under_way[trial] = self._under_way[trial]._replace(continues=None)
        return super().enter(row)

    def _await_grade(self, trial: Trial, row: Row) -> None:
        assert row.agent_ending is not None
        launch = row.continues or row.call
        work = evolve(Observation(**fields_of(row, Observation)), ending=row.agent_ending)
        self._work[launch] = evolve(work, agent_ending=None, grading=None, judgement=None)
        self._causes.setdefault(launch, []).append(row.cause)
        self.outage = None
        self._note_started(row)
        called = self._under_way.get(trial, self.first_call)
        self._under_way[trial] = called._replace(attempt=row.attempt + 1, continues=launch)


class OutcomesOfStoredWork(Outcomes):
    """`outcome-v2`: as `outcome-v1`, but stored work is held to the terms of its own launch."""

    def __init__(self, lock: Lock, run_files: RunFiles) -> None:
        super().__init__(lock, run_files)
        # By the call that launched the agent: its allowance, and the ids that it had repeated.
        self._launches: dict[int, tuple[float, tuple[str, ...] | None]] = {}

    def of(
        self, call: Call, seen: Observation, usage: Usage | None
    ) -> tuple[CallOutcome, str | None]:
        if call.continues not in self._launches:
            return super().of(call, seen, usage)
        allowed, repeated = self._launches[call.continues]
        outcome, why = super().of(evolve(call, seconds_allowed=allowed), seen, usage)
        return outcome._replace(repeated_ids=repeated), why

    def enter(self, call: Call, row: Row) -> None:
        super().enter(call, row)
        if row.agent_ending:
            self._launches[row.call] = call.seconds_allowed, row.repeated_ids


class CostsOfStoredWork(Costs):
    """`cost-v2`: as `cost-v1`, but stored work keeps its usage, and is charged only once."""

    def __init__(self, lock: Lock, run_files: RunFiles) -> None:
        super().__init__(lock, run_files)
        self._usage: dict[int, Usage | None] = {}

    def of_agent(self, call: Call, seen: Observation, requests: RequestCosts | None) -> Cost:
        if call.continues is None:
            return super().of_agent(call, seen, requests)
        if requests and requests.requests:
            message = f"call {call.call} launched no agent, but has an agent's requests"
            raise EvidenceError(message, code="request-without-agent")
        return Cost(self._usage.get(call.continues), Charge(tokens=0, usd=0.0))

    def seconds(self, call: Call, seen: Observation) -> float:
        return 0 if call.continues else super().seconds(call, seen)

    def enter(self, row: Row) -> None:
        if row.agent_ending:
            self._usage[row.call] = row.usage
