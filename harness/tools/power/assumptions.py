"""What is assumed of each comparison: what the user stated, an earlier run, or else a default."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from harness.analysis.results import Results, results_by_arm
from harness.analysis.verified import VerifiedRun
from harness.base.errors import InputError
from harness.base.words import counted_noun
from harness.records.plan import Comparison
from harness.rules.inference import Numbers
from harness.rules.trials import Block
from harness.tools.power.simulation import AssumedCosts, AssumedRates, Model, Observed
from harness.views.numbers import percent

# What an earlier run says about the rates and costs of a new one.


class EarlierRun:
    def __init__(self, run: VerifiedRun) -> None:
        self.run_id, self._arms = run.lock.run_id, results_by_arm(run)

    def pairs(self, plan: Comparison) -> Numbers | None:
        """By case or team, repeat and arm. None unless it ran both arms, on more than one case."""
        if not {plan.control, plan.treatment} <= self._arms.keys():
            return None
        control, treatment = (
            _by_block(self._arms[a], plan.on) for a in (plan.control, plan.treatment)
        )
        cases: dict[str, list[tuple[float, float]]] = {}
        for block in filter(treatment.__contains__, control):
            cases.setdefault(block.case, []).append((control[block], treatment[block]))
        if len(cases) < 2:
            return None
        # A case that lost a repeat has its others in that one's place.
        repeats = max(map(len, cases.values()))
        pairs = np.array([np.resize(own, (repeats, 2)) for own in cases.values()], dtype=float)
        return None if plan.is_on_a_cost and not pairs.any(axis=(0, 1)).all() else pairs

    def unknown_trials(self, plan: Comparison) -> int:
        """Those of the two arms that count for the comparison, and have no known value."""
        arms = (self._arms[arm] for arm in (plan.control, plan.treatment) if arm in self._arms)
        values = (results.values(plan.on).of(trial) for results in arms for trial in results.trials)
        return sum(value.known is None for value in values if value)

    def mean(self, arm: str, on: str) -> float | None:
        """For one trial: of the arm with that name, or else of all arms."""
        arms = [self._arms[arm]] if arm in self._arms else self._arms.values()
        known = [value for results in arms for value in results.known_by_trial(on).values()]
        return fmean(known) if known else None

    def calls_a_trial(self) -> float:
        """With its submissions and retries."""
        rows = [row for results in self._arms.values() for row in results.rows]
        return len(rows) / counted if (counted := sum(row.counted for row in rows)) else 1


def _by_block(results: Results, on: str) -> dict[Block, float]:
    steps: dict[Block, list[float]] = {}
    for trial, value in results.known_by_trial(on).items():
        steps.setdefault(Block(results.unit_of(trial.case), trial.repeat), []).append(value)
    return {block: fmean(values) for block, values in steps.items()}


# The effects that are tried unless one is given: for a plan that seeks a gain, and for a gate.
_GAINS = (0.0, 0.1, 0.2, 0.3)
_LOSSES = (0.0, -0.1, -0.2, -0.3)
_RATE = 0.5


class Assumed:
    def __init__(
        self, plan: Comparison, rate: float | None, earlier: EarlierRun | None, unit: str
    ) -> None:
        self.plan, self._earlier, self._unit = plan, earlier, unit
        is_stated = rate is not None and not plan.is_on_a_cost
        self.pairs = earlier.pairs(plan) if earlier and not is_stated else None
        seen = earlier.mean(plan.control, plan.on) if earlier and not is_stated else None
        self._source = f", as in {earlier.run_id}" if earlier and seen is not None else ""
        self._rate = next(value for value in (rate, seen, _RATE) if value is not None)

    def __str__(self) -> str:
        return " ".join((self._drawn_from(), *self._cautions()))

    def _cautions(self) -> Iterator[str]:
        if self._earlier and (unknown := self._earlier.unknown_trials(self.plan)):
            yield (
                f"That leaves out {counted_noun(unknown, 'trial')} of {self._earlier.run_id} with "
                "no known result. Such trials count against a claim, so these chances are too high."
            )
        if self.plan.require == "better" and not self.allows(_GAINS[1]):
            yield f"The rate of {self.plan.control} leaves almost no room for a gain."

    def _drawn_from(self) -> str:
        if self.pairs is not None and self._earlier:
            cases = counted_noun(len(self.pairs), self._unit)
            return f"Trials are drawn from those of the {cases} of {self._earlier.run_id}."
        if self.plan.is_on_a_cost:
            return (
                f"Costs are log-normal, and spread by factors of 2.7 by {self._unit} and 1.6 by "
                "trial."
            )
        apart = "trials are independent"
        if self._unit == "team":
            apart = "a team's members all fare the same, which is the worst case"
        return (
            f"The rate of {self.plan.control} is {percent(self._rate)}{self._source}, on every "
            f"{self._unit} alike, and {apart}."
        )

    def allows(self, effect: float) -> bool:
        if self.plan.is_on_a_cost:
            return effect < 1
        rate = self._rate if self.pairs is None else self.pairs[..., 0].mean()
        return bool(0 <= round(rate + effect * (-1) ** self.plan.less_is_better, 9) <= 1)

    def model(self, effect: float | None) -> Model:
        """With None, the effect is the earlier run's."""
        if self.pairs is not None:
            return Observed(self.plan, effect, self.pairs)
        if self.plan.is_on_a_cost:
            return AssumedCosts(self.plan, effect or 0)
        return AssumedRates(self.plan, effect or 0, self._rate)


def models_for(assumed: Sequence[Assumed], effects: Sequence[float]) -> Iterator[list[Model]]:
    """For each scenario, a model of every comparison."""
    for effect in effects:
        if one := next((one for one in assumed if not one.allows(effect)), None):
            mend = "" if one.plan.is_on_a_cost else ", or another --rate"
            raise InputError(
                f"--effect {effect:g} is more than {one.plan.on} can change; give a smaller one"
                f"{mend}. {one}"
            )
    if not effects:
        as_before = [one.model(None) for one in assumed]
        seen = {model.effect for model in as_before if model.is_as_before}
        if seen:
            yield as_before
        is_a_gate = all(one.plan.require == "no worse" and one.plan.margin for one in assumed)
        usual = _LOSSES if is_a_gate else _GAINS
        effects = [
            effect
            for effect in usual
            if {effect} != seen and all(one.allows(effect) for one in assumed)
        ]
    for effect in effects:
        yield [one.model(effect) for one in assumed]
