"""What is assumed of each comparison: what the user stated, an earlier run, or else a default."""

from collections.abc import Iterator, Sequence
from itertools import product
from statistics import fmean

import numpy as np

from harness.analysis.results import Results, results_by_arm
from harness.analysis.verified import VerifiedRun
from harness.base.errors import InputError
from harness.base.words import counted_noun
from harness.records.plan import Comparison, Plan
from harness.rules.runs.inference import Numbers
from harness.rules.trials import Block
from harness.tools.power.simulation import AssumedCosts, AssumedRates, Model, Observed
from harness.views.numbers import percent

# The effects that are tried unless one is given: for a plan that seeks a gain, and for a gate.
_GAINS = (0.0, 0.1, 0.2, 0.3)
_LOSSES = (0.0, -0.1, -0.2, -0.3)
_RATE = 0.5


class EarlierRun:
    """What an earlier run says about the rates and costs of a new one."""

    def __init__(self, run: VerifiedRun) -> None:
        self.run_id, self._arms = run.lock.run_id, results_by_arm(run)

    def pairs(self, plan: Comparison) -> Numbers | None:
        """Its values by unit, repeat and arm. None unless it ran both arms on several units."""
        if not {plan.control, plan.treatment} <= self._arms.keys():
            return None
        control = _by_block(self._arms[plan.control], plan.on)
        treatment = _by_block(self._arms[plan.treatment], plan.on)
        cases: dict[str, list[tuple[float, float]]] = {}
        for block, value in control.items():
            if block in treatment:
                cases.setdefault(block.case, []).append((value, treatment[block]))
        if len(cases) < 2:
            return None
        # A case that lost a repeat has its others in that one's place.
        repeats = max(map(len, cases.values()))
        pairs = np.array([np.resize(own, (repeats, 2)) for own in cases.values()], dtype=float)
        an_arm_is_all_zero = not pairs.any(axis=(0, 1)).all()
        return None if plan.is_on_a_cost and an_arm_is_all_zero else pairs

    def unknown_trials(self, plan: Comparison) -> int:
        """How many trials count for the comparison, and have no known value."""
        arms = (self._arms[arm] for arm in (plan.control, plan.treatment) if arm in self._arms)
        values = (results.values(plan.on).of(trial) for results in arms for trial in results.trials)
        return sum(value.known is None for value in values if value)

    def mean(self, arm: str, on: str) -> float | None:
        """The mean of a trial in the arm with that name, or else in all arms."""
        arms = [self._arms[arm]] if arm in self._arms else self._arms.values()
        known = [value for results in arms for value in results.known_by_trial(on).values()]
        return fmean(known) if known else None

    def calls_per_trial(self) -> float:
        """Submissions and retries make this more than one."""
        rows = [row for results in self._arms.values() for row in results.rows]
        trials = sum(row.counted for row in rows)
        return len(rows) / trials if trials else 1


def _by_block(results: Results, on: str) -> dict[Block, float]:
    steps: dict[Block, list[float]] = {}
    for trial, value in results.known_by_trial(on).items():
        steps.setdefault(Block(results.unit_of(trial.case), trial.repeat), []).append(value)
    return {block: fmean(values) for block, values in steps.items()}


class Assumed:
    """What one comparison's trials are drawn from. As text, it says so to the user."""

    def __init__(
        self, plan: Comparison, rate: float | None, earlier: EarlierRun | None, study: Plan
    ) -> None:
        self.plan, self._earlier, self._study = plan, earlier, study
        self._rate = _RATE if rate is None else rate
        self._pairs, self._source = None, ""
        is_stated = rate is not None and not plan.is_on_a_cost
        if earlier and not is_stated:
            self._pairs = earlier.pairs(plan)
            seen = earlier.mean(plan.control, plan.on)
            if seen is not None:
                self._rate, self._source = seen, f", as in {earlier.run_id}"

    def __str__(self) -> str:
        return " ".join((self._drawn_from(), *self._cautions()))

    def _cautions(self) -> Iterator[str]:
        unknown = self._earlier.unknown_trials(self.plan) if self._earlier else 0
        if self._earlier and unknown:
            yield (
                f"That leaves out {counted_noun(unknown, 'trial')} of {self._earlier.run_id} with "
                "no known result. Such trials count against a claim, so these chances are too high."
            )
        if self.plan.require == "better" and not self.allows(_GAINS[1]):
            yield f"The rate of {self.plan.control} leaves almost no room for a gain."

    def _drawn_from(self) -> str:
        unit = self._study.unit
        if self._pairs is not None and self._earlier:
            units = counted_noun(len(self._pairs), unit)
            return f"Trials are drawn from those of the {units} of {self._earlier.run_id}."
        if self.plan.is_on_a_cost:
            return f"Costs are log-normal, and spread by factors of 2.7 by {unit} and 1.6 by trial."
        dependence = "trials are independent"
        if self._study.cases_per_unit > 1:
            dependence = f"a {unit}'s members all fare the same, which is the worst case"
        return (
            f"The rate of {self.plan.control} is {percent(self._rate)}{self._source}, on every "
            f"{unit} alike, and {dependence}."
        )

    def allows(self, effect: float) -> bool:
        if self.plan.is_on_a_cost:
            return effect < 1
        rate = self._rate if self._pairs is None else self._pairs[..., 0].mean()
        change = -effect if self.plan.less_is_better else effect
        return bool(0 <= round(rate + change, 9) <= 1)

    def model(self, effect: float | None) -> Model:
        """With None, the effect is the earlier run's."""
        if self._pairs is not None:
            return Observed(self.plan, effect, self._pairs)
        if self.plan.is_on_a_cost:
            return AssumedCosts(self.plan, effect or 0)
        return AssumedRates(self.plan, effect or 0, self._rate)


def models_for(assumed: Sequence[Assumed], effects: Sequence[float]) -> list[list[Model]]:
    """For each scenario, a model of every comparison."""
    if not effects:
        return _usual_scenarios(assumed)
    for effect, one in product(effects, assumed):
        if not one.allows(effect):
            or_a_rate = "" if one.plan.is_on_a_cost else ", or another --rate"
            raise InputError(
                f"--effect {effect:g} is more than {one.plan.on} can change; give a smaller one"
                f"{or_a_rate}. {one}",
                code="effect-too-large",
            )
    return [[one.model(effect) for one in assumed] for effect in effects]


def _usual_scenarios(assumed: Sequence[Assumed]) -> list[list[Model]]:
    """The earlier run's effect if there is one, and then each usual effect that is possible."""
    as_before = [one.model(None) for one in assumed]
    seen = {model.effect for model in as_before if model.is_as_before}
    scenarios = [as_before] if seen else []
    is_a_gate = all(one.plan.require == "no worse" and one.plan.margin for one in assumed)
    for effect in _LOSSES if is_a_gate else _GAINS:
        if {effect} != seen and all(one.allows(effect) for one in assumed):
            scenarios.append([one.model(effect) for one in assumed])
    return scenarios
