"""All that `[selection]` adds to a plan: its checks, its rule and its lines on the screen."""

from collections.abc import Iterable, Iterator, Sequence

from harness.base.errors import Problem
from harness.plans.features.base import Feature
from harness.records.corpus import Case
from harness.records.lock import Lock, Tree
from harness.records.plan import Plan, Runtime, Terms
from harness.records.wording import aim_of
from harness.rules.grades import role_for
from harness.rules.revisions import newest


class Race(Feature):
    def plan_problems(self, plan: Plan, runtimes: Sequence[Runtime]) -> Iterator[Problem]:
        if plan.selection is None:
            return
        if any(one.stop == "early" for one in plan.comparisons):
            message = 'the race decides when the run ends; remove stop = "early"'
            yield Problem("two-stops", "comparison", message)
        if any(one.scope == "suite" for one in plan.comparisons):
            message = "a race may not run the whole suite, so remove the comparison's `scope`"
            yield Problem("suite-in-race", "comparison", message)
        for name, flag in plan.every_flag.items():
            if flag.expect is not None:
                message = "a race cannot reach the total that this flag expects; remove `expect`"
                yield Problem("early-stop-and-total", f"flags.{name}", message)

    def case_problems(self, lock: Lock, case: Case, trees: Iterable[Tree]) -> Iterator[Problem]:
        if lock.selection is None:
            return
        if case.id in lock.impossible_cases or not role_for(case.expected_under(lock.grading)):
            message = (
                "a race needs cases that can be solved and are graded; leave this one out with "
                "`cases` or `where`"
            )
            yield Problem("cannot-race", "", message)

    def rules(self, terms: Terms) -> dict[str, str]:
        return {"race": newest("race")} if terms.selection else {}

    def screen_lines(self, lock: Lock) -> Iterator[tuple[str, str]]:
        if lock.selection:
            aim = aim_of(lock.selection)
            yield (
                "Race",
                f"it drops each arm that is beaten, and ends once an arm is shown to be {aim}",
            )
