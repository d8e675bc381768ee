"""Keeping an agent's finished work safe while it is graded."""

from collections.abc import Callable

from attrs import evolve

from harness.calls.endings import with_ending
from harness.records.lock import Lock
from harness.records.rows import Call, Observation, Row
from harness.rules.calls.causes import GRADING_FAILED, LEAVE_WORK_UNGRADED, THE_AGENTS_OWN, VOID
from harness.rules.referee import Referee
from harness.runner.secrets import SecretWatch
from harness.store.open_run import OpenRun

_NEEDS_ITS_CONTAINER = "the grade needs the agent's own container, so the agent must run again"


class WorkKeeper:
    def __init__(
        self,
        run: OpenRun,
        referee: Referee,
        secrets: SecretWatch,
        has_drifted: Callable[[], object],
    ) -> None:
        self._run, self._referee, self._secrets = run, referee, secrets
        self._has_drifted = has_drifted
        # By call: the work that is being graded.
        self._saved: dict[int, Observation] = {}

    def save(self, call: Call, work: Observation) -> None:
        """Called in the call's own thread, just before its grader or its judge."""
        if not self._referee.trials.keeps_work or call.continues or call.call in self._saved:
            return
        # After a crash nothing could show any more that the pins held while the agent ran.
        if work.ending.cause in THE_AGENTS_OWN and not self._has_drifted():
            self._saved[call.call] = work
            self._run.save_work(call.call, work)
            self._secrets.take_work(call.call, work)

    def with_its_work(self, call: Call, seen: Observation) -> Observation:
        """The observation for a call's row."""
        work = self._saved.get(call.call) or self._referee.trials.stored_work(call)
        if call.origin and call.origin.reused and seen.ending.cause in GRADING_FAILED:
            work = self._referee.reused.evidence(call.arm, call.origin)
        return with_ungraded_work(self._referee.lock, call, seen, work)

    def row_is_written(self, row: Row) -> None:
        self._secrets.take(row)
        if self._saved.pop(row.call, None):
            self._run.saved_work.discard(row.call)


def with_ungraded_work(
    lock: Lock, call: Call, seen: Observation, work: Observation | None
) -> Observation:
    """What was seen, with the stored work that it may have lost, if that still lacks its grade."""
    if work is None:
        return seen
    ending = seen.ending
    whole = evolve(with_ending(work, ending), grading=seen.grading, judgement=seen.judgement)
    if ending.cause not in LEAVE_WORK_UNGRADED:
        return whole
    if ending.cause in VOID and not lock.can_be_regraded(call.case):
        whole = with_ending(
            whole, evolve(ending, detail=f"{ending.detail}; {_NEEDS_ITS_CONTAINER}")
        )
    return evolve(whole, agent_ending=work.ending)
