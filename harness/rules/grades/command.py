"""`command-v1`: a case passes when its grader exits 0."""

from harness.base.words import seconds_in_words
from harness.records.codec import decode
from harness.records.corpus import Grader
from harness.records.rows import Grading, TestOutcome, TestOutcomes
from harness.rules.grades import Grade, GradingRule, Work


def timed_out(grading: Grading) -> str:
    return f"the grader timed out after {seconds_in_words(grading.seconds, digits=3)}"


class ExitStatus(GradingRule):
    def grade(self, work: Work) -> Grade:
        grading = work.seen.grading
        if grading and grading.exit_code is None:
            return Grade("wrong", passed=False, why=timed_out(grading))
        passed = grading is not None and grading.exit_code == 0
        return Grade("correct" if passed else "wrong", passed=passed)


# `junit-v1`: a case passes when its grader exits 0, and reports each required test as passed.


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


# `command-v2`: only the required tests decide, and each must be reported as passed.
#
# A grader that reports no test passes by its exit status, and the grade says so.


_ONLY_A_STATUS = "the pass rests on the grader's exit status alone, as it reported no test"
_MOST_SUITES = 20
_FAILURES: tuple[TestOutcome, ...] = ("failed", "unfinished")


def required_tests(grader: Grader, outcomes: TestOutcomes) -> dict[str, str]:
    """Each with its outcome."""
    if not grader.must_pass:
        return {name: outcome for name, outcome in outcomes.items() if outcome != "waived"}
    known = _without_suites(outcomes) | outcomes
    return {name: known.get(name, "not reported") for name in grader.must_pass}


def _without_suites(outcomes: TestOutcomes) -> TestOutcomes:
    """A report names a test's suites only where several have its name. Then all must pass."""
    worst: TestOutcomes = {}
    for name, outcome in outcomes.items():
        parts = name.split(" > ", _MOST_SUITES)
        for short in (" > ".join(parts[first:]) for first in range(1, len(parts))):
            if worst.get(short, "passed") == "passed":
                worst[short] = outcome
    return worst


class EachTest(ExitStatus):
    needs_each_test = True

    def grade(self, work: Work) -> Grade:
        grading, grader = work.seen.grading, work.expected.grader
        if grading is None or grader is None:
            return Grade("wrong", passed=False)
        if grading.exit_code is None:
            return Grade("wrong", passed=False, why=timed_out(grading))
        if grading.tests is None and grader.junit:
            return Grade(
                "wrong", passed=False, why="the grader left no JUnit report that can be read"
            )
        if grading.tests is None and not grader.must_pass:
            if grading.exit_code != 0:
                return Grade("wrong", passed=False)
            return Grade("correct", passed=True, why=_ONLY_A_STATUS, proof="exit_status")
        outcomes: TestOutcomes = {}
        if grading.tests:
            outcomes = decode(TestOutcomes, work.read(grading.tests), f"blobs/{grading.tests}")
        required = required_tests(grader, outcomes)
        if not (outcomes and required):
            why = "every test was skipped" if outcomes else "the grader reported no test"
            return Grade("wrong", passed=False, why=why)
        if unmet := [name for name, outcome in required.items() if outcome != "passed"]:
            first = f"{unmet[0]}: {required[unmet[0]]}"
            why = f"{len(unmet):,} of {len(required):,} required tests did not pass ({first})"
            # Most of a repository's tests pass with no work, so their share would say nothing.
            has_a_share = grader.fail_to_pass or not work.has_repository
            score = _share(grader, required, unmet) if has_a_share else 0.0
            return Grade("wrong", passed=False, score=score, why=why)
        # A test that is not required may fail, and the runner's status then says nothing more.
        if grading.exit_code != 0 and not any(how in _FAILURES for how in outcomes.values()):
            why = f"its tests passed, but the grader exited with status {grading.exit_code}"
            return Grade("wrong", passed=False, why=why)
        return Grade("correct", passed=True, proof="tests")


def _share(grader: Grader, required: dict[str, str], unmet: list[str]) -> float:
    """Where the fix has tests of its own, they give the score, unless another test broke."""
    counted = set(grader.fail_to_pass or required)
    if "unfinished" in required.values() or not counted.issuperset(unmet):
        return 0.0
    return (len(counted) - len(unmet)) / len(counted)
