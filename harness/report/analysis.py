"""From a run's rows to the figures of its report. Arms are compared as they were assigned."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from statistics import fmean
from typing import Literal

from attrs import frozen

from harness.judge.parent import VerdictChange, verdict_changes
from harness.records.lock import Lock
from harness.records.plan import Comparison
from harness.records.report import Report
from harness.records.rows import Row
from harness.report import statistics
from harness.report.agreement import Agreement, judge_agreement
from harness.report.results import ArmResults, ByCase, impossible_in
from harness.report.statistics import Interval
from harness.report.uptake import Uptake, uptake
from harness.report.verified import VerifiedRun

Conclusion = Literal["better", "no worse", "worse", "inconclusive"]
# What two arms that each pass half the cases, independently, would disagree on.
DISCORDANT = 0.5
_FORECAST_CASES = (20, 50, 100, 300, 1000)
_EVERY_PAIR_UP_TO = 4


@frozen(kw_only=True)
class Estimate:
    """A mean over cases. `bounds` counts each failed or missing trial as 0, and then as 1."""

    cases: int
    trials: int
    mean: float
    interval: Interval
    bounds: Interval


@frozen(kw_only=True)
class KnownCost:
    """What an arm's calls are known to have used, and what was charged in place of the rest."""

    tokens: int | None
    usd: float | None
    unknown_calls: int
    assumed_tokens: int
    assumed_usd: float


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
    # Every planned trial, by its verdict or, if it has no grade, by the cause of its ending.
    endings: dict[str, int]
    known: KnownCost


@frozen(kw_only=True)
class Contrast:
    control: str
    treatment: str
    cases: int
    difference: float
    interval: Interval
    p_value: float
    gained: tuple[str, ...]
    lost: tuple[str, ...]


@frozen(kw_only=True)
class Primary:
    """The comparison that the plan froze. A partial run never meets it, nor a rescored one."""

    plan: Comparison
    conclusion: Conclusion
    met: bool


@frozen(kw_only=True)
class Forecast:
    cases: int
    calls: int
    tokens: int | None
    usd: float | None
    seconds: float
    smallest_effect: float | None


@frozen(kw_only=True)
class AfterTheFact:
    parent: str
    changes: tuple[VerdictChange, ...]


@frozen(kw_only=True)
class Analysis:
    run_id: str
    arms: dict[str, ArmFigures]
    contrasts: tuple[Contrast, ...]
    primary: Primary | None
    forecasts: tuple[Forecast, ...]
    # The figures of an arm that rest on the operator's word, and that `verify` cannot recompute.
    attested: tuple[str, ...]
    rescored: AfterTheFact | None
    success_contrasts: tuple[Contrast, ...]
    cheating_contrasts: tuple[Contrast, ...]
    judge_agreement: Agreement | None
    treatments: tuple[Uptake, ...]


def analyse(run: VerifiedRun) -> Analysis:
    lock, rows, report = run.lock, run.rows, run.report
    by_arm = {arm: [row for row in rows if row.arm == arm] for arm in lock.arms}
    impossible = impossible_in(lock, rows)
    results = {arm: ArmResults.of(lock, own, impossible) for arm, own in by_arm.items()}
    success = {arm: own.success for arm, own in results.items()}
    names, stated = list(lock.arms), lock.comparison
    pairs = (
        list(combinations(names, 2))
        if len(names) <= _EVERY_PAIR_UP_TO
        else [(names[0], n) for n in names[1:]]
    )
    if stated:
        first = stated.control, stated.treatment
        pairs = [first, *(pair for pair in pairs if set(pair) != set(first))]

    def contrasts(scores: dict[str, ByCase]) -> tuple[Contrast, ...]:
        return tuple(filter(None, (_contrast(*p, scores) for p in pairs if lock.kind == "study")))

    return Analysis(
        run_id=lock.run_id,
        arms={arm: _figures(lock, arm, by_arm[arm], results[arm]) for arm in names},
        contrasts=contrasts({arm: own.correct for arm, own in results.items()}),
        success_contrasts=contrasts(success),
        cheating_contrasts=contrasts({arm: own.cheating for arm, own in results.items()}),
        judge_agreement=judge_agreement(run),
        treatments=uptake(lock, rows),
        primary=_primary(stated, success, report) if stated else None,
        forecasts=_forecasts(lock, rows) if lock.kind == "diagnostic" and not lock.measure else (),
        attested=tuple(_attested(run)),
        rescored=AfterTheFact(
            parent=lock.parent.run_id, changes=verdict_changes(run.run_files.parent.rows, rows)
        )
        if lock.parent
        else None,
    )


