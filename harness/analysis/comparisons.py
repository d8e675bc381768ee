"""Differences between two arms: those that the plan froze, and the exploratory contrasts."""

from itertools import combinations, product
from statistics import fmean

import numpy as np
from attrs import frozen

from harness.analysis.results import Results, blocks_of, due_blocks, impossible_in, may_stop_early
from harness.analysis.statistics import Interval, Statistics, ratios, statistics_for
from harness.analysis.verified import VerifiedRun
from harness.records.lock import Lock
from harness.records.plan import Comparison, Scope
from harness.rules.roles import comparisons_for
from harness.rules.runs.comparison import Comparer, Comparisons, Conclusion, Side
from harness.rules.runs.spend import has_overspent
from harness.rules.runs.tally import unexpected_flags
from harness.rules.runs.trial_values import TrialValues

# With more arms than this, each is contrasted only with the first.
_EVERY_PAIR_UP_TO = 4


@frozen(kw_only=True)
class Compared:
    """The result of a frozen comparison. A rescored run never meets one.

    `difference` is the treatment's less the control's, over the pairs that are known. `interval`
    allows for the others too, and has the `confidence` that Holm's method gave it.
    """

    on: str
    control: str
    treatment: str
    require: str
    margin: float
    scope: Scope
    stop: str
    pairs: int
    difference: float | None
    interval: Interval | None
    # For a cost, the difference as a share of the control's mean.
    relative: float | None
    relative_interval: Interval | None
    confidence: float
    conclusion: str
    met: bool


@frozen(kw_only=True)
class Contrast:
    """A difference in rates, paired by case. `gained` are the cases where the treatment leads."""

    control: str
    treatment: str
    cases: int
    difference: float
    interval: Interval
    p_value: float
    gained: tuple[str, ...]
    lost: tuple[str, ...]
    on: str
    exploratory: bool


@frozen(kw_only=True)
class CostContrast:
    """A difference in the cost of a trial. `relative` gives it as a share of the control's mean."""

    control: str
    treatment: str
    on: str
    cases: int
    difference: float
    interval: Interval | None
    relative: float | None
    relative_interval: Interval | None
    exploratory: bool


def frozen_comparisons(run: VerifiedRun) -> tuple[Compared, ...]:
    """The plan's comparisons, decided by the rule that the lock names."""
    lock = run.lock
    if not lock.comparisons:
        return ()
    rule = comparisons_for(lock, lock.comparisons, anytime=may_stop_early(run))
    sides = [_sides(run, one) for one in rule.each]
    sums = [one.terms(*own).sum(axis=0) for one, own in zip(rule.each, sides, strict=True)]
    results = list(zip(*rule.conclude(sums), strict=True))
    stands = [_can_stand(run, rule, one.plan) for one in rule.each]
    if any(stands) and not all(stands):
        # One that cannot stand must not hand its share of the level on to one that can.
        sound = [own if it else np.zeros_like(own) for own, it in zip(sums, stands, strict=True)]
        for number, result in enumerate(zip(*rule.conclude(sound), strict=True)):
            if stands[number]:
                results[number] = result
    return tuple(
        _compared(run, one, own, Conclusion(found), float(level), stands=it)
        for one, own, (found, level), it in zip(rule.each, sides, results, stands, strict=True)
    )


def _can_stand(run: VerifiedRun, rule: Comparisons, plan: Comparison) -> bool:
    """Whether the run is whole enough for this comparison. Accidents alone need not void one."""
    report = run.report
    if report.status == "complete":
        return True
    breaks_the_plan = has_overspent(report) or any(unexpected_flags(run.lock, report.arms))
    return rule.allows_for_gaps(plan) and not breaks_the_plan


def _sides(run: VerifiedRun, one: Comparer) -> tuple[Side, Side]:
    """A run that stopped early is decided on what it had then, and not on what was under way."""
    stop = run.report.early_stop
    blocks = blocks_of(stop.cases, stop.repeats) if stop else due_blocks(run)
    values = TrialValues(one.plan.on, impossible_in(run.lock, run.rows), run.rows)
    return one.pairs(values, blocks, run.lock)


