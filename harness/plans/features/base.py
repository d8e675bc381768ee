"""What a feature of plans is, and each point at which one can add something."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from harness.base.errors import Problem
from harness.plans.plan_file import PlanFile
from harness.records.corpus import Case
from harness.records.lock import Environment, Loadable, Lock, Tree
from harness.records.plan import ContainerPlan, Plan, Runtime, Terms
from harness.rooms.environments import Environments


class Deal(NamedTuple):
    """The chosen cases, in the groups that the statistics take to be independent."""

    # Each is the cases of a team in the order of their turns, those of a group, or one case.
    units: tuple[tuple[str, ...], ...] = ()
    # The cases that fill no team, and so do not run.
    left_out: tuple[str, ...] = ()
    # The names of the first units, where they have any.
    names: tuple[str, ...] = ()


class Feature:
    """A subclass overrides the methods that it needs. It is called for every plan."""

    def plan_problems(self, plan: Plan, runtimes: Sequence[Runtime]) -> Iterable[Problem]:
        return ()

    def case_problems(self, lock: Lock, case: Case, trees: Iterable[Tree]) -> Iterable[Problem]:
        """`trees` are the parts of which the case's rooms are made."""
        return ()

    def set_up_problems(self, lock: Lock, environments: Environments) -> Iterable[Problem]:
        return ()

    def warnings(self, lock: Lock, cases: Sequence[Case]) -> Iterable[Problem]:
        return ()

    def deal(self, file: PlanFile, cases: Sequence[Case]) -> Deal | None:
        """The chosen cases in groups, or None if each stands alone."""
        return None

    def scratch_notice(self, file: PlanFile, arm: str) -> str:
        """What the arm's prompt adds about the scratch folder."""
        return ""

    def loads(self, plan: Plan, agent: str) -> Iterable[Loadable]:
        """What the agent must be told to load, besides what the arms supply."""
        return ()

    def environment(
        self,
        terms: Environment,
        stated: ContainerPlan,
        plan: Plan,
        images_folder: Callable[[], str],
    ) -> Environment:
        """An environment as the lock holds it. `images_folder` gives its image's working folder."""
        return terms

    def rules(self, terms: Terms) -> dict[str, str]:
        """The revisions that the lock names, by role, besides or in place of the usual ones."""
        return {}

    def lock_fields(self, plan: Plan, dealt: Deal) -> dict[str, Any]:
        return {}

    def arm_fields(self, file: PlanFile, arm: str) -> dict[str, Any]:
        return {}

    def screen_lines(self, lock: Lock) -> Iterable[tuple[str, str]]:
        """Labelled lines for the approval screen."""
        return ()
