"""Thousands of studies at once, each followed as it grows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from harness.records.plan import Comparison
from harness.rules.runs.comparison import Comparer, Comparisons, Conclusions, Side
from harness.rules.runs.inference import Numbers

Indices = NDArray[np.int64]

# With so many studies, a simulated chance is within 1.6 points of the true one, 19 times in 20.
STUDIES = 4000
# How many values are drawn at a time.
_BATCH = 500_000
# The standard deviations of the logarithm of a cost: between cases, and between a case's trials.
_CASE_SPREAD, _TRIAL_SPREAD = 1.0, 0.5


class Model(ABC):
    """What the trials of a simulated study are drawn from.

    `effect` is by how much the treatment is better: in rate, or as a share of the cost. `lead` is
    by how much its value is higher.
    """

    is_as_before = False

    def __init__(self, plan: Comparison, effect: float) -> None:
        self.plan, self.effect = plan, effect
        self.lead = -effect if plan.less_is_better else effect

    @abstractmethod
    def draw(self, rng: Generator, cases: Indices, repeats: int) -> tuple[Numbers, Numbers]:
        """The control's values and the treatment's, with a last axis for each case's repeats.

        `cases` are places in the plan. They matter in a suite, where a case is the same each time.
        """


class AssumedRates(Model):
    """Every trial passes or fails on its own, at its arm's rate."""

    def __init__(self, plan: Comparison, effect: float, rate: float) -> None:
        super().__init__(plan, effect)
        self.rate = rate

    def draw(self, rng: Generator, cases: Indices, repeats: int) -> tuple[Numbers, Numbers]:
        control, treatment = rng.random((2, *cases.shape, repeats))
        passes = control < self.rate, treatment < self.rate + self.lead
        return passes[0].astype(float), passes[1].astype(float)


class AssumedCosts(Model):
    """Costs are log-normal."""

    def draw(self, rng: Generator, cases: Indices, repeats: int) -> tuple[Numbers, Numbers]:
        if self.plan.scope == "suite":
            sizes = np.random.default_rng(0).lognormal(0, _CASE_SPREAD, cases.max() + 1)[cases]
        else:
            sizes = rng.lognormal(0, _CASE_SPREAD, cases.shape)
        noise = rng.lognormal(0, _TRIAL_SPREAD, (2, *cases.shape, repeats))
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
        control, treatment = (float(mean) for mean in pairs.mean(axis=(0, 1)))
        self._observed_lead = treatment - control
        if plan.is_on_a_cost:
            self._observed_lead /= control
        if effect is None:
            effect = -self._observed_lead if plan.less_is_better else self._observed_lead
        super().__init__(plan, effect)

    def draw(self, rng: Generator, cases: Indices, repeats: int) -> tuple[Numbers, Numbers]:
        had_cases, had_repeats, _ = self.pairs.shape
        # One repeat shows nothing of how a case varies, so each trial is then drawn from all cases.
        if self.plan.scope == "suite" and had_repeats > 1:
            cases = cases % had_cases
            which = rng.integers(had_repeats, size=(*cases.shape, repeats))
        else:
            # No repeat is drawn twice before all have been, as that would add noise of its own.
            cases = rng.integers(had_cases, size=cases.shape)
            first = rng.integers(had_repeats, size=(*cases.shape, 1))
            which = (first + np.arange(repeats)) % had_repeats
        control, treatment = np.moveaxis(self.pairs[cases[..., None], which], -1, 0)
        if self.plan.is_on_a_cost:
            return control, treatment * (1 + self.lead) / (1 + self._observed_lead)
        return self._shifted(rng, cases, control, treatment)

    def _shifted(
        self, rng: Generator, cases: Indices, control: Numbers, treatment: Numbers
    ) -> tuple[Numbers, Numbers]:
        """Move the observed lead to the wanted one: by swaps, and then by changed trials."""
        wanted = self.lead - self._observed_lead
        if wanted == 0:
            return control, treatment
        # Swapping the arms of a case whose treatment is behind gains twice the gap.
        goal = float(wanted > 0)
        means = self.pairs.mean(axis=1) if goal else 1 - self.pairs.mean(axis=1)
        leads = means[:, 1] - means[:, 0]
        by_swaps = -2 * float(np.minimum(leads, 0).mean())
        is_swapped = (leads[cases] < 0) & (rng.random(cases.shape) * by_swaps < abs(wanted))
        control, treatment = np.where(
            is_swapped[..., None], (treatment, control), (control, treatment)
        )
        room = 1 - float(means.max(axis=1).mean())
        is_changed = rng.random(treatment.shape) * room < abs(wanted) - by_swaps
        return control, np.where(is_changed, goal, treatment)


class Design(NamedTuple):
    """The planned study. Its `size` is the number that grows in the search for a larger one."""

    cases: int
    # How many of the cases count for each measure.
    counted: Mapping[str, int]
    repeats: int
    # Whether the study grows, and may stop, by a repeat of its suite or else by a case.
    by_repeat: bool
    stops_early: bool

    @property
    def size(self) -> int:
        return self.repeats if self.by_repeat else self.cases


class Studies(NamedTuple):
    """How the studies of one size ended."""

    size: int
    # By comparison, and then by study.
    conclusions: Conclusions
    # The cases or repeats that each study made.
    made: Numbers
    # The share of the studies that have not stopped early.
    going: float


def simulate(rule: Comparisons, models: Sequence[Model], design: Design) -> Iterator[Studies]:
    """Yield every size up to 50, the design's own, and then one in every 2%, without end."""
    rng = np.random.default_rng(0)
    no_trials = Side.exactly(np.ones((STUDIES, 0)))
    sums = [comparer.terms(no_trials, no_trials).sum(axis=1) for comparer in rule.each]
    conclusions, made = rule.conclude(sums)[0], np.zeros(STUDIES)
    going = np.arange(STUDIES)
    for size in count(1):
        made[going] = size
        if len(going):
            for comparer, model, own in zip(rule.each, models, sums, strict=True):
                for added, repeats in _stage(design, model, size):
                    cases = np.tile(added, (len(going), 1))
                    own[going] += _sums(comparer, *model.draw(rng, cases, repeats))
        is_reported = size == design.size or size % (size // 50 + 1) == 0
        if is_reported or design.stops_early:
            found = rule.conclude([own[going] for own in sums])[0]
            conclusions[:, going] = found
            if design.stops_early:
                going = going[~rule.may_stop(found)]
        if is_reported:
            yield Studies(size, conclusions.copy(), made.copy(), len(going) / STUDIES)


def _stage(design: Design, model: Model, size: int) -> Iterator[tuple[range, int]]:
    """The cases that the measure gains as a study grows to this size, and their repeats."""
    cases, counted = design.cases, design.counted[model.plan.on]
    if design.by_repeat:
        step = _BATCH // STUDIES
        for first in range(0, counted, step):
            yield range(first, min(first + step, counted)), 1
    elif added := range((size - 1) * counted // cases, size * counted // cases):
        yield added, design.repeats


def _sums(comparer: Comparer, control: Numbers, treatment: Numbers) -> Numbers:
    """What the drawn trials add to each study's sums. Their axes are study, case and repeat."""
    if comparer.plan.scope == "suite":  # each trial is an observation
        sides = [side.reshape(len(side), -1) for side in (control, treatment)]
    else:
        sides = [side.mean(axis=-1) for side in (control, treatment)]
    sums: Numbers = comparer.terms(*map(Side.exactly, sides)).sum(axis=1)
    return sums
