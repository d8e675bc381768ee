"""What a run's frozen comparisons and its race conclude. The tally and the analysis both ask."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from attrs import evolve

from harness.records.lock import Lock
from harness.records.plan import Comparison
from harness.records.report import Concluded, Conclusions, Report, Selected
from harness.rules.roles import comparisons_for, race_rule
from harness.rules.runs.comparison import Comparer, Comparisons, Conclusion, Side
from harness.rules.runs.due import blocks_of, first_cases
from harness.rules.runs.spend import has_overspent
from harness.rules.runs.tally import unexpected_flags
from harness.rules.runs.trial_values import TrialValues
from harness.rules.trials import Block

# Gives the run's values for a measure.
ValuesOf = Callable[[str], TrialValues]


class Tested(NamedTuple):
    comparer: Comparer
    sides: tuple[Side, Side]
    conclusion: Conclusion
    level: float


class Decided(NamedTuple):
    """A frozen comparison. Of the tests of correctness that guard a cost, it has the weakest."""

    tested: Tested
    guard: Tested | None
    met: bool


def conclusions_of(lock: Lock, report: Report, values_of: ValuesOf) -> Conclusions:
    comparisons = tuple(map(_concluded, decided_comparisons(lock, report, values_of)))
    return Conclusions(comparisons=comparisons, selection=selected(lock, report, values_of))


def selected(lock: Lock, report: Report, values_of: ValuesOf) -> Selected | None:
    if not (lock.selection and report.race):
        return None
    found = race_rule(lock).selected(lock, report.race, values_of(lock.selection.on))
    # As for a comparison, scores that were chosen afterwards decide nothing.
    return evolve(found, decided=found.decided and report.is_first_hand)


def decided_comparisons(lock: Lock, report: Report, values_of: ValuesOf) -> list[Decided]:
    if not lock.comparisons:
        return []
    anytime = bool(lock.early_scope or report.has_spared)
    rule = comparisons_for(lock, lock.comparisons, anytime=anytime)
    sides = [
        one.pairs(values_of(one.plan.on), _blocks(lock, report, one.plan), lock)
        for one in rule.each
    ]
    sums = [one.terms(*own).sum(axis=0) for one, own in zip(rule.each, sides, strict=True)]
    found, levels = rule.conclude(sums)
    stands = np.array([_can_stand(lock, report, rule, one.plan) for one in rule.each])
    if stands.any() and not stands.all():
        # One that cannot stand must not hand its share of the level on to one that can.
        sound = [own if it else np.zeros_like(own) for own, it in zip(sums, stands, strict=True)]
        alone, levels_alone = rule.conclude(sound)
        found, levels = np.where(stands, alone, found), np.where(stands, levels_alone, levels)
    tested = [
        Tested(one, own, Conclusion(conclusion), float(level))
        for one, own, conclusion, level in zip(rule.each, sides, found, levels, strict=True)
    ]
    is_met = rule.met(found) & stands[: rule.stated] & report.is_first_hand
    return [
        Decided(tested[place], _weakest([tested[one] for one in guards]), bool(is_met[place]))
        for place, guards in enumerate(rule.guards)
    ]


def _weakest(guards: list[Tested]) -> Tested | None:
    def weakness(one: Tested) -> tuple[bool, Conclusion]:
        return one.conclusion == Conclusion.WORSE, one.conclusion

    return max(guards, key=weakness, default=None)


def _can_stand(lock: Lock, report: Report, rule: Comparisons, plan: Comparison) -> bool:
    """Whether the run is whole enough for this comparison. Accidents alone need not void one."""
    if report.status == "complete":
        return True
    breaks_the_plan = has_overspent(report) or any(unexpected_flags(lock, report.arms))
    return rule.allows_for_gaps(plan) and not breaks_the_plan


def _blocks(lock: Lock, report: Report, plan: Comparison) -> list[Block]:
    """A run that stopped early is decided on what it had then, and not on what was under way."""
    if race := report.race:
        arms = (arm for pair in plan.pairs_of_arms(lock.factors) for arm in pair)
        return blocks_of(first_cases(lock, min(race.tested[arm] for arm in arms)), lock.repeats)
    if stop := report.early_stop:
        return blocks_of([case for case in stop.cases if case not in lock.excluded], stop.repeats)
    return blocks_of(lock.counted_cases, lock.repeats)


def _concluded(decided: Decided) -> Concluded:
    plan = decided.tested.comparer.plan
    return Concluded(
        control=plan.control,
        treatment=plan.treatment,
        factor=plan.factor,
        on=plan.on,
        conclusion=decided.tested.conclusion.word,
        correctness=decided.guard.conclusion.word if decided.guard else None,
        met=decided.met,
    )
