"""`command-v1`: a case passes when its grader exits 0."""

from harness.graders import Grade, GradingRule, Work


class ExitStatus(GradingRule):
    def grade(self, work: Work) -> Grade:
        grading = work.seen.grading
        if grading and grading.exit_code is None:
            why = f"the grader timed out after {grading.seconds:.3g} seconds"
            return Grade("wrong", passed=False, why=why)
        passed = grading is not None and grading.exit_code == 0
        return Grade("correct" if passed else "wrong", passed=passed)


RULE = ExitStatus
