"""The checks of a pinned plan: what freeze refuses, and what it only warns of.

The checks that need only the plan come first, and are in `plans/checks.py`.
"""

from collections.abc import Iterator
from itertools import chain

from harness.base.errors import Problem
from harness.pins.cases import Inputs
from harness.pins.checks import arms, cases, comparisons, leaks, limits, secrets, treatments
from harness.pins.graders import refuse_missing_graders
from harness.pins.grading_terms import refuse_ungradable
from harness.pins.pinning import PinnedPlan
from harness.plans.features import FEATURES
from harness.plans.written import described, refuse
from harness.records.lock import Lock

_MOST_WARNINGS = 20


def refuse_unworkable(pinned: PinnedPlan) -> None:
    """Refuses a plan that asks for what could not be done or shown."""
    plan, where, lock, inputs = pinned.file.plan, pinned.file.name, pinned.lock, pinned.inputs
    refuse(pinned.pin_set.problems)
    refuse(limits.size_problems(lock), where)
    refuse(limits.price_problems(lock), where)
    refuse(arms.problems(lock), where)
    refuse(secrets.problems(pinned), where)
    refuse(comparisons.name_problems(plan, lock), where)
    refuse(comparisons.cost_problems(plan, lock), where)
    refuse_unworkable_cases(lock, inputs)
    for runtime in pinned.runtimes.values():
        refuse_missing_graders(lock, inputs, runtime.graders)
    for feature in FEATURES:
        refuse(feature.set_up_problems(lock, pinned.environments), where)
    refuse(cases.grading_problems(lock, inputs), where)
    refuse(treatments.clashes(pinned), where)
    refuse(leaks.problems(plan.checks, lock), where)


def refuse_unworkable_cases(lock: Lock, inputs: Inputs) -> None:
    refuse_ungradable(lock, inputs)
    for case in inputs.chosen:
        refuse(cases.problems(lock, inputs, case), inputs.where(case))


def warnings_of(pinned: PinnedPlan) -> Iterator[Problem]:
    """What is allowed, but seldom meant."""
    lock, inputs = pinned.lock, pinned.inputs
    return chain(
        comparisons.design_warnings(lock, comparisons.unscored_cases(inputs.chosen, lock.grading)),
        *(feature.warnings(lock, inputs.chosen) for feature in FEATURES),
        (
            Problem("unlike-original", "", f"unlike in the original, {one}")
            for one in lock.unlike_original
        ),
        leaks.warnings(lock),
        arms.design_warnings(lock, inputs),
        treatments.unloaded_files(pinned),
        treatments.server_warnings(pinned),
        treatments.arm_warnings(pinned),
        arms.unequal_rights(lock),
        arms.runtime_warnings(pinned),
        arms.sandbox_warnings(pinned),
        secrets.warnings(pinned),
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
