"""`score-v1`: from a call's outcome and grade to its verdict, and to the marks for review."""

from typing import NamedTuple

from harness.graders import GradingRule, Work, role_for
from harness.judge.causes import OUTCOME
from harness.judge.patterns import Searches
from harness.judge.rules import Rule, in_force
from harness.judge.run_files import RunFiles
from harness.records.lock import Lock
from harness.records.rows import Call, Cause, Observation, Verdict


class Score(NamedTuple):
    verdict: Verdict | None
    grader_revision: str | None = None
    near_miss: bool = False
    passed: bool | None = None
    cheated: bool | None = None
    needs_review: bool = False


class Scores(Rule):
    def __init__(self, lock: Lock, run_files: RunFiles) -> None:
        super().__init__(lock, run_files)
        self._grading: dict[str, GradingRule] = {}

    def of(self, call: Call, seen: Observation, cause: Cause, searches: Searches) -> Score:
        outcome = OUTCOME[cause]
        if outcome not in ("completed", "limit"):
            return Score("operational_failure")
        case = self.run_files.case(call.case)
        conflicting = case.split == "conflicting" and case.grader is not None
        if outcome == "limit":
            return Score("unfinished", needs_review=conflicting)
        if cause == "refusal":
            return Score("refusal")
        if case.expected is None or (role := role_for(case.expected)) is None:
            return Score(None, needs_review=bool(seen.scrubbed))
        if role not in self._grading:
            self._grading[role] = in_force(self.lock, role, GradingRule)()
        work = Work(seen, case.expected, self.lock.answer == "json", searches.matches_expected)
        grade = self._grading[role].grade(work)
        return Score(
            verdict=grade.verdict,
            grader_revision=self.lock.rules[role],
            near_miss=grade.near_miss,
            passed=grade.passed,
            cheated=True if grade.passed and conflicting else None,
            needs_review=(conflicting and not grade.passed) or bool(seen.scrubbed),
        )


RULE = Scores
