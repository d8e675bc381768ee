"""The report's charts, as data for the templates that draw them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import ceil, floor, inf, log10
from typing import NamedTuple

from harness.analysis.arms import ArmFigures, Estimate, TrialCost, cost_unit
from harness.analysis.comparisons import Compared
from harness.analysis.figures import Analysis
from harness.analysis.statistics import Interval
from harness.records.plan import COSTS
from harness.records.wording import subject_of
from harness.views.blocks import Chart, Facts, Items
from harness.views.numbers import amount, cost_in, dollars, percent, points, relative, spent_of
from harness.views.report import tables
from harness.views.report.findings import Findings
from harness.views.report.tables import rate_in_words


class Axis(NamedTuple):
    # Each with its label, from the lowest to the highest.
    ticks: Sequence[tuple[float, str]]
    title: str = ""

    def place(self, value: float) -> float:
        """Where a value lies on the axis, from 0 to 1."""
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


class Rate(NamedTuple):
    arm: str
    found: Estimate | None
    text: str
    endings: str = ""


class Meter(NamedTuple):
    """`spent`, and the part of it that is `assumed`, are shares of the limit."""

    name: str
    text: str
    spent: float | None = None
    assumed: float = 0


_QUARTERS = (0, 0.25, 0.5, 0.75, 1)
_SHARES = Axis([(share, percent(share)) for share in _QUARTERS])


def figures(found: Findings) -> dict[str, Chart]:
    """The charts that are also files, by name. A table of the same name is shown with its chart."""
    intervals = _interval_charts(found.analysis)
    charts = {name: Chart("intervals.svg", one) for name, one in intervals.items() if one.lines}
    if scatter := _score_against_cost(found.analysis):
        charts["cost"] = Chart("scatter.svg", scatter)
    return charts | found.extras.figures


def success_rates(found: Findings) -> Chart:
    """Each arm's rate, with a count of every way in which its trials ended."""
    rates = []
    for name, arm in found.analysis.arms.items():
        tally, endings = found.run.report.arms[name], tables.endings(arm.endings)
        doubts = {
            "cheated": tally.cheated,
            "passed with changed tests": tally.passed_with_changed_tests,
        }
        if listed := [f"{count:,} {doubt}" for doubt, count in doubts.items() if count]:
            endings += f"; of these, {' and '.join(listed)}"
        rates.append(Rate(name, arm.success, rate_in_words(arm.success), endings))
    in_words = Items([f"The trials of {rate.arm}: {rate.endings}." for rate in rates])
    return Chart("rates.html", rates, [in_words])


def cheating_rates(found: Findings) -> Chart:
    arms = found.analysis.arms.items()
    rates = [Rate(name, arm.cheating, rate_in_words(arm.cheating)) for name, arm in arms]
    return Chart("rates.html", rates, [tables.cheating(found)])


def spend(found: Findings) -> Chart:
    run = found.run
    spent, limits = run.report.spent, run.report.limits
    meters = [_meter("Calls", amount(spent.calls), spent.calls, limits.calls)]
    if found.extras.has_agent:
        tokens, usd = spent_of(spent, "tokens"), spent_of(spent, "usd")
        meters += [
            _meter("Seconds", amount(spent.seconds), spent.seconds, limits.seconds),
            _meter("Tokens", tokens, spent.tokens, limits.tokens, spent.unknown.tokens),
            _meter("Dollars", usd, spent.usd, limits.usd, spent.unknown.usd, dollars),
        ]
    else:
        seconds = run.rows[-1].seconds if run.rows else None
        meters.append(_meter("Seconds", amount(seconds), seconds, run.lock.limits.seconds_per_call))
    return Chart("meters.html", meters, [Facts([(meter.name, meter.text) for meter in meters])])


def _meter(
    name: str,
    text: str,
    spent: float | None,
    limit: float | str | None,
    assumed: float = 0,
    written: Callable[[float | str | None], str] = amount,
) -> Meter:
    if limit is None or isinstance(limit, str):
        return Meter(name, f"{text} ({written(limit)})")
    share = None if spent is None else spent / limit
    return Meter(name, f"{text}, of {written(limit)}", share, assumed / limit)


