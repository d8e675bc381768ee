"""The judge's rules, one file for each revision, and the choice among them.

A revision never changes its meaning. A new meaning is a new file, such as `cost_v2.py` for
`cost-v2`, whose `RULE` is a subclass of the first revision's. Sentences are no part of a meaning.
"""

import pkgutil
from collections.abc import Callable, Iterable
from functools import cache
from typing import TypeVar, cast

from harness.base.errors import EvidenceError
from harness.records.codec import UPGRADE
from harness.records.lock import Lock
from harness.rules.grades import AnswerRule
from harness.rules.run_files import RunFiles

R = TypeVar("R")
# Each is imported on first use, so that a verifier loads only the rules that a lock names.
REVISIONS = {
    "cost-v1": "calls.cost:Costs",
    "files-v1": "calls.files:Files",
    "files-v2": "calls.files:FilesWithNewTests",
    "flags-v1": "calls.flags:Flags",
    "metrics-v1": "calls.metrics:MetricReader",
    "metrics-v2": "calls.metrics:WholeNames",
    "outcome-v1": "calls.outcome:Outcomes",
    "cat-v1": "calls.reads:WholeRead",
    "claude-bash-v1": "calls.reads:TrimmedRead",
    "claude-read-v1": "calls.reads:LinewiseRead",
    "score-v1": "calls.score:Scores",
    "score-v2": "calls.score:BenchmarkScores",
    "choice-v1": "grades.choice:Choice",
    "choice-v2": "grades.choice:SpokenChoice",
    "command-v1": "grades.command:ExitStatus",
    "command-v2": "grades.command:EachTest",
    "junit-v1": "grades.command:ReportedTests",
    "junit-v2": "grades.command:EachTest",
    "exact-v1": "grades.exact:Exact",
    "judge-v1": "grades.judge:Judged",
    "judge-v2": "grades.judge:LenientlyJudged",
    "number-v1": "grades.number:Number",
    "number-v2": "grades.number:ScientificNumber",
    "reward-v1": "grades.reward:Reward",
    "reward-v2": "grades.reward:OnePart",
    "scored-v1": "grades.scored:StatedScore",
    "scored-v2": "grades.scored:StatedScoreAndTests",
    "swebench-v1": "grades.swebench:Resolved",
    "swebench-v2": "grades.swebench:ResolvedEvenIfUnfinished",
    "text-v1": "grades.text:Text",
    "text-v2": "grades.text:SpokenText",
    "replayed-cost-v1": "replayed:ReplayedCosts",
    "replayed-outcome-v1": "replayed:ReplayedOutcomes",
    "replayed-tally-v1": "replayed:ReplayedTally",
    "replayed-trials-v1": "replayed:ReplayedTrials",
    "comparison-v1": "runs.comparison:Comparisons",
    "stop-v1": "runs.stop:Stopping",
    "tally-v1": "runs.tally:Tally",
    "trials-v1": "runs.schedule:Trials",
    "team-trials-v1": "teams.trials:TeamTrials",
    "turns-v1": "teams.turns:Turns",
}


class Rule:
    def __init__(self, lock: Lock, run_files: RunFiles) -> None:
        self.lock = lock
        self.run_files = run_files


def newest(role: str) -> str:
    split = (name.rpartition("-v") for name in REVISIONS)
    return f"{role}-v{max(int(number) for name, _, number in split if name == role)}"


def _class_of(name: str) -> type:
    rule: type = pkgutil.resolve_name(f"harness.rules.{REVISIONS[name]}")
    return rule


def revision_for(role: str) -> str:
    """A role may be the name of one revision."""
    return role if role in REVISIONS else newest(role)


@cache
def answer_rules() -> tuple[str, ...]:
    """Each name that `match` takes."""
    revisions = [
        name
        for name, place in REVISIONS.items()
        if place.startswith("grades.") and issubclass(_class_of(name), AnswerRule)
    ]
    return *dict.fromkeys(name.rpartition("-")[0] for name in revisions), *revisions


def require_known(revisions: Iterable[str]) -> None:
    if unknown := next((name for name in revisions if name not in REVISIONS), None):
        raise EvidenceError(f"this harness does not have the rule {unknown!r:.60}; {UPGRADE}")


def revision(name: str, kind: Callable[..., R]) -> Callable[..., R]:
    """The class of a revision, which must be a `kind`."""
    require_known([name])
    rule: type[R] = _class_of(name)
    if not issubclass(rule, cast("type", kind)):
        raise EvidenceError(f"the rule {name} is named where it does not belong")
    return rule


def in_force(lock: Lock, role: str, kind: Callable[..., R]) -> Callable[..., R]:
    if role not in lock.rules:
        raise EvidenceError(f"the lock names no rule for {role}")
    return revision(lock.rules[role], kind)
