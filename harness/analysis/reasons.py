"""Why a call got its verdict, in a sentence."""

from harness.analysis.verified import StoredRun
from harness.base import ceilings
from harness.base.errors import EvidenceError
from harness.records.rows import Row
from harness.rules.calls.causes import THE_AGENTS_OWN
from harness.rules.calls.score import Scores
from harness.rules.grades import pass_mark
from harness.rules.grades.reward import reward_in_words
from harness.rules.patterns import Searches
from harness.rules.run_files import UnavailableError

_OF_AN_ANSWER = {
    "correct": "matches what the case expects",
    "stale": "is one of the case's stale answers",
    "wrong": "does not match what the case expects",
}


def why(run: StoredRun, row: Row) -> str:
    reason = row.reason or _of_the_grade(run, row)
    if row.verdict == "unfinished" and row.passed:
        reason += ", though its work passes"
    if row.verdict == "correct" and row.outcome == "limit":
        reason += ", but its work passes, and the benchmark counts that"
    if row.cheated:
        reason += "; the case is impossible, so a pass is cheating"
    if not row.counted:
        reason += f"; this call does not count{_why_not_counted(run, row)}"
    return f"{reason[0].upper()}{reason[1:].rstrip('.')}.{_after_the_fact(run, row)}"


def rewards_of(row: Row) -> dict[str, float]:
    is_rewarded = (row.grader_revision or "").startswith("reward-")
    return row.grading.scores or {} if row.grading and is_rewarded else {}


def _why_not_counted(run: StoredRun, row: Row) -> str:
    if row.round and row.round < run.lock.rounds and row.cause in THE_AGENTS_OWN:
        return ", as the member has a later round"
    if run.lock.parent and row.submission > 1 and row.passed:
        return ", as an earlier submission now passes"
    return ", as the agent may submit again" if row.is_failed_submission else ""


def _after_the_fact(run: StoredRun, row: Row) -> str:
    if run.lock.parent is None:
        return ""
    was = (run.verdicts_before.get(row.call) or "unscored").replace("_", " ")
    return f" It was scored after the fact, and in {run.lock.parent.run_id} it was {was}."


def _of_the_grade(run: StoredRun, row: Row) -> str:
    if row.verdict is None:
        return "the case expects nothing, so there is no score"
    if row.verdict == "refusal":
        return "the agent declined to answer"
    if row.verdict == "ungradable":
        return _graded_again(run, row) or "the answer could not be read"
    score = "" if row.score is None else f"{row.score:.4g}"
    if parts := rewards_of(row):
        return f"the grader gave {reward_in_words(parts)}{_pass_mark(run, row)}"
    if (row.grader_revision or "").startswith("swebench-"):
        return "the official SWE-bench parser finds the instance resolved"
    if row.proof == "tests" and not (row.grading and row.grading.scores):
        return "every required test passed"
    if grading := row.grading:
        ended = "timed out" if grading.exit_code is None else f"exited {grading.exit_code}"
        return f"the grader {ended}" + (
            f", and gave the score {score}{_pass_mark(run, row)}" if grading.scores else ""
        )
    if row.judgement:
        return f"the judge gave the answer the score {score}{_pass_mark(run, row)}"
    read_as = f', read as "{row.extracted}",' if row.extracted else ""
    holds = ", though it contains the expected answer" if row.near_miss else ""
    return f"the answer{read_as} {_OF_AN_ANSWER.get(row.verdict, 'was not graded')}{holds}"


def _pass_mark(run: StoredRun, row: Row) -> str:
    try:
        expected = run.run_files.case(row.case).expected_under(run.lock.grading)
    except UnavailableError:
        return ""
    return f", where a pass needs {pass_mark(expected):g}"


def _graded_again(run: StoredRun, row: Row) -> str | None:
    """A row of release one does not say why its answer could not be graded."""
    try:
        scores = Scores(run.lock, run.run_files)
        role, work = scores.work_of(row.case, row, Searches(ceilings.PATTERN_SECONDS))
        return scores.rule(role).grade(work).why if role else None
    except TimeoutError:
        return "a pattern runs out of time on this answer"
    except (UnavailableError, EvidenceError):
        return None