def _attested(run: VerifiedRun) -> Iterator[str]:
    arms, rows = run.lock.arms.values(), run.rows
    was_sent = any(read.sent is not None for row in rows for read in row.reads.values())
    if any(row.grading for row in rows):
        yield from ("rate", "interval", "bounds", "pass_at", "pass_all")
        yield from ("success", "score", "cheating")
    if was_sent:
        yield "read_all_share"
    if any(arm.tools or arm.mcp for arm in arms):
        yield "used_tool_share"
    if run.lock.treatments:
        yield "treatments"
    if any(arm.artifact for arm in arms) and (was_sent or run.lock.version == 1):
        yield "read_artifact_share"


def conclude(worst: Sequence[float], best: Sequence[float], margin: float) -> Conclusion:
    """A claim must hold however the failed and missing trials would have gone."""
    level = 1 - statistics.CONFIDENCE
    low, high = statistics.paired_interval(worst)[0], statistics.paired_interval(best)[1]
    if low > 0 and statistics.sign_test(worst) < level:
        return "better"
    if margin and low > -margin:
        return "no worse"
    return "worse" if high < 0 and statistics.sign_test(best) < level else "inconclusive"


def _paired(control: dict[str, float], treatment: dict[str, float]) -> dict[str, float]:
    return {case: treatment[case] - rate for case, rate in control.items() if case in treatment}


def _contrast(control: str, treatment: str, scores: dict[str, ByCase]) -> Contrast | None:
    by_case = _paired(scores[control].rates(), scores[treatment].rates())
    if not (differences := list(by_case.values())):
        return None
    return Contrast(
        control=control,
        treatment=treatment,
        cases=len(differences),
        difference=fmean(differences),
        interval=statistics.paired_interval(differences),
        p_value=statistics.sign_test(differences),
        gained=tuple(case for case, change in by_case.items() if change > 0),
        lost=tuple(case for case, change in by_case.items() if change < 0),
    )


def _primary(plan: Comparison, scores: dict[str, ByCase], report: Report) -> Primary:
    control, treatment = scores[plan.control], scores[plan.treatment]
    worst = _paired(control.filled(passed=True), treatment.filled(passed=False))
    best = _paired(control.filled(passed=False), treatment.filled(passed=True))
    conclusion = (
        conclude(list(worst.values()), list(best.values()), plan.margin)
        if worst
        else "inconclusive"
    )
    as_planned = report.status == "complete" and report.rescored_from is None
    met = as_planned and conclusion in ("better", plan.require)
    return Primary(plan=plan, conclusion=conclusion, met=met)


def _share(rows: Sequence[Row], holds: Callable[[Row], bool | None]) -> float | None:
    known = [value for value in map(holds, rows) if value is not None]
    return fmean(known) if known else None


def _total(values: Sequence[float | None]) -> float | None:
    return None if not values or None in values else round(sum(v or 0 for v in values), 9)


def _tokens(row: Row) -> int | None:
    return row.usage.tokens if row.usage else None


def _usd(row: Row) -> float | None:
    return row.usage.usd if row.usage else None


def _estimate(results: ByCase) -> Estimate | None:
    if not (rates := list(results.rates().values())):
        return None
    worst, best = (fmean(results.filled(passed=passed).values()) for passed in (False, True))
    return Estimate(
        cases=len(rates),
        trials=len(results.rows),
        mean=fmean(rates),
        interval=statistics.rate_interval(rates),
        bounds=(worst, best),
    )


