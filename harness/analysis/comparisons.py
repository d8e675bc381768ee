"""Differences between two arms: those that the plan froze, and the exploratory contrasts."""

from collections.abc import Sequence
from itertools import combinations, product
from statistics import fmean

import numpy as np
from attrs import evolve, frozen

from harness.analysis.results import Results, values_in
from harness.analysis.statistics import Interval, Statistics, ratios, statistics_for
from harness.analysis.verified import VerifiedRun
from harness.records.lock import Lock
from harness.records.plan import Scope
from harness.rules.runs.conclusions import Tested, decided_comparisons

# With more arms than this, only so many of the best are contrasted in every pair.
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
    # With a factor, `control` and `treatment` are two of its levels.
    factor: str | None
    # Those of the `pairs` in which both sides are known.
    known_pairs: int
    # For a cost: the comparison of correctness that must be no worse for it to be met.
    correctness: "Compared | None"

    @property
    def is_worse(self) -> bool:
        return self.conclusion == "worse" or bool(self.correctness and self.correctness.is_worse)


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
    return tuple(
        _compared(run, tested, guard and _compared(run, guard, None, met=False), met=met)
        for tested, guard, met in decided_comparisons(run.lock, run.report, values_in(run))
    )


def _compared(run: VerifiedRun, tested: Tested, guard: Compared | None, *, met: bool) -> Compared:
    one, (control, treatment), found, level = tested
    plan = one.plan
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
        met=met,
        factor=plan.factor,
        known_pairs=int(known.sum()),
        correctness=guard and evolve(guard, met=guard.conclusion in ("better", "no worse")),
    )


def pairs_of_arms(lock: Lock) -> list[tuple[str, str]]:
    """The controls and treatments to contrast. Those that the plan compares come first."""
    if lock.kind != "study":
        return []
    names = list(lock.arms)
    pairs = [pair for one in lock.comparisons for pair in one.pairs_of_arms(lock.factors)]
    if len(names) <= _EVERY_PAIR_UP_TO:
        pairs += combinations(names, 2)
    else:
        pairs += product(names[:1], names[1:])
    distinct: dict[frozenset[str], tuple[str, str]] = {}
    for pair in pairs:
        distinct.setdefault(frozenset(pair), pair)
    return list(distinct.values())


def pairs_of_leaders(lock: Lock, ranking: Sequence[str]) -> list[tuple[str, str]]:
    """The best arms in every pair, and the best with each other arm, less `pairs_of_arms`."""
    if lock.kind != "study":
        return []
    known = set(map(frozenset, pairs_of_arms(lock)))
    pairs = (*product(ranking[:1], ranking[1:]), *combinations(ranking[1:_EVERY_PAIR_UP_TO], 2))
    return [pair for pair in pairs if frozenset(pair) not in known]


def paired(on: str, control: Results, treatment: Results) -> dict[str, tuple[float, float]]:
    """The control's value and the treatment's, for each case that has both."""
    before, after = control.known_by_unit(on), treatment.known_by_unit(on)
    return {case: (value, after[case]) for case, value in before.items() if case in after}


def contrast(
    on: str, control: Results, treatment: Results, statistics: Statistics
) -> Contrast | None:
    pairs = paired(on, control, treatment)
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
    pairs = paired(on, control, treatment)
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
