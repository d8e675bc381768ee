"""The runner's loop. Every kind of run goes through it: launch, observe, judge, write."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, NamedTuple, Protocol

from attrs import evolve

from harness.base.digests import sha256
from harness.base.errors import EvidenceError
from harness.integrity.approvals import lapsed
from harness.pins.collecting import PinSet
from harness.records.fields import now
from harness.records.plan import RunLimits
from harness.records.rows import Call, Ending, Observation, Row
from harness.rules.referee import Referee
from harness.rules.trials import NextCall, Trial, trial_of
from harness.runner.budget import Budget
from harness.runner.endings import with_ending
from harness.runner.executor import CallControl, CallSpec, Executor, spec_for
from harness.runner.pauses import Pauses, Stop
from harness.runner.schedule import Schedule, back_off
from harness.store.journal import LineTooLongError
from harness.store.open_run import OpenRun

if TYPE_CHECKING:
    from harness.runner.judging import Judging

# Time to kill a call and write its row, so that the run's clock stays inside its limit.
_WIND_DOWN_SECONDS = 0.1
# A time-out is not the agent's if it waited for the budget for more than this share of its time.
_FAIR_WAIT = 0.05
# The launch comes a little after the check of the approval.
_MOMENT = timedelta(seconds=0.25)


class Observer(Protocol):
    def began(self, judge: Referee, limits: RunLimits) -> None: ...

    def launched(self, call: Call) -> None: ...

    def recorded(self, row: Row) -> None: ...


class Finished(NamedTuple):
    call: Call
    control: CallControl
    result: Observation | Exception


# A call that has ended, or the name of a signal.
Inbox = SimpleQueue[Finished | str]


# What the machine, or another program on it, can do to a run. Any other error is a bug of ours.
MACHINE_ERRORS = (OSError, MemoryError, EvidenceError)


def cannot_go_on(error: Exception) -> Stop:
    why = (
        "it ran out of memory"
        if isinstance(error, MemoryError)
        else getattr(error, "strerror", None) or error
    )
    return Stop(f"the harness could not go on: {why}")


class Runner:
    def __init__(
        self,
        run: OpenRun,
        judge: Referee,
        budget: Budget,
        pin_set: PinSet,
        executor: Executor,
        observer: Observer,
        inbox: Inbox,
        judging: "Judging | None",
    ) -> None:
        self._judging = judging
        self._run, self._judge, self._pin_set = run, judge, pin_set
        self._executor, self._observer, self._inbox = executor, observer, inbox
        self._lock = judge.lock
        self._approval = run.signed[-1].predicate
        self._limits = self._approval.limits
        self._budget = budget
        self._schedule = Schedule(judge)
        self._pauses = Pauses(judge, self._limits)
        self._threads = ThreadPoolExecutor(self._lock.concurrency)
        self._in_flight: dict[Trial, CallControl] = {}
        self._stop: Stop | None = None
        self._epoch = time.monotonic() - judge.totals.seconds

    def run(self) -> Stop | None:
        """Returns why it was cut short, if it was."""
        self._observer.began(self._judge, self._limits)
        try:
            while self._in_flight or self._has_work():
                try:
                    while self._inbox.empty() and self._launch_next():
                        pass
                    self._handle_next_event()
                except MACHINE_ERRORS as error:
                    self._machine_failed(error)
        finally:
            self._stop_all(Ending("crash", "the harness failed"))
            self._threads.shutdown()
        return self._stop

    def _has_work(self) -> bool:
        return bool(self._schedule) and not (self._stop or self._judge.trials.ended_diagnostic)

    def _launch_next(self) -> bool:
        free_slots = self._lock.concurrency - len(self._in_flight)
        if not (self._has_work() and self._schedule.has_next(free_slots, self._in_flight)):
            return False
        self._run.restore_if_due()
        drift, vacant = self._drift(), self._executor.vacancy()
        # Read after all that can be slow: the call's line holds the very times that were checked.
        started, elapsed = now(), self._clock()
        self._stop = self._obstacle(started, elapsed) or (Stop(drift) if drift else None)
        if not (self._stop or vacant or self._in_flight):
            self._stop = Stop("no worker with the pinned programs is left")
        if self._stop or not vacant:
            return False
        self._launch(self._spec(self._schedule.take(), started, elapsed))
        return True

    def _obstacle(self, started: datetime, elapsed: float) -> Stop | None:
        if expired := lapsed(self._approval, started) or lapsed(self._approval, started + _MOMENT):
            return Stop(expired, "approval")
        number, approval = self._run.calls_journal.lines + 1, len(self._run.signed)
        spent = self._judge.totals.no_room(
            self._limits, approval, number, elapsed + 2 * _WIND_DOWN_SECONDS
        )
        return Stop(spent, "budget") if spent else None

    def _launch(self, spec: CallSpec) -> None:
        control, journalled = CallControl(), False
        try:
            try:
                self._threads.submit(self._perform, spec, control)
            except RuntimeError as error:  # no thread could be started
                raise OSError(error) from error
            self._run.append(spec.call)
            self._in_flight[trial_of(spec.call)] = control
            self._budget.open(spec.call)
            journalled = True
            self._observer.launched(spec.call)
        finally:
            control.release(journalled=journalled)

    def _perform(self, spec: CallSpec, control: CallControl) -> None:
        deadline = time.monotonic() + spec.seconds_left
        try:
            with self._executor.perform(spec, self._budget, control) as seen:
                if self._judging:
                    seen = self._judging.judged(seen, spec, deadline, self._budget, control)
                self._inbox.put(Finished(spec.call, control, seen))
        except Exception as error:
            self._inbox.put(Finished(spec.call, control, error))

    def _handle_next_event(self) -> None:
        """Wait for one thing to happen, and deal with it."""
        delay = self._schedule.seconds_to_wait() if self._has_work() else None
        if delay is None and not self._in_flight and self._inbox.empty():
            return
        try:
            event = self._inbox.get(timeout=delay)
        except Empty:
            return
        if isinstance(event, str):
            self._stop = Stop(f"stopped by {event}")
            self._stop_all(Ending("signal", f"stopped by {event}"))
        elif self._in_flight.get(trial := trial_of(event.call)) is event.control:
            del self._in_flight[trial]
            self._record(event.call, self._observation(event.result))
        elif isinstance(event.result, Exception) and not isinstance(event.result, MACHINE_ERRORS):
            raise event.result

    def _observation(self, seen: Observation | Exception) -> Observation:
        if isinstance(seen, MACHINE_ERRORS):
            return Observation(ending=self._machine_failed(seen))
        if isinstance(seen, Exception):
            raise seen
        # A command in place may rightly change its inputs.
        watches = all(arm.runtime.room == "fresh" for arm in self._lock.arms.values())
        if watches and (drift := self._drift()):
            return with_ending(seen, Ending("drift", drift))
        return seen

    def _record(self, call: Call, seen: Observation) -> None:
        costs, queued = self._budget.close(call)
        if seen.ending.cause == "seconds" and queued > _FAIR_WAIT * call.seconds_allowed:
            why = f"timed out after waiting {queued:.1f} seconds for other calls' reserves"
            seen = with_ending(seen, Ending("queue", why))
        try:
            self._run.append(row := self._judge.assemble(call, seen, costs, self._clock))
        except LineTooLongError:
            seen = with_ending(seen, Ending("room", "the call left more names than a row can hold"))
            seen = evolve(seen, outputs={}, patch=None, room=None, grading=None)
            self._run.append(row := self._judge.assemble(call, seen, costs, self._clock))
        following = self._budget.enter(call, row)
        self._observer.recorded(row)
        # A failure that a rescoring replays is neither retried nor waited out.
        if not self._lock.parent:
            self._plan_ahead(row, following)

    def _plan_ahead(self, row: Row, following: Trial | None) -> None:
        due = self._judge.trials.next_call(trial_of(row))
        delay = back_off(row, due.failures) if due else row.ending.retry_after or 0
        self._schedule.after(row, following, delay)
        if self._judge.early_stop:
            self._schedule.keep_only(lambda trial: self._judge.is_needed(trial, self._in_flight))
        pause = self._pauses.after(row, delay)
        self._stop = self._stop or pause
        if row.cause == "drift":
            self._stop_all(Ending("drift", row.reason))
        elif limit := self._judge.totals.held.over(self._limits):
            self._stop_all(Ending("budget", f"call {row.call} passed {limit}"))

    def _spec(self, trial: Trial, started: datetime, elapsed: float) -> CallSpec:
        due = self._judge.trials.next_call(trial) or NextCall()
        prompt = self._judge.prompt(trial, due)
        seconds_left = round(self._limits.seconds - elapsed - _WIND_DOWN_SECONDS, 6)
        call = Call(
            call=self._run.calls_journal.lines + 1,
            **trial._asdict(),
            attempt=due.attempt,
            submission=due.submission,
            started=started,
            worker=self._executor.assign(),
            input=due.input,
            team=self._lock.team_numbers.get(trial.case),
            round=due.round,
            handed=due.handed,
            elapsed=elapsed,
            seconds_allowed=min(self._lock.seconds_for(trial.case, trial.arm), seconds_left),
            approval=len(self._run.signed),
            rows_before=self._run.rows_journal.lines,
            prompt=sha256(prompt),
            served_as=self._approval.names_for(self._lock, trial.arm),
        )
        return spec_for(self._judge, call, prompt, seconds_left)

    def _clock(self) -> float:
        return max(round(time.monotonic() - self._epoch, 6), self._judge.totals.seconds)

    def _drift(self) -> str | None:
        changed = self._pin_set.drift()
        return f"a pin changed in mid-run: {changed[0]}" if changed else None

    def _machine_failed(self, error: Exception) -> Ending:
        self._stop = cannot_go_on(error)
        self._stop_all(ending := Ending("crash", self._stop.reason))
        return ending

    def _stop_all(self, ending: Ending) -> None:
        for control in self._in_flight.values():
            control.now(ending)
