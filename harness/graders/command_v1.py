"""`command-v1`: a case passes when its grader exits 0."""

from harness.graders import Grade, GradingRule, Work


class ExitStatus(GradingRule):
    def grade(self, work: Work) -> Grade:
        passed = work.seen.grading is not None and work.seen.grading.exit_code == 0
        return Grade("correct" if passed else "wrong", passed=passed)


RULE = ExitStatus
