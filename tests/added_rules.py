"""Rules from outside the package, for a test to give to the commands that it runs."""

from harness.rules.grades import AnswerRule, Grade
from harness.rules.revisions import REVISIONS


class Backwards(AnswerRule):
    def grade(self, work):
        is_right = work.seen.answer[::-1] == work.expected.answer
        return Grade("correct" if is_right else "wrong")


def with_rule(shop, name):
    """Gives the shop's commands, but not the test itself, `Backwards` under this name."""
    line = {name: ("answer", "added_rules:Backwards")}
    shop.constants["rules.revisions.REVISIONS"] = REVISIONS | line


def needs_every_trial(schedule, trial, in_flight=()):
    """For a schedule that goes on past its early stop."""
    return True


def unfit_unless_correct(matching, run, rows, own, arm):
    """For a lock that reuses only the trials that went well."""
    return None if rows[-1].verdict == "correct" else "it was wrong"
