"""All that `power` and `rehearse` know of teams. A plan with no team has units of one case."""

from collections.abc import Sequence

from attrs import evolve

from harness.base.errors import InputError
from harness.pins.cases import Inputs
from harness.records.lock import Lock
from harness.records.plan import Plan
from harness.rules.revisions import newest


def units_of(inputs: Inputs) -> Sequence[tuple[str, ...]]:
    """The groups of cases that the statistics take to be independent of one another."""
    return inputs.deal.units or [(case.id,) for case in inputs.chosen]


def count(plan: Plan, units: int) -> int | None:
    """The number of teams in a study of so many units, or None if it has no teams."""
    return units if plan.team else None


def calls_per_trial(plan: Plan) -> int:
    return plan.rounds


def assumed_dependence(plan: Plan) -> str:
    """What a simulation assumes of the trials within a unit."""
    if plan.team:
        return "a team's members all fare the same, which is the worst case"
    return "trials are independent"


def refuse_other_teams(earlier: Lock, plan: Plan) -> None:
    if earlier.team != plan.team:
        raise InputError(
            "--from takes a run with the same [team] as the plan, or none in both",
            code="other-teams",
        )


def without_teams(lock: Lock) -> Lock:
    """Each case on its own. One call shows what a runtime does with a member's prompt."""
    mode = "sample" if lock.team else lock.mode
    rules = lock.rules | {"trials": newest("trials")}
    return evolve(lock, mode=mode, team=None, teams=(), rules=rules)
