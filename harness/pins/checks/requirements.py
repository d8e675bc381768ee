from collections.abc import Iterable

from harness.base.errors import Problem
from harness.plans.plan_file import PlanFile
from harness.plans.written import refuse


def enforce(file: PlanFile, problems: Iterable[Problem]) -> None:  # FORWARD
    refuse(problems, file.name)
