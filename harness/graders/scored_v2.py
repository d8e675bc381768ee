"""`scored-v2`: as `scored-v1`, but any required tests count as under `command-v2`."""

from harness.graders import Grade, Work
from harness.graders.command_v1 import ExitStatus
from harness.graders.command_v2 import EachTest
from harness.graders.scored_v1 import StatedScore


class StatedScoreAndTests(StatedScore):
    needs_each_test = True

    def besides(self, work: Work) -> Grade:
        grader = work.expected.grader
        requires_tests = grader and (grader.junit or grader.must_pass)
        return (EachTest() if requires_tests else ExitStatus()).grade(work)


RULE = StatedScoreAndTests
