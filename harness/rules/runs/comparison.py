"""What the frozen comparisons conclude, taken together by Holm's method."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from statistics import fmean
from typing import NamedTuple

import numpy as np
from attrs import evolve
from numpy.typing import NDArray

from harness.records.lock import Lock
from harness.records.plan import MERITS, Comparison
from harness.rules.runs.inference import (
    LEVEL,
    AnytimeCosts,
    AnytimeRates,
    CheckedRates,
    FixedCosts,
    FixedRates,
    Level,
    Mask,
    Numbers,
    PairedTest,
)
from harness.rules.runs.trial_values import TrialValues, Value
from harness.rules.trials import Block, Trial, unit_of

Conclusions = NDArray[np.int64]
# The loss of correctness that a saving may cost, unless the plan compares correctness itself.
GUARD_MARGIN = 0.1


class Conclusion(IntEnum):
    BETTER = 0
    NO_WORSE = 1
    WORSE = 2
    INCONCLUSIVE = 3

    @property
    def word(self) -> str:
        return self.name.lower().replace("_", " ")


class Side(NamedTuple):
    """An arm's value in each pair, as `Value` has it. What is unknown is not a number."""

    low: Numbers
    high: Numbers
    known: Numbers

    @classmethod
    def exactly(cls, values: Numbers) -> "Side":
        return cls(values, values, values)


class Comparer:
    """One frozen comparison. A claim must hold however the unknown values would have gone."""

    def __init__(self, plan: Comparison, test: PairedTest) -> None:
        self.plan, self.test = plan, test

    def pairs(self, values: TrialValues, blocks: Iterable[Block], lock: Lock) -> tuple[Side, Side]:
        """The control's values and the treatment's. A pair is one unit, or one repeat of it."""
        plan, units = self.plan, dict[Block, list[Block]]()
        for block in blocks:
            units.setdefault(unit_of(lock, block, plan.scope), []).append(block)

        def mean(unit: Sequence[Block], arm: str, other_arm: str) -> Value | None:
            steps = range(1, lock.steps + 1)
            trials = (Trial(case, arm, repeat, step) for case, repeat in unit for step in steps)
            if lock.has_joint_units:
                return values.matched_mean(trials, other_arm)
            return values.mean(trials)

        arms, pairs = plan.pairs_of_arms(lock.factors), []
        for unit in units.values():
            means = [(mean(unit, old, new), mean(unit, new, old)) for old, new in arms]
            if both := [(old, new) for old, new in means if old and new]:
                pairs.append(_pooled(both))
        table = np.array(pairs, dtype=float).reshape(-1, 2, 3)
        return Side(*table[:, 0].T), Side(*table[:, 1].T)

    def terms(self, control: Side, treatment: Side) -> Numbers:
        """For each pair: the least that it says for the treatment, and the least against it."""
        ahead = self.test.terms(control.high, treatment.low)
        behind = self.test.terms(treatment.high, control.low)
        return np.stack((behind, ahead) if self.plan.less_is_better else (ahead, behind), axis=-2)

    def conclude(self, sums: Numbers, level: Level) -> Conclusions:
        in_favour, against = sums[..., 0, :], sums[..., 1, :]
        shown = (
            self.test.is_above(in_favour, level),
            self.test.is_within_margin(in_favour, level) if self.plan.margin else False,
            self.test.is_above(against, level),
        )
        return np.select(shown, list(Conclusion)[:3], Conclusion.INCONCLUSIVE)

    def is_met(self, found: Conclusions) -> Mask:
        least = Conclusion.BETTER if self.plan.require == "better" else Conclusion.NO_WORSE
        return found <= least

    def interval(self, control: Side, treatment: Side, level: float) -> tuple[float, float]:
        """The interval for the treatment's lead, on the test's own scale."""
        return (
            self.test.lower_end(control.high, treatment.low, level),
            -self.test.lower_end(treatment.high, control.low, level),
        )


def _pooled(pairs: Sequence[tuple[Value, Value]]) -> tuple[Value, Value]:
    """The means over a factor's pairs of arms. A pair is known only if both of its sides are."""
    if len(pairs) == 1:
        return pairs[0]
    known = [pair for pair in pairs if all(side.known is not None for side in pair)]

    def mean(side: int) -> Value:
        lows, highs, _ = zip(*(pair[side] for pair in pairs), strict=True)
        of_known = fmean(pair[side].known or 0 for pair in known) if known else None
        return Value(fmean(lows), fmean(highs), of_known)

    return mean(0), mean(1)


