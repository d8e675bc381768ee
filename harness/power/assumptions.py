"""What is assumed of each comparison: what the user stated, an earlier run, or else a default."""

from collections.abc import Iterator, Sequence

from harness.errors import InputError
from harness.power.earlier import EarlierRun
from harness.power.models import AssumedCosts, AssumedRates, Model, Observed
from harness.records.plan import Comparison
from harness.report.figures import percent
from harness.words import counted_noun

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
