"""The comparisons that the plan froze, decided by the rule that its lock names."""

from itertools import product, starmap

import numpy as np
from attrs import frozen

from harness.analysis.contrasts import cost_intervals
from harness.analysis.results import due_blocks, impossible_in
from harness.analysis.statistics import Interval, Statistics, may_stop_early, statistics_for
from harness.analysis.verified import VerifiedRun
from harness.records.plan import Scope
from harness.rules.revisions import revision
from harness.rules.runs.comparison import Comparer, Comparisons, Conclusion, Side
from harness.rules.runs.trial_values import TrialValues
from harness.rules.trials import Block


@frozen(kw_only=True)
class Compared:
    """A partial run never meets a comparison, nor does a rescored one.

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
    # Of a cost: as a share of the control's mean.
    relative: float | None
    relative_interval: Interval | None
    confidence: float
    conclusion: str
    met: bool


def _pairs(run: VerifiedRun, one: Comparer) -> tuple[Side, Side]:
    """A run that stopped early is decided on what it had then, and not on what was under way."""
    lock, stop = run.lock, run.report.early_stop
    values = TrialValues(one.plan.on, impossible_in(lock, run.rows), run.rows)
    decided_on = stop and starmap(Block, product(stop.cases, range(1, stop.repeats + 1)))
    return one.pairs(values, decided_on or due_blocks(run), lock)


def compare(run: VerifiedRun) -> tuple[Compared, ...]:
    if not (plans := run.lock.comparisons):
        return ()
    # Format 1 names no such rule.
    rule = revision(run.lock.rules.get("comparison", "comparison-v1"), Comparisons)(
        plans, anytime=may_stop_early(run), format_1=run.lock.version == 1
    )
    pairs = [_pairs(run, one) for one in rule.each]
    sums = [one.terms(*own).sum(axis=0) for one, own in zip(rule.each, pairs, strict=True)]
    statistics = statistics_for(run)
    as_planned = run.report.status == "complete" and run.report.rescored_from is None
    return tuple(
        _compared(one, *own, Conclusion(found), float(level), statistics, as_planned=as_planned)
        for one, own, found, level in zip(rule.each, pairs, *rule.conclude(sums), strict=True)
    )


def _compared(
    one: Comparer,
    control: Side,
    treatment: Side,
    found: Conclusion,
    level: float,
    statistics: Statistics,
    *,
    as_planned: bool,
) -> Compared:
    plan, leads = one.plan, treatment.known - control.known
    known = ~np.isnan(leads)
    difference = float(leads[known].mean()) if known.any() else None
    interval = one.interval(control, treatment, level) if len(leads) else None
    relative = relative_interval = None
    if plan.is_on_a_cost and interval:
        before = control.known[known]
        relative_interval, interval = cost_intervals(interval, before.tolist(), statistics)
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
        met=as_planned and bool(one.is_met(np.array(found))),
    )
