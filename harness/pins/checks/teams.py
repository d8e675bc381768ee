"""What freeze refuses and warns of in a plan that has teams."""

from collections.abc import Iterator

from harness.base.words import counted_noun, shortened
from harness.pins.cases import Inputs
from harness.pins.checks.requirements import Requirement
from harness.records.corpus import Case
from harness.records.lock import Lock, Tree
from harness.records.plan import Plan
from harness.rooms.environments import Environments
from harness.rules.teams.hand_overs import in_scratch

_MUST_WRITE = "a member must be able to write in the scratch folder; remove it"
_IN_THE_WAY = (
    "is in the way of the team's scratch folder; name another folder with `scratch`, and give "
    "its first content as an arm's `artifact`"
)


def team_rules(plan: Plan) -> Iterator[Requirement]:
    is_team = plan.mode == "team"
    yield is_team and not plan.team, "team", "is missing; add [team], with its size and rounds"
    yield plan.team and not is_team, "team", 'needs mode = "team"'
    for name, arm in plan.arms.items():
        yield arm.scratchpad and not is_team, f"arms.{name}.scratchpad", 'needs mode = "team"'
        yield (
            is_team and arm.runtime.get("access") == "read",
            f"arms.{name}.runtime.access",
            _MUST_WRITE,
        )
    yield is_team and plan.runtime.access == "read", "runtime.access", _MUST_WRITE
    yield (
        is_team and plan.checks.reads == "required",
        "checks.reads",
        'a member changes its files, so reads cannot be required; use "recorded"',
    )


def member_problem(lock: Lock, inputs: Inputs, case: Case) -> str | None:
    if case.grader and case.grader.submissions > 1:
        return "a turn of a team has one submission; remove `submissions`, and use team.rounds"
    trees = [inputs.trees_of.tree_of(case.files_in(arm)) for arm in lock.arms]
    trees += inputs.arm_files.values()
    if commit := inputs.trees.get(case.id):
        trees.append(inputs.trees_of.repository(commit))
    path = next(filter(None, (_in_the_way(lock, tree) for tree in trees)), None)
    return path and f"{path} {_IN_THE_WAY}"


def set_up_rules(lock: Lock, environments: Environments) -> Iterator[Requirement]:
    for key, terms in lock.environments.items() if lock.team else ():
        path = (built := environments.built(key)) and _in_the_way(lock, built.manifest.left)
        yield path, f"environments.{terms.name}.setup", f"it leaves {path}, which {_IN_THE_WAY}"


def _in_the_way(lock: Lock, tree: Tree) -> str | None:
    paths = (*tree.files, *tree.links)
    return next(
        (p for p in paths if in_scratch(lock, p) or f"{lock.scratch}/".startswith(f"{p}/")), None
    )


def left_over_cases(lock: Lock) -> str:
    return (
        f"{counted_noun(len(lock.left_over), 'case')} left over from teams of "
        f"{lock.cases_per_unit}, and run in no arm: {shortened(', '.join(lock.left_over))}"
    )


def team_warnings(lock: Lock) -> Iterator[str]:
    if lock.left_over:
        yield left_over_cases(lock)
    if lock.team and any(arm.runtime.isolation == "process" for arm in lock.arms.values()):
        yield (
            "a member that is not isolated could reach the folders of others, and no row would "
            'show it; set runtime.isolation = "bubblewrap"'
        )