class Comparisons:
    """`comparison-v1`: a run's comparisons, which only a complete run can meet.

    With `anytime` the size of the sample depends on the results, so every test allows for that.
    `each` has the plan's comparisons, and then any that the rule adds where cases are `graded`.
    """

    def __init__(
        self,
        plans: Sequence[Comparison],
        *,
        anytime: bool,
        format_1: bool = False,
        graded: bool = False,
    ) -> None:
        self.stated, plans = len(plans), list(plans)
        # For each stated one: the places of those that must also be no worse for it to be met.
        self.guards = [self.guard(one, plans) if graded else [] for one in plans[: self.stated]]
        rates: type[PairedTest] = FixedRates if format_1 else CheckedRates
        costs: type[PairedTest] = FixedCosts
        if anytime:
            rates, costs = AnytimeRates, AnytimeCosts
        self.each = [
            Comparer(plan, costs(plan.margin) if plan.is_on_a_cost else rates(plan.margin))
            for plan in plans
        ]

    def guard(self, plan: Comparison, plans: list[Comparison]) -> list[int]:
        """The places in `plans` of a comparison's guards. One that is missing is added."""
        return []

    def conclude(self, sums: Sequence[Numbers]) -> tuple[Conclusions, Numbers]:
        """Each comparison's conclusion, and the level at which it was tested.

        Only "better" and "worse" hand their share of the level on. One that is "no worse" is
        still being tested for "better". An added one only restricts another, so it takes no share.
        """
        found = np.full((len(self.each), *sums[0].shape[:-2]), Conclusion.INCONCLUSIVE)
        levels, is_open = np.zeros(found.shape), np.ones(found.shape, dtype=bool)
        while True:
            level = LEVEL / np.maximum(is_open[: self.stated].sum(axis=0), 1)
            now = [one.conclude(own, level) for one, own in zip(self.each, sums, strict=True)]
            found, levels = np.where(is_open, now, found), np.where(is_open, level, levels)
            closed = is_open & ((found == Conclusion.BETTER) | (found == Conclusion.WORSE))
            for place, guards in enumerate(self.guards):  # a saving that is not met is no finding
                is_guarded = (found[guards] <= Conclusion.NO_WORSE).all(axis=0)
                closed[place] &= is_guarded | (found[place] == Conclusion.WORSE)
            closed[self.stated :] = True
            is_open &= ~closed
            if not (closed[: self.stated].any() and is_open.any()):
                return found, levels

    def met(self, found: Conclusions) -> Mask:
        """Whether each stated comparison has met its requirement."""
        is_no_worse = found <= Conclusion.NO_WORSE
        return np.array(
            [
                self.each[place].is_met(found[place]) & is_no_worse[guards].all(axis=0)
                for place, guards in enumerate(self.guards)
            ]
        )

    def allows_for_gaps(self, plan: Comparison) -> bool:
        """Whether a run with failed or missing trials can meet this requirement."""
        return False

    def may_stop(self, found: Conclusions) -> Mask:
        """Whether each comparison that stops early has met its requirement, or is worse."""
        is_worse, is_met = found == Conclusion.WORSE, self.met(found)
        decided = [
            is_met[place] | is_worse[[place, *guards]].any(axis=0)
            for place, guards in enumerate(self.guards)
            if self.each[place].plan.stop == "early"
        ]
        return np.asarray(np.all(decided, axis=0))


class ComparisonsDespiteAccidents(Comparisons):
    """`comparison-v2`: as `comparison-v1`, but failed and missing trials void only a cost.

    A rate or a score is tested on the worst that they could have given, and a cost has no worst.
    """

    def allows_for_gaps(self, plan: Comparison) -> bool:
        return not plan.is_on_a_cost


class GuardedComparisons(ComparisonsDespiteAccidents):
    """`comparison-v3`: as `comparison-v2`, but a cost is met only if correctness is no worse.

    Otherwise the cheapest way to meet one would be to give up at once.
    """

    def guard(self, plan: Comparison, plans: list[Comparison]) -> list[int]:
        if not plan.is_on_a_cost:
            return []
        sides = plan.factor, plan.control, plan.treatment
        own = [
            place
            for place, one in enumerate(plans[: self.stated])
            if one.on in MERITS and (one.factor, one.control, one.treatment) == sides
        ]
        if own:
            return own
        added = evolve(plan, on="correct", require="no worse", margin=GUARD_MARGIN, stop="end")
        if added not in plans:
            plans.append(added)
        return [plans.index(added)]
