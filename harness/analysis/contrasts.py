"""Differences between two arms, paired by case. They are exploratory unless the plan froze them."""

from collections.abc import Mapping
from itertools import combinations, product
from statistics import fmean

from attrs import frozen

from harness.analysis.statistics import Interval, Statistics, ratios
from harness.records.lock import Lock

_EVERY_PAIR_UP_TO = 4
ByCase = Mapping[str, float]


@frozen(kw_only=True)
class Contrast:
    """`gained` are the cases on which the treatment's rate is the higher."""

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
    """`difference` is for one trial, and `relative` is that as a share of the control's mean."""

    control: str
    treatment: str
    on: str
    cases: int
    difference: float
    interval: Interval | None
    relative: float | None
    relative_interval: Interval | None
    exploratory: bool


def pairs_of_arms(lock: Lock) -> list[tuple[str, str]]:
    """Those that the plan compares come first, and the right way round."""
    names, found = list(lock.arms), dict[frozenset[str], tuple[str, str]]()
    others = (
        combinations(names, 2) if len(names) <= _EVERY_PAIR_UP_TO else product(names[:1], names[1:])
    )
    for pair in (*((one.control, one.treatment) for one in lock.comparisons), *others):
        found.setdefault(frozenset(pair), pair)
    return list(found.values()) if lock.kind == "study" else []


def contrast(
    arms: tuple[str, str], on: str, control: ByCase, treatment: ByCase, statistics: Statistics
) -> Contrast | None:
    by_case = {case: treatment[case] - rate for case, rate in control.items() if case in treatment}
    if not (differences := list(by_case.values())):
        return None
    return Contrast(
        control=arms[0],
        treatment=arms[1],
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
    arms: tuple[str, str], on: str, control: ByCase, treatment: ByCase, statistics: Statistics
) -> CostContrast | None:
    if not (cases := [case for case in control if case in treatment]):
        return None
    before, after = ([side[case] for case in cases] for side in (control, treatment))
    difference, logs = fmean(after) - fmean(before), statistics.ratio_logs(before, after)
    relative, absolute = cost_intervals(logs, before, statistics)
    return CostContrast(
        control=arms[0],
        treatment=arms[1],
        on=on,
        cases=len(cases),
        difference=difference,
        interval=absolute,
        relative=difference / fmean(before) if any(before) else None,
        relative_interval=relative,
        exploratory=True,
    )


def cost_intervals(
    logs: Interval, control: list[float], statistics: Statistics
) -> tuple[Interval | None, Interval | None]:
    """As a share of the control's mean; and in the cost's unit, allowing for that mean's doubt."""
    if not any(control) or (ends := ratios(logs)) is None:
        return None, None
    relative = ends[0] - 1, ends[1] - 1
    corners = [
        share * mean for share in relative for mean in statistics.cost_interval(control) or ()
    ]
    return relative, (min(corners), max(corners)) if corners else None
