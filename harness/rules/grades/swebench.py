"""`swebench-v1`: an instance is resolved when the official package finds no test against it."""

from harness.records.codec import decode
from harness.records.rows import TestOutcomes
from harness.rules.grades import Grade, Work
from harness.rules.grades.command import ExitStatus


class Resolved(ExitStatus):
    def grade(self, work: Work) -> Grade:
        grading, patch = work.seen.grading, work.seen.patch
        if patch and not patch.files:
            return Grade("wrong", passed=False, why="the patch is empty")
        if grading is None or grading.tests is None:
            why = super().grade(work).why or "the grader's log shows no run of the tests"
            return Grade("wrong", passed=False, why=why)
        outcomes = decode(TestOutcomes, work.read(grading.tests), f"blobs/{grading.tests}")
        if unmet := [name for name, outcome in outcomes.items() if outcome != "passed"]:
            why = f"{len(unmet):,} of {len(outcomes):,} required tests did not pass ({unmet[0]})"
            return Grade("wrong", passed=False, why=why)
        return Grade("correct", passed=True)


# `swebench-v2`: as `swebench-v1`, but the patch of an agent that met a limit counts too.


class ResolvedEvenIfUnfinished(Resolved):
    counts_unfinished_work = True