def _figures(lock: Lock, name: str, rows: Sequence[Row], results: ArmResults) -> ArmFigures:
    arm, scores, correct = lock.arms[name], results.correct, _estimate(results.correct)
    judged = [
        row.judge_usage for row in rows if row.judge_usage or row.judgement or row.cause == "judge"
    ]
    judge_tokens = _total([usage.tokens if usage else None for usage in judged])
    counted, tokens = [row for row in rows if row.counted], _total(list(map(_tokens, rows)))

    def read_all(row: Row) -> bool | None:
        reads = [
            r
            for path, r in row.reads.items()
            if not (r.in_repository or (arm.artifact and path == arm.artifact.path))
        ]
        if not reads or any(read.read is None for read in reads):
            return None
        return all(read.read == "confirmed" and read.sent is not False for read in reads)

    return ArmFigures(
        scored=len(scores.rows),
        cases=correct.cases if correct else 0,
        rate=correct.mean if correct else None,
        interval=correct.interval if correct else None,
        bounds=correct.bounds if correct else None,
        pass_at=_by_k(lock, scores, statistics.pass_at),
        pass_all=_by_k(lock, scores, statistics.pass_all),
        stale_rate=_share(scores.rows, lambda row: row.verdict == "stale"),
        refusal_rate=_share(scores.rows, lambda row: row.verdict == "refusal"),
        read_all_share=_share(counted, read_all),
        used_tool_share=_share(counted, lambda row: bool(row.tools_used))
        if arm.tools or arm.mcp
        else None,
        read_artifact_share=_share(counted, lambda r: r.scratch.read_whole if r.scratch else None)
        if arm.artifact
        else None,
        calls=len(rows),
        tokens=None if tokens is None else int(tokens),
        usd=_total(list(map(_usd, rows))),
        usd_estimate=_total([row.usd_estimate for row in rows]),
        seconds=_total([row.seconds for row in rows]),
        success=_estimate(results.success),
        score=_estimate(results.score),
        cheating=_estimate(results.cheating),
        judge_tokens=None if judge_tokens is None else int(judge_tokens),
        judge_usd=_total([usage.usd if usage else None for usage in judged]),
        denied_share=_share(counted, lambda row: None if row.denied is None else row.denied > 0),
        endings=_endings(lock, counted),
        known=_known_cost(rows),
    )


def _endings(lock: Lock, counted: Sequence[Row]) -> dict[str, int]:
    found = Counter(
        row.verdict or "unscored" if row.outcome == "completed" else row.cause for row in counted
    )
    counts = {str(name): found[name] for name in sorted(found, key=lambda name: name != "correct")}
    missing = lock.trials_per_arm - len(counted)
    return counts | ({"missing": missing} if missing > 0 else {})


def _known_cost(rows: Sequence[Row]) -> KnownCost:
    """A call whose usage is unknown may still have had requests that were counted."""
    tokens, usd = list[int](), list[float]()
    for row in rows:
        charged = row.charged
        if row.usage or charged.tokens is not None:
            part = (charged.tokens or 0) - charged.assumed_tokens
            tokens.append(row.usage.tokens if row.usage else part)
        if (known := _usd(row)) is not None or charged.usd is not None:
            usd.append((charged.usd or 0) - charged.assumed_usd if known is None else known)
    return KnownCost(
        tokens=sum(tokens) if tokens else None,
        usd=_total(usd),
        unknown_calls=sum(row.usage is None for row in rows),
        assumed_tokens=sum(row.charged.assumed_tokens for row in rows),
        assumed_usd=round(sum(row.charged.assumed_usd for row in rows), 9),
    )


def _by_k(
    lock: Lock, scores: ByCase, estimate: Callable[[int, int, int], float]
) -> dict[int, float]:
    """A chain is one sample, and its last step is its result."""
    samples: dict[str, list[bool]] = {}
    for row in scores.rows:
        if row.step == lock.steps:
            samples.setdefault(row.case, []).append(row.verdict == "correct")
    found = {}
    for k in sorted({1, 2, 3, 5, 10, lock.repeats}):
        if values := [estimate(k, len(s), sum(s)) for s in samples.values() if len(s) >= k]:
            found[k] = fmean(values)
    return found


def _forecasts(lock: Lock, rows: Sequence[Row]) -> tuple[Forecast, ...]:
    if not (done := [row for row in rows if row.outcome == "completed"]):
        return ()
    tokens, seconds = _total(list(map(_tokens, done))), _total([row.seconds for row in done])
    usd = _total(list(map(_usd, done)))
    forecasts = []
    for cases in _FORECAST_CASES:
        calls = cases * len(lock.arms) * lock.steps
        scale = calls / len(done)
        forecast = Forecast(
            cases=cases,
            calls=calls,
            tokens=None if tokens is None else round(tokens * scale),
            usd=None if usd is None else round(usd * scale, 6),
            seconds=round((seconds or 0) * scale, 1),
            smallest_effect=statistics.smallest_effect(cases, DISCORDANT),
        )
        forecasts.append(forecast)
    return tuple(forecasts)
