"""The report's charts, as data for the SVG templates."""

from collections.abc import Iterator, Mapping, Sequence
from math import ceil, floor, inf, log10
from typing import NamedTuple

from harness.analysis.arm_costs import TrialCost
from harness.analysis.arm_figures import ArmFigures, Estimate, cost_unit
from harness.analysis.comparisons import Compared
from harness.analysis.figures import Analysis
from harness.analysis.statistics import Interval
from harness.analysis.tallies import shown_answers
from harness.records.plan import COSTS
from harness.records.wording import subject_of
from harness.views import phrases
from harness.views.numbers import cost_in, percent, points, relative
from harness.views.tables import UNITS


class Axis(NamedTuple):
    # Each with its label, from the lowest to the highest.
    ticks: Sequence[tuple[float, str]]
    title: str = ""

    def place(self, value: float) -> float:
        """From 0 to 1."""
        low, high = self.ticks[0][0], self.ticks[-1][0]
        return min(max((value - low) / (high - low), 0), 1)

    def has(self, value: float) -> bool:
        return self.ticks[0][0] <= value <= self.ticks[-1][0]


class Mark(NamedTuple):
    value: float
    interval: Interval | None


class Line(NamedTuple):
    """`series` picks the colour."""

    label: str
    series: int
    mark: Mark
    text: str


class Point(NamedTuple):
    label: str
    series: int
    across: Mark
    up: Mark


class IntervalChart(NamedTuple):
    title: str
    axis: Axis
    lines: Sequence[Line]


class ScatterChart(NamedTuple):
    title: str
    across: Axis
    up: Axis
    points: Sequence[Point]


_QUARTERS = (0, 0.25, 0.5, 0.75, 1)
_SHARES = Axis([(share, percent(share)) for share in _QUARTERS])


def interval_charts(analysis: Analysis) -> dict[str, IntervalChart]:
    arms, by = analysis.arms, analysis.by or {}
    series = {name: number for number, name in enumerate(arms)}

    def shares(title: str, found: Sequence[tuple[str, str, Estimate | None]]) -> IntervalChart:
        lines = [
            Line(
                f"{group}: {arm}" if group else arm, series[arm], _mark(one), phrases.estimate(one)
            )
            for group, arm, one in found
            if one
        ]
        return IntervalChart(f"{title}, with 95% intervals over {analysis.unit}s", _SHARES, lines)

    flags = next(iter(arms.values())).flags
    charts = {
        "correct": shares("Correct", [("", name, arm.success) for name, arm in arms.items()]),
        "cheated": shares("Cheated", [("", name, arm.cheating) for name, arm in arms.items()]),
        "flags": shares("Flags", [(f, n, arm.flags[f]) for f in flags for n, arm in arms.items()]),
        "breakdown": shares(
            f"Correct by {analysis.by_key}",
            [(value, name, arm.success) for value, of in by.items() for name, arm in of.items()],
        ),
        "answers": IntervalChart("Answers", _SHARES, list(_answers(arms))),
        "comparisons": _comparisons(analysis.comparisons),
    }
    return {name: chart for name, chart in charts.items() if chart.lines}


def score_against_cost(analysis: Analysis) -> ScatterChart | None:
    arms = analysis.arms
    unit = cost_unit(arms.values())
    found = [
        Point(name, series, Mark(cost.mean, _span(cost)), _mark(arm.score))
        for series, (name, arm) in enumerate(arms.items())
        if arm.score and (cost := arm.cost[unit]).mean is not None
    ]
    if not found:
        return None
    # An interval far wider than the means runs off the edge, and does not squeeze them together.
    ends = (max(point.across.interval or (point.across.value,)) for point in found)
    most = min(max(ends), 3 * max(point.across.value for point in found))
    ticks = [(value, cost_in(value, unit)) for value in _ticks(0, most or 1)]
    return ScatterChart(
        f"Score against cost, with 95% intervals over {analysis.unit}s",
        Axis(ticks, f"{UNITS[unit]} a trial"),
        Axis([(share, f"{share:g}") for share in _QUARTERS], "Mean score"),
        found,
    )


def _span(cost: TrialCost) -> Interval:
    low, high = cost.interval or (0, inf)
    return low, inf if cost.unknown_trials else high


def _mark(found: Estimate) -> Mark:
    return Mark(found.mean, found.interval)


def _answers(arms: Mapping[str, ArmFigures]) -> Iterator[Line]:
    for answer in shown_answers([arm.answers for arm in arms.values() if arm.answers]):
        for series, (name, arm) in enumerate(arms.items()):
            if tally := arm.answers:
                share = (count := tally.counts.get(answer, 0)) / tally.trials
                text = f"{count:,} of {tally.trials:,}"
                yield Line(f"{answer or '(empty)'}: {name}", series, Mark(share, None), text)


def _comparisons(comparisons: Sequence[Compared]) -> IntervalChart:
    lines = []
    for one in comparisons:
        is_cost = one.on in COSTS
        value, ends = (
            (one.relative, one.relative_interval) if is_cost else (one.difference, one.interval)
        )
        if value is not None:
            written = relative(value) if is_cost else f"{points(value)} points"
            label = f"{one.treatment}{subject_of(one.on)}"
            lines.append(
                Line(label, 0, Mark(value, ends or (-inf, inf)), f"{written}, {one.conclusion}")
            )
    values = (abs(v) for line in lines for v in (line.mark.value, *(line.mark.interval or ())))
    reach = min(max([0.05, *values]), max([1, *(abs(line.mark.value) for line in lines)]))
    axis = Axis([(value, f"{100 * value:+zg}") for value in _ticks(-reach, reach)])
    return IntervalChart(
        "The treatment less the control, in points or percent of a cost", axis, lines
    )


def _ticks(low: float, high: float) -> list[float]:
    """About five round numbers that cover the range."""
    rough = (high - low) / 5
    step = next(s for m in (1, 2, 2.5, 5, 10) if (s := m * 10 ** floor(log10(rough))) >= rough)
    return [round(n * step, 15) for n in range(floor(low / step), ceil(high / step) + 1)]
