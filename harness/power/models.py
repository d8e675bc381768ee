"""What the trials of a simulated study are drawn from."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from harness.judge.inference import Numbers
from harness.records.plan import Comparison

Indices = NDArray[np.int64]
# The standard deviations of the logarithm of a cost: between cases, and between a case's trials.
_CASE_SPREAD, _TRIAL_SPREAD = 1.0, 0.5


class Model(ABC):
    """`effect` is by how much the treatment is better: in rate, or as a share of the cost."""

    is_as_before = False

    def __init__(self, plan: Comparison, effect: float) -> None:
        self.plan, self.effect = plan, effect
        self.lead = -effect if plan.less_is_better else effect

    @abstractmethod
    def draw(self, chance: Generator, cases: Indices, repeats: int) -> tuple[Numbers, Numbers]:
        """The control's values and the treatment's, with a last axis for each case's repeats.

        `cases` are places in the plan. They matter in a suite, where a case is the same each time.
        """


class AssumedRates(Model):
    """Every trial passes or fails on its own, at its arm's rate."""

    def __init__(self, plan: Comparison, effect: float, rate: float) -> None:
        super().__init__(plan, effect)
        self.rate = rate

    def draw(self, chance: Generator, cases: Indices, repeats: int) -> tuple[Numbers, Numbers]:
        control, treatment = chance.random((2, *cases.shape, repeats))
        return (control < self.rate) * 1.0, (treatment < self.rate + self.lead) * 1.0


class AssumedCosts(Model):
    """Costs are log-normal."""

    def draw(self, chance: Generator, cases: Indices, repeats: int) -> tuple[Numbers, Numbers]:
        if self.plan.scope == "suite":
            sizes = np.random.default_rng(0).lognormal(0, _CASE_SPREAD, cases.max() + 1)[cases]
        else:
            sizes = chance.lognormal(0, _CASE_SPREAD, cases.shape)
        noise = chance.lognormal(0, _TRIAL_SPREAD, (2, *cases.shape, repeats))
        control, treatment = sizes[..., None] * noise
        return control, treatment * (1 + self.lead)


class Observed(Model):
    """An earlier run's pairs, drawn again. `pairs` has cases, repeats and the two arms as its axes.

    For another effect than that run's, costs are scaled. Rates are swapped between the arms in
    some cases, so that the arms disagree as often as they did, and changed only if that is not
    enough.
    """

    def __init__(self, plan: Comparison, effect: float | None, pairs: Numbers) -> None:
        self.pairs, self.is_as_before = pairs, effect is None
        self.control, self._treatment = (float(mean) for mean in pairs.mean(axis=(0, 1)))
        self._was = self._treatment - self.control
        if plan.is_on_a_cost:
            self._was /= self.control
        super().__init__(
            plan, self._was * (-1) ** plan.less_is_better if effect is None else effect
        )

    def draw(self, chance: Generator, cases: Indices, repeats: int) -> tuple[Numbers, Numbers]:
        had_cases, had_repeats, _ = self.pairs.shape
        # One repeat shows nothing of how a case varies, so each trial is then drawn from all cases.
        if self.plan.scope == "suite" and had_repeats > 1:
            cases, which = (
                cases % had_cases,
                chance.integers(had_repeats, size=(*cases.shape, repeats)),
            )
        else:
            # No repeat is drawn twice before all have been, as that would add noise of its own.
            cases = chance.integers(had_cases, size=cases.shape)
            which = (
                chance.integers(had_repeats, size=(*cases.shape, 1)) + np.arange(repeats)
            ) % had_repeats
        control, treatment = np.moveaxis(self.pairs[cases[..., None], which], -1, 0)
        if self.plan.is_on_a_cost:
            return control, treatment * (1 + self.lead) / (1 + self._was)
        return self._shifted(chance, cases, control, treatment)

    def _shifted(
        self, chance: Generator, cases: Indices, control: Numbers, treatment: Numbers
    ) -> tuple[Numbers, Numbers]:
        if (wanted := self.lead - self._was) == 0:
            return control, treatment
        # To swap a case that is behind, in the direction of the shift, gains twice its lead.
        goal = float(wanted > 0)
        means = self.pairs.mean(axis=1) if goal else 1 - self.pairs.mean(axis=1)
        leads = means[:, 1] - means[:, 0]
        by_swaps = -2 * float(np.minimum(leads, 0).mean())
        is_swapped = (leads[cases] < 0) & (chance.random(cases.shape) * by_swaps < abs(wanted))
        control, treatment = np.where(
            is_swapped[..., None], (treatment, control), (control, treatment)
        )
        room = 1 - float(means.max(axis=1).mean())
        is_changed = chance.random(treatment.shape) * room < abs(wanted) - by_swaps
        return control, np.where(is_changed, goal, treatment)
