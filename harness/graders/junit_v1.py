"""`junit-v1`: a case passes when its grader exits 0, and reports each required test as passed."""

from harness.graders import Grade, Work
from harness.graders.command_v1 import ExitStatus
from harness.records.codec import decode
from harness.records.rows import TestOutcomes


class ReportedTests(ExitStatus):
    def grade(self, work: Work) -> Grade:
        by_status, grading, grader = super().grade(work), work.seen.grading, work.expected.grader
        if grading is None or grading.tests is None or grader is None:
            why = by_status.why or "the grader left no JUnit report that can be read"
            return Grade("wrong", passed=False, why=why)
        outcomes = decode(TestOutcomes, work.read(grading.tests), f"blobs/{grading.tests}")
        if not (required := dict.fromkeys(grader.must_pass or outcomes)):
            return Grade("wrong", passed=False, why="the grader reported no test")
        unmet = [name for name in required if outcomes.get(name) != "passed"]
        score = (len(required) - len(unmet)) / len(required)
        if not unmet:
            why = f"its tests passed, but the grader exited with status {grading.exit_code}"
            return by_status._replace(score=score, why=None if by_status.passed else why)
        first = f"{unmet[0]}: {outcomes.get(unmet[0], 'not reported')}"
        why = f"{len(unmet):,} of {len(required):,} required tests did not pass ({first})"
        return Grade("wrong", passed=False, score=score, why=why)


RULE = ReportedTests
