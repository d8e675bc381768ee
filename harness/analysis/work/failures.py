"""Failed trials in groups, by what they share; the cases that no arm solved; the patches' sizes."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple, get_args

from attrs import frozen

from harness.analysis.results import left_out_of_success
from harness.analysis.verified import VerifiedRun
from harness.analysis.work import symptoms
from harness.analysis.work.patches import Patch
from harness.analysis.work.symptoms import Kind, Symptom
from harness.records.rows import Row
from harness.records.trajectory import TrajectoryStep

_MOST_GROUPS = 50
# An error that so much more of one arm's trials met is a group, even if few of them failed.
_TELLING_SPREAD = 0.5


class CallWork(NamedTuple):
    """What one call did, as far as a report may tell it."""

    row: Row
    steps: Sequence[TrajectoryStep]
    patch: Patch | None
    failed_tests: Collection[str]
    grader_output: str


@frozen(kw_only=True)
class Occurrence:
    """Where a trial shows a symptom. `step` is null if no one step does."""

    case: str
    arm: str
    call: int
    step: int | None
    failed: bool


@frozen(kw_only=True)
class FailureGroup:
    """Trials that share a symptom. A test group has every test that fails in just these trials."""

    kind: Kind
    texts: tuple[str, ...]
    # By arm: the trials that show it, and those of them that failed.
    seen: dict[str, int]
    failed: dict[str, int]
    # The largest share of an arm's trials that failed with it, less the smallest.
    spread: float
    trials: tuple[Occurrence, ...]


@frozen(kw_only=True)
class Unsolved:
    """`assertion` is the one test or assertion on which every trial of the case failed."""

    case: str
    trials: int
    assertion: str | None


@frozen(kw_only=True)
class PatchSize:
    """The median of the lines added and removed, over the scored trials in which that is known."""

    trials: int
    median_lines: float


@frozen(kw_only=True)
class WorkFigures:
    # By arm, the trials that ran and were to be scored.
    trials: dict[str, int]
    # Those that differ most between the arms come first.
    failure_groups: tuple[FailureGroup, ...]
    unsolved: tuple[Unsolved, ...]
    patches: dict[str, PatchSize]


class WorkTally:
    """Takes one trial at a time, so that a large run's steps need not fit in memory."""

    def __init__(self, run: VerifiedRun) -> None:
        self._arms = list(run.lock.arms)
        self._left_out = left_out_of_success(run)
        self._trials: Counter[str] = Counter()
        self._occurrences: dict[Symptom, list[Occurrence]] = {}
        self._patch_lines: dict[str, list[int]] = {}
        # By case, each scored trial's arm and the one assertion that it failed on, if any.
        self._attempts: dict[str, list[tuple[str, str | None]]] = {}
        self._solved: set[str] = set()

    def add(self, calls: Sequence[CallWork]) -> None:
        """Take in all the calls of one trial."""
        result = next((call for call in calls if call.row.counted), None)
        if result is None or result.row.case in self._left_out:
            return
        row = result.row
        if row.verdict != "operational_failure" and result.patch and result.patch.lines is not None:
            self._patch_lines.setdefault(row.arm, []).append(result.patch.lines)
        if row.verdict is None:
            return
        self._trials[row.arm] += 1
        failed = row.verdict != "correct"
        first_places: dict[Symptom, tuple[int, int | None]] = {}
        for symptom, call, step in _symptoms(result, calls):
            first_places.setdefault(symptom, (call, step))
        for symptom, (call, step) in first_places.items():
            seen = Occurrence(case=row.case, arm=row.arm, call=call, step=step, failed=failed)
            self._occurrences.setdefault(symptom, []).append(seen)
        if not failed:
            self._solved.add(row.case)
        elif row.verdict != "operational_failure":
            self._attempts.setdefault(row.case, []).append((row.arm, _only_assertion(result)))

    def figures(self) -> WorkFigures:
        sizes = self._patch_lines
        return WorkFigures(
            trials={arm: self._trials[arm] for arm in self._arms},
            failure_groups=self._groups(),
            unsolved=tuple(sorted(self._unsolved(), key=lambda one: one.assertion is None)),
            patches={
                arm: PatchSize(trials=len(sizes[arm]), median_lines=median(sizes[arm]))
                for arm in self._arms
                if arm in sizes
            },
        )

    def _groups(self) -> tuple[FailureGroup, ...]:
        texts: dict[tuple[Kind, str, tuple[Occurrence, ...]], list[str]] = {}
        for (kind, text), trials in self._occurrences.items():
            # Tests that always fail together are one group.
            texts.setdefault((kind, "" if kind == "test" else text, tuple(trials)), []).append(text)
        groups = (self._group(kind, own, trials) for (kind, _, trials), own in texts.items())
        return tuple(sorted(filter(self._is_telling, groups), key=_rank)[:_MOST_GROUPS])

    def _group(self, kind: Kind, texts: list[str], trials: tuple[Occurrence, ...]) -> FailureGroup:
        seen = Counter(one.arm for one in trials)
        failed = Counter(one.arm for one in trials if one.failed)
        return FailureGroup(
            kind=kind,
            texts=tuple(texts),
            seen={arm: seen[arm] for arm in self._arms},
            failed={arm: failed[arm] for arm in self._arms},
            spread=self._spread(failed),
            trials=tuple(sorted(trials, key=lambda one: not one.failed)),
        )

    def _spread(self, counts: Mapping[str, int]) -> float:
        shares = [counts[arm] / trials for arm, trials in self._trials.items()]
        return round(max(shares) - min(shares), 12)

    def _is_telling(self, group: FailureGroup) -> bool:
        failed = sum(group.failed.values())
        if group.kind == "command":
            is_one_arms = len(group.trials) > 2 and self._spread(group.seen) >= _TELLING_SPREAD
            return failed > 1 or is_one_arms
        if group.kind == "no_edit":  # where most such trials pass, the cases need no edit
            return 2 * failed > len(group.trials)
        return failed > 1 if group.kind == "test" else failed > 0

    def _unsolved(self) -> Iterator[Unsolved]:
        for case, attempts in self._attempts.items():
            arms, assertions = map(set, zip(*attempts, strict=True))
            if case not in self._solved and len(attempts) > 1 and len(arms) == len(self._arms):
                shared = assertions.pop() if len(assertions) == 1 else None
                yield Unsolved(case=case, trials=len(attempts), assertion=shared)


