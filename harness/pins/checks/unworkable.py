from harness.pins.checks import comparisons, limits
from harness.pins.checks import refuse_unworkable_cases as refuse_unworkable_cases  # FORWARD
from harness.plans.plan_file import PlanFile
from harness.plans.written import refuse
from harness.records.lock import Lock


def refuse_unknown_names(file: PlanFile, lock: Lock) -> None:  # FORWARD
    refuse(comparisons.name_problems(file.plan, lock), file.name)


def refuse_unpriced(file: PlanFile, lock: Lock) -> None:  # FORWARD
    refuse(limits.price_problems(lock), file.name)
