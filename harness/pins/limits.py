"""The limits that a plan leaves out. They are generous, and only stop a call that runs away."""

import math
from collections.abc import Sequence
from typing import Any

from attrs import evolve

from harness.plans.plan_file import UNLISTED, PlanFile
from harness.records.codec import fields_of
from harness.records.corpus import Case
from harness.records.lock import Lock
from harness.records.plan import Limits, StatedLimits

ON_A_CALL = {"seconds_per_call": 1_200.0, "tokens_per_call": 10_000_000}
_ALWAYS_SET = ("calls", "seconds", "seconds_per_call", "tokens", "usd")
# For making a room and storing it, beside the time of the agent and of its grading.
_SECONDS_AROUND_A_CALL = 120
_MOST_SECONDS = 1e9


def left_out(stated: StatedLimits) -> tuple[str, ...]:
    """A plan that states every other limit means to have none on a call's tokens."""
    names = [name for name in _ALWAYS_SET if getattr(stated, name) is None]
    if names and stated.tokens_per_call is None:
        names.append("tokens_per_call")
    return tuple(names)


def as_in(stated: StatedLimits, lock: Lock) -> Limits:
    """The plan's limits, with a lock's in the place of those that it leaves out."""
    settled = {name: getattr(lock.limits, name) for name in left_out(stated)}
    return Limits(**fields_of(stated, Limits) | settled)


def on_each_call(file: PlanFile, earlier: Lock | None) -> Limits:
    """With those on a call as an `earlier` lock has them. `for_the_run` then sets the others."""
    stated = file.plan.limits
    usual: dict[str, Any] = {
        **ON_A_CALL,
        "calls": 1,
        "seconds": 1.0,
        "tokens": 1,
        "usd": "unpriced",
    }
    if not all(map(file.provider_of, file.plan.arms or [UNLISTED])):
        # With no gateway a call that crashes is charged its allowance, which could be the budget.
        usual["tokens_per_call"] = None
    elif isinstance(stated.tokens, int):
        usual["tokens_per_call"] = min(ON_A_CALL["tokens_per_call"], stated.tokens)
    if earlier:
        usual |= {name: getattr(earlier.limits, name) for name in ON_A_CALL}
    return Limits(**fields_of(stated, Limits) | {name: usual[name] for name in left_out(stated)})


def for_the_run(lock: Lock, cases: Sequence[Case]) -> Limits:
    """Room for every submission and retry, and for calls that are interrupted."""
    limits, derived = lock.limits, lock.derived_limits
    graders = [case.grader for case in cases if case.grader]
    submissions = max((grader.submissions for grader in graders), default=1)
    needed = lock.least_calls * (submissions + lock.retries)
    if "calls" in derived:
        limits = evolve(limits, calls=needed + max(needed // 5, 4 * lock.concurrency))
    if "seconds" in derived:
        working = max(lock.seconds_for(case, arm) for case in lock.prompts for arm in lock.arms)
        grading = max((grader.seconds for grader in graders), default=0)
        judging = lock.judge.seconds if lock.judge else 0
        # A call may wait as long again for a busy provider.
        each = 2 * working + grading + judging + _SECONDS_AROUND_A_CALL
        calls = limits.calls + (lock.reuse.calls if lock.reuse else 0)
        limits = evolve(limits, seconds=float(min(math.ceil(calls * each), _MOST_SECONDS)))
    if "tokens" in derived:
        most = [lock.limits_of(arm).tokens_per_call or 0 for arm in lock.arms]
        limits = evolve(limits, tokens=limits.calls * max(most) if all(most) else "unmetered")
    return limits