def _compared(
    run: VerifiedRun,
    one: Comparer,
    sides: tuple[Side, Side],
    found: Conclusion,
    level: float,
    *,
    stands: bool,
) -> Compared:
    plan = one.plan
    control, treatment = sides
    leads = treatment.known - control.known
    known = ~np.isnan(leads)
    difference = float(leads[known].mean()) if known.any() else None
    interval = one.interval(control, treatment, level) if len(leads) else None
    relative = relative_interval = None
    if plan.is_on_a_cost and interval:
        before = control.known[known]
        relative_interval, interval = _cost_intervals(
            interval, before.tolist(), statistics_for(run)
        )
        relative = float(leads[known].sum() / before.sum()) if before.any() else None
    return Compared(
        on=plan.on,
        control=plan.control,
        treatment=plan.treatment,
        require=plan.require,
        margin=plan.margin,
        scope=plan.scope,
        stop=plan.stop,
        pairs=len(leads),
        difference=difference,
        interval=interval,
        relative=relative,
        relative_interval=relative_interval,
        confidence=1 - level,
        conclusion=found.word,
        met=stands and run.report.is_first_hand and bool(one.is_met(np.array(found))),
    )


def pairs_of_arms(lock: Lock) -> list[tuple[str, str]]:
    """The controls and treatments to contrast. Those that the plan compares come first."""
    if lock.kind != "study":
        return []
    names = list(lock.arms)
    pairs = [(one.control, one.treatment) for one in lock.comparisons]
    if len(names) <= _EVERY_PAIR_UP_TO:
        pairs += combinations(names, 2)
    else:
        pairs += product(names[:1], names[1:])
    distinct: dict[frozenset[str], tuple[str, str]] = {}
    for pair in pairs:
        distinct.setdefault(frozenset(pair), pair)
    return list(distinct.values())


def _paired(on: str, control: Results, treatment: Results) -> dict[str, tuple[float, float]]:
    """The control's value and the treatment's, for each case that has both."""
    before, after = control.known_by_unit(on), treatment.known_by_unit(on)
    return {case: (value, after[case]) for case, value in before.items() if case in after}


def contrast(
    on: str, control: Results, treatment: Results, statistics: Statistics
) -> Contrast | None:
    pairs = _paired(on, control, treatment)
    if not pairs:
        return None
    by_case = {case: after - before for case, (before, after) in pairs.items()}
    differences = list(by_case.values())
    return Contrast(
        control=control.arm,
        treatment=treatment.arm,
        cases=len(differences),
        difference=fmean(differences),
        interval=statistics.paired_interval(differences),
        p_value=statistics.sign_test(differences),
        gained=tuple(case for case, change in by_case.items() if change > 0),
        lost=tuple(case for case, change in by_case.items() if change < 0),
        on=on,
        exploratory=True,
    )


def cost_contrast(
    on: str, control: Results, treatment: Results, statistics: Statistics
) -> CostContrast | None:
    pairs = _paired(on, control, treatment)
    if not pairs:
        return None
    before = [cost for cost, _ in pairs.values()]
    after = [cost for _, cost in pairs.values()]
    difference = fmean(after) - fmean(before)
    relative, absolute = _cost_intervals(statistics.ratio_logs(before, after), before, statistics)
    return CostContrast(
        control=control.arm,
        treatment=treatment.arm,
        on=on,
        cases=len(pairs),
        difference=difference,
        interval=absolute,
        relative=difference / fmean(before) if any(before) else None,
        relative_interval=relative,
        exploratory=True,
    )


def _cost_intervals(
    logs: Interval, control: list[float], statistics: Statistics
) -> tuple[Interval | None, Interval | None]:
    """The interval of a difference in cost, as a share of the control's mean and in its unit.

    The second allows for the uncertainty of that mean too.
    """
    ends = ratios(logs)
    if ends is None or not any(control):
        return None, None
    relative = ends[0] - 1, ends[1] - 1
    means = statistics.cost_interval(control)
    if means is None:
        return relative, None
    corners = [share * mean for share in relative for mean in means]
    return relative, (min(corners), max(corners))