def _symptoms(
    result: CallWork, calls: Sequence[CallWork]
) -> Iterator[tuple[Symptom, int, int | None]]:
    """Each symptom of a trial, with the call and the step that show it."""
    row = result.row
    if ending := symptoms.of_ending(row):
        yield ending, row.call, None
    for call in calls:
        yield from ((one, call.row.call, step) for one, step in symptoms.of_steps(call.steps))
    if row.verdict == "operational_failure":
        return
    if row.grading and result.patch and result.patch.is_empty:
        yield Symptom("no_edit", ""), row.call, None
    if row.verdict != "correct":
        yield from ((Symptom("test", name), row.call, None) for name in result.failed_tests)


def _only_assertion(result: CallWork) -> str | None:
    """A trial that was cut short says nothing about whether its case is fair."""
    if result.row.verdict != "wrong" or len(result.failed_tests) > 1:
        return None
    return next(iter(result.failed_tests), None) or symptoms.assertion_in(result.grader_output)


def _rank(group: FailureGroup) -> tuple[float, int, int, tuple[str, ...]]:
    """Of two groups that are otherwise equal, the likelier cause comes before its effect."""
    cause_first = get_args(Kind).index(group.kind)
    return -group.spread, -sum(group.failed.values()), cause_first, group.texts
