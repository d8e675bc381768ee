"""The checks of a pinned plan: what freeze refuses, and what it only warns of.

Each check is a generator of `Problem`s, and the tables here give their order. The checks that need
only the plan come first, and are in `plans/checks.py`.
"""

from collections.abc import Iterator
from itertools import chain

from harness.base.errors import Problem
from harness.pins.cases import Inputs
from harness.pins.checks import arms, cases, comparisons, limits, treatments
from harness.pins.graders import refuse_missing_graders
from harness.pins.grading_terms import refuse_ungradable
from harness.pins.pinning import PinnedPlan
from harness.plans.features import FEATURES
from harness.plans.written import described, refuse
from harness.records.lock import Lock

_MOST_WARNINGS = 20


def refuse_unworkable(pinned: PinnedPlan) -> None:
    """Refuses a plan that asks for what could not be done or shown."""
    file, lock, inputs = pinned.file, pinned.lock, pinned.inputs
    refuse(pinned.pin_set.problems)
    of_the_plan = (
        limits.size_problems(lock),
        limits.price_problems(lock),
        arms.problems(lock),
        comparisons.name_problems(file.plan, lock),
        comparisons.cost_problems(file.plan, lock),
    )
    refuse(chain(*of_the_plan), file.name)
    refuse_unworkable_cases(lock, inputs)
    for runtime in pinned.runtimes.values():
        refuse_missing_graders(lock, inputs, runtime.graders)
    of_the_plan_with_its_cases = (
        *(feature.set_up_problems(lock, pinned.environments) for feature in FEATURES),
        cases.grading_problems(lock, inputs),
        treatments.clashes(pinned),
    )
    refuse(chain(*of_the_plan_with_its_cases), file.name)


def refuse_unworkable_cases(lock: Lock, inputs: Inputs) -> None:
    refuse_ungradable(lock, inputs)
    for case in inputs.chosen:
        of_the_case = (
            cases.chain_problems(lock, case),
            *(
                one.case_problems(lock, case, cases.room_parts(lock, inputs, case))
                for one in FEATURES
            ),
            cases.room_problems(lock, inputs, case),
            cases.evidence_problems(lock, inputs, case),
        )
        refuse(chain(*of_the_case), inputs.where(case))


def warnings_of(pinned: PinnedPlan) -> Iterator[Problem]:
    """What is allowed, but seldom meant."""
    lock, inputs = pinned.lock, pinned.inputs
    return chain(
        comparisons.design_warnings(lock, comparisons.unscored_cases(inputs.chosen, lock.grading)),
        *(feature.warnings(lock, inputs.chosen) for feature in FEATURES),
        arms.design_warnings(lock, inputs),
        treatments.unloaded_files(pinned),
        treatments.server_warnings(pinned),
        treatments.arm_warnings(pinned),
        arms.unequal_rights(lock),
        arms.runtime_warnings(pinned),
        arms.exposed_keys(pinned),
        limits.price_warnings(lock, {}),
        cases.warnings(lock, inputs),
        cases.file_warnings(pinned),
    )


def plan_warnings(pinned: PinnedPlan) -> tuple[str, ...]:
    """The warnings as they are shown: each once, and only the first few."""
    lines = tuple(dict.fromkeys(map(described, warnings_of(pinned))))
    if len(lines) <= _MOST_WARNINGS:
        return lines
    return *lines[:_MOST_WARNINGS], f"and {len(lines) - _MOST_WARNINGS} more warnings"
