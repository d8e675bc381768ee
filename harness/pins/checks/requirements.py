"""How a rule that a plan must keep is stated, and enforced."""

from collections.abc import Iterable

from harness.plans.plan_file import PlanFile

# Whether the plan breaks the rule, the place in the plan, and the problem with its mend.
Requirement = tuple[object, str, str]


def enforce(file: PlanFile, rules: Iterable[Requirement]) -> None:
    for broken, place, problem in rules:
        if broken:
            raise file.error(place, problem)