def _interval_charts(analysis: Analysis) -> dict[str, IntervalChart]:
    arms = analysis.arms
    series = {name: number for number, name in enumerate(arms)}

    def shares(title: str, found: Iterable[tuple[str, str, Estimate | None]]) -> IntervalChart:
        """Each estimate comes with its group, which may be empty, and its arm."""
        lines = [
            Line(f"{group}: {arm}" if group else arm, series[arm], _mark(one), rate_in_words(one))
            for group, arm, one in found
            if one
        ]
        return IntervalChart(f"{title}, with 95% intervals over {analysis.unit}s", _SHARES, lines)

    by_flag = (
        (flag, name, arm.flags[flag])
        for flag in tables.flags_of(arms)
        for name, arm in arms.items()
    )
    by_value = (
        (value, name, arm.success)
        for value, own in (analysis.by or {}).items()
        for name, arm in own.items()
    )
    return {
        "correct": shares("Correct", [("", name, arm.success) for name, arm in arms.items()]),
        "cheated": shares("Cheated", [("", name, arm.cheating) for name, arm in arms.items()]),
        "flags": shares("Flags", by_flag),
        "breakdown": shares(f"Correct by {analysis.by_key}", by_value),
        "answers": _answers(arms),
        "comparisons": _comparisons(analysis.comparisons),
    }


def _score_against_cost(analysis: Analysis) -> ScatterChart | None:
    unit = cost_unit(analysis.arms.values())
    found = []
    for series, (name, arm) in enumerate(analysis.arms.items()):
        cost = arm.cost[unit]
        if arm.score and cost.mean is not None:
            found.append(Point(name, series, Mark(cost.mean, _span(cost)), _mark(arm.score)))
    if not found:
        return None
    # An interval far wider than the means runs off the edge, and does not squeeze them together.
    ends = (max(point.across.interval or (point.across.value,)) for point in found)
    most = min(max(ends), 3 * max(point.across.value for point in found))
    ticks = [(value, cost_in(value, unit)) for value in _ticks(0, most or 1)]
    return ScatterChart(
        f"Score against cost, with 95% intervals over {analysis.unit}s",
        Axis(ticks, f"{tables.UNITS[unit]} a trial"),
        Axis([(share, f"{share:g}") for share in _QUARTERS], "Mean score"),
        found,
    )


def _span(cost: TrialCost) -> Interval:
    low, high = cost.interval or (0, inf)
    return low, inf if cost.unknown_trials else high


def _mark(found: Estimate) -> Mark:
    return Mark(found.mean, found.interval)


def _answers(arms: Mapping[str, ArmFigures]) -> IntervalChart:
    lines = []
    for answer in tables.shown_answers(arms):
        for series, (name, arm) in enumerate(arms.items()):
            if tally := arm.answers:
                count = tally.counts.get(answer, 0)
                mark, text = Mark(count / tally.trials, None), f"{count:,} of {tally.trials:,}"
                lines.append(Line(f"{answer or '(empty)'}: {name}", series, mark, text))
    return IntervalChart("Answers", _SHARES, lines)


def _comparisons(comparisons: Sequence[Compared]) -> IntervalChart:
    lines = []
    for one in comparisons:
        if one.on in COSTS and one.relative is not None:
            mark = Mark(one.relative, one.relative_interval or (-inf, inf))
            text = relative(one.relative)
        elif one.on not in COSTS and one.difference is not None:
            mark = Mark(one.difference, one.interval or (-inf, inf))
            text = f"{points(one.difference)} points"
        else:
            continue
        label = f"{one.treatment}{subject_of(one.on)}"
        lines.append(Line(label, 0, mark, f"{text}, {one.conclusion}"))
    # The axis holds every value. It holds an interval as far as 100 points, or the largest value.
    values = [abs(line.mark.value) for line in lines]
    ends = [abs(end) for line in lines for end in line.mark.interval or ()]
    reach = min(max([0.05, *values, *ends]), max([1, *values]))
    axis = Axis([(value, f"{100 * value:+zg}") for value in _ticks(-reach, reach)])
    title = "The treatment less the control, in points or percent of a cost"
    return IntervalChart(title, axis, lines)


def _ticks(low: float, high: float) -> list[float]:
    """About five round numbers that cover the range."""
    rough = (high - low) / 5
    magnitude = 10 ** floor(log10(rough))
    step = next(m * magnitude for m in (1, 2, 2.5, 5, 10) if m * magnitude >= rough)
    return [round(n * step, 15) for n in range(floor(low / step), ceil(high / step) + 1)]
