"""`scored-v1`: the grader states the score, and a case passes from `pass_at` on."""

from harness.rules.grades import Grade, GradingRule, Work, pass_mark
from harness.rules.grades.command import EachTest, ExitStatus, ReportedTests


class StatedScore(GradingRule):
    def besides(self, work: Work) -> Grade:
        """The grade, the stated score aside."""
        has_report = work.expected.grader and work.expected.grader.junit
        return (ReportedTests() if has_report else ExitStatus()).grade(work)

    def grade(self, work: Work) -> Grade:
        expected, grading, besides = work.expected, work.seen.grading, self.besides(work)
        score = (grading.scores or {}).get("score") if grading else None
        if score is not None and 0 <= score <= 1:
            if besides.passed and score < pass_mark(expected):
                return Grade("wrong", passed=False, score=score)
            return besides._replace(score=score)
        if besides.passed:
            return Grade("ungradable", why="the grader exited 0, but wrote no score from 0 to 1")
        return besides._replace(score=None)


# `scored-v2`: as `scored-v1`, but any required tests count as under `command-v2`.


class StatedScoreAndTests(StatedScore):
    needs_each_test = True

    def besides(self, work: Work) -> Grade:
        grader = work.expected.grader
        requires_tests = grader and (grader.junit or grader.must_pass)
        return (EachTest() if requires_tests else ExitStatus()).grade(work)
