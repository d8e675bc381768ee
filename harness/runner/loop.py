"""The runner's loop. Every kind of run goes through it: launch, observe, judge, write."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from queue import Empty, SimpleQueue
from typing import Literal, NamedTuple, Protocol

from attrs import evolve

from harness import ceilings
from harness.digests import sha256
from harness.freeze.pins import PinSet
from harness.judge.ruling import Judge
from harness.judge.trials import NextCall, Trial, trial_of
from harness.records.fields import now
from harness.records.plan import RunLimits
from harness.records.rows import Call, Ending, Observation, Row
from harness.runner.budget import Budget
from harness.runner.executor import CallControl, CallSpec, Executor, spec_for
from harness.runner.schedule import Schedule, back_off
from harness.store.open_run import OpenRun
from harness.trust.approvals import lapsed

# Time to kill a call and write its row, so that the run's clock stays inside its limit.
_WIND_DOWN_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 600
# A time-out is not the agent's if it waited for the budget for more than this share of its time.
_FAIR_WAIT = 0.05
# The launch comes a little after the check of the approval.
_MOMENT = timedelta(seconds=0.25)


class Stop(NamedTuple):
    """Why no more calls are launched. `mend` is what the user must do before resuming."""

    reason: str
    mend: Literal["budget", "approval", "plan"] | None = None


class Observer(Protocol):
    def began(self, judge: Judge, budget: RunLimits) -> None: ...

    def launched(self, call: Call) -> None: ...

    def recorded(self, row: Row) -> None: ...


class Finished(NamedTuple):
    call: Call
    result: Observation | Exception


# A call that has ended, or the name of a signal.
Inbox = SimpleQueue[Finished | str]


class Runner:
    def __init__(
        self,
        run: OpenRun,
        judge: Judge,
        pin_set: PinSet,
        executor: Executor,
        observer: Observer,
        inbox: Inbox,
    ) -> None:
        self._run, self._judge, self._pin_set = run, judge, pin_set
        self._executor, self._observer, self._inbox = executor, observer, inbox
        self._lock = judge.lock
        self._approval = run.signed[-1].predicate
        self._budget = self._approval.limits
        self._shared_budget = Budget(run, judge, self._budget)
        self._schedule = Schedule(judge.trials.waiting())
        self._threads = ThreadPoolExecutor(self._lock.concurrency)
        self._flying: dict[int, CallControl] = {}
        self._failures_in_a_row = 0
        self._stop: Stop | None = None
        self._epoch = time.monotonic() - judge.totals.seconds

    def run(self) -> Stop | None:
        """Returns why it stopped early, if it did."""
        self._observer.began(self._judge, self._budget)
        try:
            while self._flying or self._has_work():
                while self._inbox.empty() and self._may_launch():
                    self._launch(self._schedule.take())
                self._attend()
        finally:
            self._control_all(Ending("crash", "the harness failed"))
            self._threads.shutdown()
        return self._stop

    def _has_work(self) -> bool:
        return bool(self._schedule) and not (self._stop or self._judge.trials.ended_diagnostic)

    def _may_launch(self) -> bool:
        free_seats = self._lock.concurrency - len(self._flying)
        if not (self._has_work() and self._schedule.has_next(free_seats)):
            return False
        self._stop = self._obstacle()
        if self._stop:
            return False
        vacant = self._executor.vacancy()
        if not vacant and not self._flying:
            self._stop = Stop("no worker with the pinned programs is left")
        return vacant

    def _obstacle(self) -> Stop | None:
        if expired := lapsed(self._approval, now() + _MOMENT):
            return Stop(expired, "approval")
        elapsed = self._clock() + 2 * _WIND_DOWN_SECONDS
        next_call, approval = self._run.calls.lines + 1, len(self._run.signed)
        if spent := self._judge.totals.no_room(self._budget, approval, next_call, elapsed):
            return Stop(spent, "budget")
        return Stop(drift) if (drift := self._drift()) else None

    def _launch(self, trial: Trial) -> None:
        spec, control, journalled = self._spec(trial), CallControl(), False
        self._threads.submit(self._perform, spec, control)
        try:
            self._run.append(spec.call)
            self._flying[spec.call.call] = control
            self._shared_budget.open(spec.call)
            journalled = True
            self._observer.launched(spec.call)
        except OSError as error:
            self._disk_failed(error)
        finally:
            control.release(journalled=journalled)

    def _perform(self, spec: CallSpec, control: CallControl) -> None:
        try:
            with self._executor.perform(spec, self._shared_budget, control) as seen:
                self._inbox.put(Finished(spec.call, seen))
        except Exception as error:
            self._inbox.put(Finished(spec.call, error))

    def _attend(self) -> None:
        """Wait for one thing to happen, and deal with it."""
        rest = self._schedule.seconds_to_rest() if self._has_work() else None
        if rest is None and not self._flying and self._inbox.empty():
            return
        with suppress(Empty):
            event = self._inbox.get(timeout=rest)
            if isinstance(event, str):
                self._stop = Stop(f"stopped by {event}")
                self._control_all(Ending("signal", f"stopped by {event}"))
                return
            if self._flying.pop(event.call.call, None) is None:
                return  # its line was never written, so it was never launched
            try:
                self._record(event.call, self._observation(event.result))
            except OSError as error:
                self._disk_failed(error)

    def _observation(self, seen: Observation | Exception) -> Observation:
        if isinstance(seen, OSError):
            self._disk_failed(seen)
            return Observation(
                ending=Ending("crash", f"the harness failed: {seen.strerror or seen}")
            )
        if isinstance(seen, Exception):
            raise seen
        # A command in place may rightly change its inputs.
        watches = all(arm.runtime.room == "fresh" for arm in self._lock.arms.values())
        if watches and (drift := self._drift()):
            return evolve(seen, ending=Ending("drift", drift, seen.ending.exit_code))
        return seen

    def _record(self, call: Call, seen: Observation) -> None:
        costs, queued = self._shared_budget.close(call)
        if seen.ending.cause == "seconds" and queued > _FAIR_WAIT * call.seconds_allowed:
            why = f"timed out after waiting {queued:.1f} seconds for other calls' reserves"
            seen = evolve(seen, ending=Ending("queue", why, seen.ending.exit_code))
        row = self._judge.assemble(call, seen, costs, self._clock)
        self._run.append(row)
        following = self._shared_budget.enter(call, row)
        self._observer.recorded(row)
        self._plan_ahead(row, following)

    def _plan_ahead(self, row: Row, following: Trial | None) -> None:
        standing = self._judge.trials.standing(trial_of(row))
        rest = back_off(row, standing.failures) if standing else row.ending.retry_after or 0
        self._schedule.after(row, following, rest)
        failed = row.outcome not in ("completed", "limit")
        self._failures_in_a_row = self._failures_in_a_row + 1 if failed else 0
        self._stop = self._stop or self._stop_after(row, rest)
        if row.cause == "drift":
            self._control_all(Ending("drift", row.reason))
        elif limit := self._judge.totals.held.over(self._budget):
            self._control_all(Ending("budget", f"call {row.call} passed {limit}"))

    def _stop_after(self, row: Row, rest: float) -> Stop | None:
        reason, totals = f"call {row.call}: {row.reason}", self._judge.totals
        if totals.held.over(self._budget):
            return Stop(totals.passed(self._budget)[0], "budget")
        if row.cause in ("budget", "allowance"):
            return Stop(reason, "budget" if row.cause == "budget" else "plan")
        if row.cause == "drift":
            return Stop(reason)
        if row.cause == "quota":
            return Stop(f"the provider's quota is exhausted ({reason})")
        if self._failures_in_a_row >= ceilings.FAILURES_IN_A_ROW:
            return Stop(f"{self._failures_in_a_row} calls failed in a row ({reason})")
        if rest > min(_LONGEST_WAIT_SECONDS, self._budget.seconds - self._clock()):
            return Stop(f"the next try must wait {rest:g} seconds ({reason})")
        return None

    def _spec(self, trial: Trial) -> CallSpec:
        standing = self._judge.trials.standing(trial) or NextCall()
        prompt = self._judge.prompt(trial, standing)
        elapsed = self._clock()
        seconds_left = max(self._budget.seconds - elapsed - _WIND_DOWN_SECONDS, 0.001)
        call = Call(
            call=self._run.calls.lines + 1,
            **trial._asdict(),
            attempt=standing.attempt,
            submission=standing.submission,
            started=now(),
            worker=self._executor.assign(),
            input=standing.input,
            elapsed=elapsed,
            seconds_allowed=min(self._lock.limits.seconds_per_call, round(seconds_left, 6)),
            approval=len(self._run.signed),
            rows_before=self._run.rows.lines,
            prompt=sha256(prompt),
        )
        return spec_for(self._judge, call, prompt, max(seconds_left, call.seconds_allowed))

    def _clock(self) -> float:
        return round(time.monotonic() - self._epoch, 6)

    def _drift(self) -> str | None:
        changed = self._pin_set.drift()
        return f"a pin changed in mid-run: {changed[0]}" if changed else None

    def _disk_failed(self, error: OSError) -> None:
        self._stop = Stop(f"the harness could not go on: {error.strerror or error}")
        self._control_all(Ending("crash", self._stop.reason))

    def _control_all(self, ending: Ending) -> None:
        for control in self._flying.values():
            control.now(ending)
