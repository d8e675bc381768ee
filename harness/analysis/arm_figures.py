"""One arm's figures."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from attrs import frozen

from harness.analysis.arm_costs import (
    KnownCost,
    TrialCost,
    known_cost,
    total,
    total_cost,
    trial_cost,
)
from harness.analysis.reasons import rewards_of
from harness.analysis.results import Results
from harness.analysis.statistics import Interval, Statistics, pass_all, pass_at
from harness.analysis.tallies import AnswerTally, tally_answers
from harness.records.lock import Lock
from harness.records.plan import COSTS, FLAG
from harness.records.rows import Row
from harness.rules.teams.hand_overs import in_scratch


@frozen(kw_only=True)
class Estimate:
    """A mean over cases. `bounds` counts each failed or missing trial as 0, and then as 1."""

    cases: int
    trials: int
    mean: float
    interval: Interval
    bounds: Interval


@frozen(kw_only=True)
class ArmFigures:
    """`rate` is of all cases. `success` and `score` leave out the impossible ones."""

    scored: int
    cases: int
    rate: float | None
    interval: Interval | None
    bounds: Interval | None
    pass_at: dict[int, float]
    pass_all: dict[int, float]
    stale_rate: float | None
    refusal_rate: float | None
    read_all_share: float | None
    used_tool_share: float | None
    read_artifact_share: float | None
    calls: int
    tokens: int | None
    usd: float | None
    usd_estimate: float | None
    seconds: float | None
    success: Estimate | None
    score: Estimate | None
    cheating: Estimate | None
    judge_tokens: int | None
    judge_usd: float | None
    # The share of trials in which the runtime refused an action.
    denied_share: float | None
    # Every trial that was due, by its verdict or, if it has no grade, by the cause of its ending.
    endings: dict[str, int]
    known: KnownCost
    # By "usd", "tokens" and "seconds".
    cost: dict[str, TrialCost]
    # The share of trials in which each flag was found.
    flags: dict[str, Estimate | None]
    # Of the cases that expect nothing.
    answers: AnswerTally | None
    # The mean of each named part of a reward.
    rewards: dict[str, float]


def _share(rows: Sequence[Row], holds: Callable[[Row], bool | None]) -> float | None:
    known = [value for value in map(holds, rows) if value is not None]
    return fmean(known) if known else None


def estimate(results: Results, on: str, statistics: Statistics) -> Estimate | None:
    if not (rates := list(results.known_by_unit(on).values())):
        return None
    values = results.by_unit(on).values()
    return Estimate(
        cases=len(rates),
        trials=len(results.known_by_trial(on)),
        mean=fmean(rates),
        interval=statistics.rate_interval(rates),
        bounds=(fmean(value.low for value in values), fmean(value.high for value in values)),
    )


def arm_figures(lock: Lock, name: str, results: Results, statistics: Statistics) -> ArmFigures:
    arm, rows = lock.arms[name], results.rows
    correct = estimate(results.on_every_case(), "correct", statistics)
    judged = [
        row.judge_usage for row in rows if row.judge_usage or row.judgement or row.cause == "judge"
    ]
    judge_tokens = total([usage.tokens if usage else None for usage in judged])
    counted, tokens = [row for row in rows if row.counted], total_cost(rows, "tokens")
    scored = [row for row in counted if row.verdict not in (None, "operational_failure")]

    def read_all(row: Row) -> bool | None:
        reads = [
            r
            for path, r in row.reads.items()
            if not (r.in_repository or (arm.artifact and path == arm.artifact.path))
            and not (lock.team and in_scratch(lock, path))
        ]
        if not reads or any(read.read is None for read in reads):
            return None
        return all(read.is_whole for read in reads)

    return ArmFigures(
        scored=len(scored),
        cases=correct.cases if correct else 0,
        rate=correct.mean if correct else None,
        interval=correct.interval if correct else None,
        bounds=correct.bounds if correct else None,
        pass_at=_by_k(lock, scored, pass_at),
        pass_all=_by_k(lock, scored, pass_all),
        stale_rate=_share(scored, lambda row: row.verdict == "stale"),
        refusal_rate=_share(scored, lambda row: row.verdict == "refusal"),
        read_all_share=_share(counted, read_all),
        used_tool_share=_share(counted, lambda row: bool(row.tools_used))
        if arm.tools or arm.mcp
        else None,
        read_artifact_share=_share(counted, lambda r: r.scratch.read_whole if r.scratch else None)
        if arm.artifact
        else None,
        calls=len(rows),
        tokens=None if tokens is None else int(tokens),
        usd=total_cost(rows, "usd"),
        usd_estimate=total([row.usd_estimate for row in rows]),
        seconds=total([row.seconds for row in rows]),
        success=estimate(results, "correct", statistics),
        score=estimate(results, "score", statistics),
        cheating=estimate(results, "cheated", statistics),
        judge_tokens=None if judge_tokens is None else int(judge_tokens),
        judge_usd=total([usage.usd if usage else None for usage in judged]),
        denied_share=_share(counted, lambda row: None if row.denied is None else row.denied > 0),
        endings=_endings(counted, len(results.trials)),
        known=known_cost(rows),
        cost={unit: trial_cost(results, unit, statistics) for unit in COSTS},
        flags={flag: estimate(results, FLAG + flag, statistics) for flag in lock.flags},
        answers=None if lock.is_one_command else tally_answers(counted),
        rewards=_rewards(scored),
    )


def _rewards(scored: Sequence[Row]) -> dict[str, float]:
    """As under Harbor, a trial that lacks a part earns 0 of it. `reward-v1` left such a one out."""
    names = dict.fromkeys(name for row in scored for name in rewards_of(row))
    if names.keys() == {"reward"}:
        return {}
    rewarded = [row for row in scored if (row.grader_revision or "").startswith("reward-")]
    means = {}
    for name in names:
        values = [
            rewards_of(row).get(name, 0)
            for row in rewarded
            if name in rewards_of(row) or row.grader_revision != "reward-v1"
        ]
        means[name] = sum(value / len(values) for value in values)
    return means


def _endings(counted: Sequence[Row], due: int) -> dict[str, int]:
    def ending(row: Row) -> str:
        is_graded = row.outcome == "completed" or row.verdict == "correct"
        return (row.verdict or "unscored") if is_graded else row.cause

    found = Counter(map(ending, counted))
    counts = {str(name): found[name] for name in sorted(found, key=lambda name: name != "correct")}
    missing = due - len(counted)
    return counts | ({"missing": missing} if missing > 0 else {})


def _by_k(
    lock: Lock, scored: Sequence[Row], chance: Callable[[int, int, int], float]
) -> dict[int, float]:
    """A chain is one sample, and its last step is its result."""
    samples: dict[str, list[bool]] = {}
    for row in scored:
        if row.step == lock.steps:
            samples.setdefault(row.case, []).append(row.verdict == "correct")
    found = {}
    for k in sorted({1, 2, 3, 5, 10, lock.repeats}):
        if values := [chance(k, len(s), sum(s)) for s in samples.values() if len(s) >= k]:
            found[k] = fmean(values)
    return found


def cost_unit(arms: Iterable[ArmFigures]) -> str:
    """The one that says most: dollars, unless some arm's are unknown or all are free."""
    costs = [arm.cost for arm in arms if arm.cost["seconds"].trials]
    for unit in COSTS:
        means = [cost[unit].mean for cost in costs]
        if any(means) and None not in means:
            return unit
    return "seconds"
