"""What an arm cost: in all, for a trial, and for a solved case."""

from collections.abc import Sequence
from math import fsum, isfinite
from statistics import fmean

from attrs import frozen

from harness.analysis.results import Results
from harness.analysis.statistics import Interval, Statistics
from harness.records.rows import Row
from harness.rules.runs.trial_values import cost_of, is_the_agents


@frozen(kw_only=True)
class KnownCost:
    """What an arm's calls are known to have used, and what was charged in place of the rest."""

    tokens: int | None
    usd: float | None
    unknown_calls: int
    assumed_tokens: int
    assumed_usd: float


@frozen(kw_only=True)
class TrialCost:
    """Of the trials whose cost is known, each with all its submissions.

    `per_solved` is None if any scored trial's cost is unknown. `apart` is what failed and
    interrupted calls are known to have cost besides.
    """

    trials: int
    unknown_trials: int
    mean: float | None
    interval: Interval | None
    per_solved: float | None
    apart: float
    apart_calls: int


def total(values: Sequence[float | None]) -> float | None:
    return None if not values or None in values else round(sum(v or 0 for v in values), 9)


def total_cost(rows: Sequence[Row], unit: str) -> float | None:
    return total([cost_of(row, unit).known for row in rows])


def known_cost(rows: Sequence[Row]) -> KnownCost:
    """A call whose usage is unknown may still have had requests that were counted."""

    def known(unit: str) -> float | None:
        costs = (cost_of(row, unit) for row in rows)
        return total([cost.low for cost in costs if isfinite(cost.high)])

    tokens = known("tokens")
    return KnownCost(
        tokens=None if tokens is None else int(tokens),
        usd=known("usd"),
        unknown_calls=sum(row.usage is None for row in rows),
        assumed_tokens=sum(row.charged.assumed_tokens for row in rows),
        assumed_usd=round(sum(row.charged.assumed_usd for row in rows), 9),
    )


def trial_cost(results: Results, unit: str, statistics: Statistics) -> TrialCost:
    costs, by_unit = results.known_by_trial(unit), list(results.known_by_unit(unit).values())
    scored = results.known_by_trial("correct")
    solved = sum(scored.values()) if scored.keys() <= costs.keys() else None
    ended = sum(row.counted and is_the_agents(row) for row in results.rows)
    apart = [row for row in results.rows if not is_the_agents(row)]
    return TrialCost(
        trials=len(costs),
        unknown_trials=ended - len(costs),
        mean=fmean(by_unit) if by_unit else None,
        interval=statistics.cost_interval(by_unit) if by_unit else None,
        per_solved=fsum(costs[trial] for trial in scored) / solved if solved else None,
        apart=round(fsum(cost_of(row, unit).low for row in apart), 9),
        apart_calls=len(apart),
    )
