"""`tally-v1` and `tally-v2`: from rows to the report."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from attrs import evolve

from harness.base.words import counted_noun
from harness.records.lock import Lock
from harness.records.plan import MERITS
from harness.records.report import ArmTally, Conclusions, Report
from harness.records.rows import Row, Verdict
from harness.records.statements import RunLimits
from harness.rules.revisions import Rule
from harness.rules.run_files import RunFiles
from harness.rules.runs.due import Due
from harness.rules.runs.spend import Totals
from harness.rules.runs.trial_values import TrialValues
from harness.rules.trials import Schedule, Trial, trial_of

# The figures that every report of this revision holds. A later release may add others.
_OF_THE_RUN = (
    *("version", "run_id", "status", "rescored_from"),
    *("early_stop", "early_stop.scope", "early_stop.cases", "early_stop.repeats"),
    "early_stop.planned",
    *("limits.calls", "limits.seconds", "limits.tokens", "limits.usd"),
    *("spent.calls", "spent.seconds", "spent.tokens", "spent.usd"),
    *("spent.unknown.calls", "spent.unknown.tokens", "spent.unknown.usd"),
    *("spent.over_reserve.calls", "spent.over_reserve.tokens", "spent.over_reserve.usd"),
)
_OF_AN_ARM = (
    *("expected", "observed", "missing", "correct", "stale", "wrong", "refusal", "ungradable"),
    *("unfinished", "operational_failure", "near_misses", "cheated", "needs_review", "scrubbed"),
    *("repeated_ids", "grader_timeouts", "passed_with_changed_tests", "named_outside"),
    *("denied", "undelivered", "misdelivered", "spared"),
)
_OF_A_SELECTION = ("arm", "decided", "after", "planned", "points_behind", "within")
# The figures of an arm that are numbers of its counted rows.
_COUNTED = (
    *("observed", *get_args(Verdict), "near_misses", "cheated", "needs_review", "grader_timeouts"),
    *("passed_with_changed_tests", "passed_on_exit_status", "named_outside"),
    *("undelivered", "misdelivered"),
)


def _marks_of(row: Row) -> dict[str, bool]:
    """The counts of an `ArmTally` that a counted row may add one to, besides its verdict's."""
    # `command-v1` had no other proof, and its rows do not say so.
    by_exit_status = row.proof == "exit_status" or row.grader_revision == "command-v1"
    offers = {(row.arm in one.arms, one.offered) for one in row.treatments}
    return {
        "near_misses": row.near_miss,
        "cheated": bool(row.cheated),
        "needs_review": row.needs_review,
        "grader_timeouts": row.grading is not None and row.grading.exit_code is None,
        "passed_with_changed_tests": bool(row.passed and row.tests_changed),
        "passed_on_exit_status": by_exit_status and row.verdict == "correct",
        "named_outside": bool(row.named_outside),
        "undelivered": (True, False) in offers,
        "misdelivered": (False, True) in offers,
    }


def _plus(total: int | None, more: int | None) -> int | None:
    """A sum, which is unknown once any of its parts is."""
    return None if total is None or more is None else total + more


def _one_if_any(found: tuple[str, ...] | None) -> int | None:
    return None if found is None else min(len(found), 1)


class _Arm:
    """The running counts of one arm."""

    def __init__(self, lock: Lock) -> None:
        self.counts: Counter[str | None] = Counter()
        self.flags: dict[str, int | None] = dict.fromkeys(lock.flags, 0)
        # Each is None once a row does not say, as one that release one wrote.
        self.scrubbed: int | None = 0
        self.repeated_ids: int | None = 0
        self.denied: int | None = 0
        self.first_failure: Row | None = None
        # For each trial that has had a call, but has no result.
        self.why_missing: dict[Trial, str] = {}

    def add(self, row: Row, *, failed: bool) -> None:
        self.counts["observed"] += 1
        self.counts[row.verdict] += 1
        for name, is_marked in _marks_of(row).items():
            if is_marked:
                self.counts[name] += 1
        self.scrubbed = _plus(self.scrubbed, _one_if_any(row.scrubbed))
        self.repeated_ids = _plus(self.repeated_ids, _one_if_any(row.repeated_ids))
        self.denied = _plus(self.denied, row.denied)
        if failed:
            self.counts["failed"] += 1
            self.first_failure = self.first_failure or row
        elif row.outcome == "completed":
            for name, so_far in self.flags.items():
                self.flags[name] = _plus(so_far, row.flags.get(name))

    def tally(self, expected: int, spared: int) -> ArmTally:
        return ArmTally(
            expected=expected,
            missing=max(expected - spared - self.counts["observed"], 0),
            spared=spared,
            scrubbed=self.scrubbed,
            repeated_ids=self.repeated_ids,
            denied=self.denied,
            flags=dict(self.flags),
            **{name: self.counts[name] for name in _COUNTED},
        )


