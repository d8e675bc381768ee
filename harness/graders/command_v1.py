"""`command-v1`: a case passes when its grader exits 0."""

from harness.graders import Grade, GradingRule, Work
from harness.records.rows import Grading
from harness.words import seconds_in_words


def timed_out(grading: Grading) -> str:
    return f"the grader timed out after {seconds_in_words(grading.seconds, digits=3)}"


class ExitStatus(GradingRule):
    def grade(self, work: Work) -> Grade:
        grading = work.seen.grading
        if grading and grading.exit_code is None:
            return Grade("wrong", passed=False, why=timed_out(grading))
        passed = grading is not None and grading.exit_code == 0
        return Grade("correct" if passed else "wrong", passed=passed)


RULE = ExitStatus
