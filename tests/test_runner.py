"""The loop and the budget, with a scripted source in place of agents and a clock that jumps."""

import threading
from contextlib import nullcontext
from datetime import timedelta
from types import SimpleNamespace

import pytest

from harness.base import ceilings
from harness.integrity.layout import Layout
from harness.records.fields import now
from harness.records.formats import load_lock
from harness.records.rows import Call, Ending, Observation, Request, Tokens
from harness.rules.referee import Referee
from harness.rules.run_files import RunFiles
from harness.runner.budget import Budget, Margins
from harness.runner.pacing import Clock
from harness.runner.session import Options, run_plan
from harness.runner.sources import Source
from support import PLAN, cases


class JumpingClock(Clock):
    """It stands still, except that a wait with a limit passes at once."""

    def __init__(self):
        self.seconds, self.waits, self._began = 0.0, [], now()

    def monotonic(self):
        return self.seconds

    def now(self):
        return self._began + timedelta(seconds=self.seconds)

    def wait(self, inbox, seconds):
        if seconds is None:
            return inbox.get(timeout=60)
        self.waits.append(seconds)
        self.seconds += seconds
        return None


class Scripted(Source):
    def __init__(self, ending_of):
        self._ending_of = ending_of

    def observe(self, spec, coordinator, control):
        control.await_release()
        ending = self._ending_of(spec.call) or Ending("finished", exit_code=0)
        return nullcontext(Observation(ending=ending, answer="8080", seconds=0, reported=Tokens()))

    def close(self):
        pass


def run(shop, ending_of, clock=None, count=1, **plan):
    shop.corpus(cases(count))
    shop.plan(kind="study", **plan)
    shop.approve()
    options = Options(source=lambda *_: Scripted(ending_of), clock=clock or JumpingClock())
    return run_plan(Layout(shop.root, shop.root), shop.root / PLAN, shop.key, options, resume=False)


def test_each_retry_waits_twice_as_long_and_at_least_as_long_as_the_provider_asks(shop):
    failures = {
        n: Ending("provider", "failed", retry_after=40 if n == 3 else None) for n in (1, 2, 3)
    }
    clock = JumpingClock()
    result = run(shop, lambda call: failures.get(call.call), clock, retries=3)
    assert (result.complete, clock.waits) == (True, [0.5, 1.0, 40])
    assert [(row["attempt"], row["counted"]) for row in shop.rows()] == [
        (1, False),
        (2, False),
        (3, False),
        (4, True),
    ]


def test_a_wait_longer_than_the_run_has_left_pauses_it_at_once(shop):
    clock = JumpingClock()
    busy = Ending("provider", "busy", retry_after=200)
    result = run(shop, lambda _: busy, clock, retries=1, limits={"seconds": 100})
    assert (result.sealed, clock.waits, len(shop.rows())) == (False, [], 1)


@pytest.mark.parametrize(
    ("seconds_a_call", "limit", "calls", "raises_limits"),
    [(40, 100, 3, True), (10 * 86_400, 1e9, 1, False)],
    ids=["its time is up", "its approval lapses"],
)
def test_no_call_is_launched_once(shop, seconds_a_call, limit, calls, raises_limits):
    clock = JumpingClock()

    def slow(call):
        clock.seconds += seconds_a_call

    result = run(shop, slow, clock, count=5, limits={"seconds": limit})
    assert (result.sealed, len(shop.rows())) == (False, calls)
    assert result.next_steps[0].endswith("--extend") != raises_limits


def test_failures_in_a_row_pause_a_run_and_one_success_starts_the_count_again(shop):
    most = ceilings.FAILURES_IN_A_ROW
    result = run(
        shop,
        lambda call: None if call.call == most else Ending("runtime", "crashed"),
        count=3 * most,
        limits={"calls": 3 * most},
    )
    assert (result.sealed, len(shop.rows())) == (False, 2 * most)


def test_as_many_calls_run_at_once_as_the_plan_says_and_no_more(shop):
    together = threading.Barrier(3, timeout=60)

    def meet(call):
        together.wait()

    assert run(shop, meet, count=9, concurrency=3).complete
    in_flight = [call["call"] - call["rows_before"] for call in shop.journal("calls")]
    assert max(in_flight) == 3


@pytest.fixture
def budget(shop):
    """A budget of 1,000 tokens, 600 of them for one call, with two calls open."""
    limits = {"tokens": 1000, "tokens_per_call": 600, "requests_per_call": 3}
    shop.plan(limits=limits, runtime={"model": "m"}, provider={"url": "http://127.0.0.1:9/v1"})
    shop.cli("freeze", PLAN)
    lock = load_lock((shop.root / "plans/p.lock.json").read_bytes(), "the lock")
    journal = []
    referee = Referee(lock, RunFiles(lock, {}, None))
    budget = Budget(SimpleNamespace(append=journal.append), referee, lock.limits.budget, Margins())
    place = {"case": "c", "arm": "default", "repeat": 1, "step": 1, "attempt": 1, "submission": 1}
    times = {"started": now(), "elapsed": 0, "seconds_allowed": 1}
    for number in (1, 2):
        budget.open(Call(call=number, **place, **times, approval=1, rows_before=0, prompt=""))
    budget.journal = journal
    return budget


def request(event, call, tokens, number=1):
    return Request(call=call, request=number, event=event, model="m", tokens=Tokens(input=tokens))


def spend(budget, call, reserved, used):
    number = budget.reserve(request("reserved", call, reserved))
    budget.settle(request("answered", call, used, number))


@pytest.mark.parametrize(
    ("spent", "wanted", "cause"),
    [
        ([], 601, "allowance"),
        ([(1, 300)], 301, "tokens"),
        ([(1, 1)] * 3, 1, "requests"),
        ([(2, 600)], 401, "budget"),
    ],
)
def test_a_request_that_can_never_fit_is_refused_and_leaves_no_line(budget, spent, wanted, cause):
    for call, tokens in spent:
        spend(budget, call, tokens, tokens)
    assert budget.reserve(request("reserved", 1, wanted)).cause == cause
    assert len(budget.journal) == 2 * len(spent)


def test_a_request_waits_for_the_reserve_of_another_call_to_be_released(budget):
    assert budget.reserve(request("reserved", 1, 600)) == 1
    waiting = threading.Thread(target=budget.reserve, args=[request("reserved", 2, 600)])
    waiting.start()
    waiting.join(0.2)
    assert len(budget.journal) == 1
    budget.settle(request("answered", 1, 100))
    waiting.join(60)
    assert [(line.call, line.event) for line in budget.journal] == [
        (1, "reserved"),
        (1, "answered"),
        (2, "reserved"),
    ]


def test_a_model_that_billed_over_its_reserve_gets_twice_the_excess_from_then_on(budget):
    spend(budget, 1, reserved=100, used=130)
    budget.reserve(request("reserved", 2, 100))
    assert budget.journal[-1].tokens.input == 160
