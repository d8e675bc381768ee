"""The rule that fills each role in a run, as its lock names it.

Code outside this folder gets its rules here, so that it always has the revision that is in force.
Each is typed as its role's first revision, which the later ones extend.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

from harness.records.corpus import Case, Expected
from harness.records.lock import Lock
from harness.records.plan import Comparison
from harness.rules.grades import AnswerRule, GradingRule, role_for
from harness.rules.revisions import GRADING_KINDS, class_in_force, class_named, newest
from harness.rules.run_files import RunFiles
from harness.rules.trials import Schedule

if TYPE_CHECKING:
    from harness.rules.calls.cost import Costs
    from harness.rules.calls.measured import MetricReader
    from harness.rules.calls.reads import WholeRead
    from harness.rules.calls.score import Scores
    from harness.rules.reuse.matching import Matching
    from harness.rules.runs.comparison import Comparisons
    from harness.rules.runs.race import Racing


def schedule_for(lock: Lock, run_files: RunFiles) -> Schedule:
    """The lock's schedule, wrapped in its race or its early stop if it has stages."""
    schedule: Schedule = class_in_force(lock, "trials")(lock, run_files)
    if stages := schedule.stages():
        role = "race" if lock.selection else "stop"
        schedule = class_in_force(lock, role)(lock, schedule, stages)
    return schedule


def race_rule(lock: Lock | None = None) -> "type[Racing]":
    """With no lock, the rule that a plan would be given if it were frozen now."""
    rule = class_in_force(lock, "race") if lock else class_named(newest("race"), "race")
    return cast("type[Racing]", rule)


def matching_for(lock: Lock, cases: Mapping[str, Case]) -> "Matching":
    """The rule that says which earlier trials the lock takes. `cases` are as they were written."""
    return cast("Matching", class_in_force(lock, "reuse")(lock, cases))


def costs_for(lock: Lock, run_files: RunFiles) -> "Costs":
    return cast("Costs", class_in_force(lock, "cost")(lock, run_files))


def scores_for(lock: Lock, run_files: RunFiles) -> "Scores":
    return cast("Scores", class_named(_named_or_first(lock, "score"), "score")(lock, run_files))


def checks_graders(lock: Lock) -> bool:
    """Whether a run of this lock tries its graders before its first call."""
    return bool(class_named(_named_or_first(lock, "score"), "score").checks_graders)


def grading_rule(lock: Lock, expected: Expected) -> GradingRule:
    """The rule that grades a case which expects something, with the plan's terms filled in."""
    return cast("GradingRule", class_in_force(lock, str(role_for(expected)), *GRADING_KINDS)())


def answer_rule(lock: Lock, role: str) -> AnswerRule:
    return cast("AnswerRule", class_in_force(lock, role, "answer")())


def read_rule(name: str) -> "WholeRead":
    """The rule for reads that an agent's adapter, or a row, names."""
    return cast("WholeRead", class_named(name, "read")())


def metric_reader(lock: Lock) -> "MetricReader":
    """A new reader, for one stream."""
    return cast("MetricReader", class_in_force(lock, "metrics")())


def comparisons_for(lock: Lock, plans: Sequence[Comparison], *, anytime: bool) -> "Comparisons":
    rule = class_named(_named_or_first(lock, "comparison"), "comparison")
    made = rule(plans, anytime=anytime, format_1=lock.version == 1, graded=lock.has_grades)
    return cast("Comparisons", made)


def newest_comparisons(
    plans: Sequence[Comparison], *, anytime: bool, graded: bool
) -> "Comparisons":
    """The rule that a plan would be given if it were frozen now."""
    rule = class_named(newest("comparison"), "comparison")
    return cast("Comparisons", rule(plans, anytime=anytime, graded=graded))


def _named_or_first(lock: Lock, role: str) -> str:
    """A lock of format 1 names no rule for scores or comparisons, and means the first revision."""
    return lock.rules.get(role, f"{role}-v1")