class Tally(Rule):
    def __init__(self, lock: Lock, run_files: RunFiles) -> None:
        super().__init__(lock, run_files)
        self._arms = {name: _Arm(lock) for name in lock.arms}
        self._due = Due(lock)

    def add(self, row: Row) -> None:
        self._due.add(row)
        if row.case in self.lock.excluded:
            return
        arm = self._arms[row.arm]
        if row.counted:
            fails_a_diagnostic = row.outcome == "limit" and self.lock.kind == "diagnostic"
            arm.add(row, failed=fails_a_diagnostic or row.verdict == "operational_failure")
            arm.why_missing.pop(trial_of(row), None)
        elif why := self.why_uncounted(row):
            arm.why_missing.pop(trial_of(row), None)  # so that the latest comes last
            arm.why_missing[trial_of(row)] = f" (call {row.call}: {why})"

    def expected(self, arm: str) -> int:
        return len(self.lock.counted_cases) * self.lock.repeats * self.lock.steps

    def why_uncounted(self, row: Row) -> str | None:
        return None if row.passed else row.reason

    def report(
        self, totals: Totals, limits: RunLimits, stopped: str | None, schedule: Schedule
    ) -> Report:
        early_stop, race, arms = schedule.early_stop, schedule.raced(), {}
        for name, arm in self._arms.items():
            expected = self.expected(name)
            due = len(self._due.trials(name, early_stop, race)) if early_stop or race else expected
            arms[name] = arm.tally(expected, spared=expected - due)
        missing = list(self._missing(arms))
        reasons = [
            *self._failures(),
            *self.limits_passed(totals, limits),
            *missing,
            *unexpected_flags(self.lock, arms),
        ]
        if stopped and missing:
            reasons.insert(0, stopped)
        return Report(
            run_id=self.lock.run_id,
            status="partial" if reasons else "complete",
            reasons=tuple(reasons),
            limits=limits,
            spent=totals.spent(),
            arms=arms,
            rescored_from=self.lock.rescored_from,
            early_stop=early_stop,
            race=race,
            reused=totals.reused,
        )

    def figures(self, report: Report) -> Iterator[tuple[str, ...]]:
        """The path of each figure that the stored copy of a report must hold."""
        yield from (tuple(path.split(".")) for path in _OF_THE_RUN)
        for arm in self.lock.arms:
            yield from (("arms", arm, name) for name in _OF_AN_ARM)
            yield from (("arms", arm, "flags", name) for name in self.lock.flags)

    def limits_passed(self, totals: Totals, limits: RunLimits) -> list[str]:
        return totals.passed(limits)

    def _failures(self) -> Iterator[str]:
        for name, arm in self._arms.items():
            if (row := arm.first_failure) is None:
                continue
            if self.lock.trials == 1:
                yield str(row.reason)
            else:
                failed = counted_noun(arm.counts["failed"], "failed trial")
                yield f"{name}: {failed} (call {row.call}: {row.reason})"

    def _missing(self, arms: dict[str, ArmTally]) -> Iterator[str]:
        for name, tally in arms.items():
            if tally.missing:
                why = next(reversed(self._arms[name].why_missing.values()), "")
                yield f"{name}: {counted_noun(tally.missing, 'missing trial')}{why}"


class ConcludingTally(Tally):
    """`tally-v2`: as `tally-v1`, with what the comparisons and the race conclude."""

    def __init__(self, lock: Lock, run_files: RunFiles) -> None:
        super().__init__(lock, run_files)
        measures = [one.on for one in lock.comparisons]
        if measures or lock.selection:
            measures += MERITS
        self._values = {on: TrialValues(on, lock.impossible_cases) for on in measures}

    def add(self, row: Row) -> None:
        super().add(row)
        for values in self._values.values():
            values.add(row)

    def report(
        self, totals: Totals, limits: RunLimits, stopped: str | None, schedule: Schedule
    ) -> Report:
        report = super().report(totals, limits, stopped, schedule)
        if not self._values:
            return evolve(report, conclusions=Conclusions(comparisons=(), selection=None))
        from harness.rules.runs.conclusions import conclusions_of  # SciPy is slow to import

        conclusions = conclusions_of(self.lock, report, self._values.__getitem__)
        return evolve(report, conclusions=conclusions)

    def figures(self, report: Report) -> Iterator[tuple[str, ...]]:
        yield from super().figures(report)
        yield from (("reused",), ("conclusions", "comparisons"))
        selected = report.conclusions.selection if report.conclusions else None
        if selected is None:
            yield from (("race",), ("conclusions", "selection"))
            return
        yield from (("race", part, arm) for part in ("tested", "owed") for arm in self.lock.arms)
        yield from (("conclusions", "selection", name) for name in _OF_A_SELECTION)
        for arm in selected.dropped:
            yield from (("conclusions", "selection", "dropped", arm, n) for n in ("case", "after"))


def unexpected_flags(lock: Lock, arms: dict[str, ArmTally]) -> Iterator[str]:
    """A sentence for each count of a flag that is not the one that the plan expects."""
    for name, flag in lock.flags.items():
        found = {f"in {arm}": tally.flags[name] for arm, tally in arms.items()}
        if isinstance(flag.expect, dict):
            stated = {f"in {arm}": count for arm, count in flag.expect.items()}
        elif flag.expect is not None:
            stated = {"in all": flag.expect}
            known = [count for count in found.values() if count is not None]
            found["in all"] = sum(known) if len(known) == len(arms) else None
        else:
            continue
        for scope, count in stated.items():
            if found[scope] != count:
                shown = "an unknown number" if found[scope] is None else found[scope]
                yield f"flag {name}: the plan states {count} {scope}, the rows give {shown}"
