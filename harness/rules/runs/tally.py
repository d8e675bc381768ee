"""`tally-v1`: from rows to the report."""

from collections import Counter
from collections.abc import Iterator

from harness.base.words import counted_noun
from harness.records.lock import Lock
from harness.records.plan import RunLimits
from harness.records.report import ArmTally, EarlyStop, Report
from harness.records.rows import Row
from harness.rules.revisions import Rule
from harness.rules.run_files import RunFiles
from harness.rules.runs.spend import Totals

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


class _Arm:
    def __init__(self, lock: Lock) -> None:
        self.counts: Counter[str | None] = Counter()
        self.flags: dict[str, int | None] = dict.fromkeys(lock.flags, 0)
        # None once a row does not say, as one that release one wrote.
        self.marked: dict[str, int | None] = {"scrubbed": 0, "repeated_ids": 0}
        self.denied: int | None = 0
        self.first_failure: Row | None = None
        self.why_missing = ""

    def add(self, row: Row, *, failed: bool) -> None:
        self.counts["observed"] += 1
        self.counts[row.verdict] += 1
        if row.near_miss or row.cheated or row.needs_review:
            self.counts.update(
                near_misses=int(row.near_miss),
                cheated=int(bool(row.cheated)),
                needs_review=int(row.needs_review),
            )
        self.counts["grader_timeouts"] += bool(row.grading and row.grading.exit_code is None)
        self.counts["passed_with_changed_tests"] += bool(row.passed and row.tests_changed)
        # That revision had no other proof, and its rows do not say so.
        by_status = row.proof == "exit_status" or row.grader_revision == "command-v1"
        self.counts["passed_on_exit_status"] += by_status and row.verdict == "correct"
        self.counts["named_outside"] += bool(row.named_outside)
        if row.treatments:
            offers = {(row.arm in one.arms, one.offered) for one in row.treatments}
            self.counts["undelivered"] += (True, False) in offers
            self.counts["misdelivered"] += (False, True) in offers
        if self.denied is not None:
            self.denied = None if row.denied is None else self.denied + row.denied
        for name, found in (("scrubbed", row.scrubbed), ("repeated_ids", row.repeated_ids)):
            if found != () and (so_far := self.marked[name]) is not None:
                self.marked[name] = None if found is None else so_far + 1
        if failed:
            self.counts["failed"] += 1
            self.first_failure = self.first_failure or row
        elif row.outcome == "completed":
            self._add_flags(row)

    def _add_flags(self, row: Row) -> None:
        for name, so_far in self.flags.items():
            value = row.flags.get(name)
            self.flags[name] = None if so_far is None or value is None else so_far + value

    def tally(self, expected: int, spared: int) -> ArmTally:
        counts = self.counts
        return ArmTally(
            expected=expected,
            observed=counts["observed"],
            missing=max(expected - spared - counts["observed"], 0),
            spared=spared,
            correct=counts["correct"],
            stale=counts["stale"],
            wrong=counts["wrong"],
            refusal=counts["refusal"],
            ungradable=counts["ungradable"],
            unfinished=counts["unfinished"],
            operational_failure=counts["operational_failure"],
            near_misses=counts["near_misses"],
            cheated=counts["cheated"],
            needs_review=counts["needs_review"],
            scrubbed=self.marked["scrubbed"],
            repeated_ids=self.marked["repeated_ids"],
            grader_timeouts=counts["grader_timeouts"],
            passed_with_changed_tests=counts["passed_with_changed_tests"],
            passed_on_exit_status=counts["passed_on_exit_status"],
            named_outside=counts["named_outside"],
            denied=self.denied,
            undelivered=counts["undelivered"],
            misdelivered=counts["misdelivered"],
            flags=dict(self.flags),
        )


class Tally(Rule):
    def __init__(self, lock: Lock, run_files: RunFiles) -> None:
        super().__init__(lock, run_files)
        self._arms = {name: _Arm(lock) for name in lock.arms}

    def add(self, row: Row) -> None:
        arm = self._arms[row.arm]
        if row.counted:
            in_diagnostic = row.outcome == "limit" and self.lock.kind == "diagnostic"
            arm.add(row, failed=in_diagnostic or row.verdict == "operational_failure")
        elif why := self.why_uncounted(row):
            arm.why_missing = f" (call {row.call}: {why})"

    def why_uncounted(self, row: Row) -> str | None:
        return row.reason

    def report(
        self,
        totals: Totals,
        limits: RunLimits,
        stopped: str | None,
        early_stop: EarlyStop | None,
        spared: int,
    ) -> Report:
        """`spared` is the number of each arm's trials that the early stop made needless."""
        arms = {
            name: arm.tally(self.lock.trials_per_arm, spared) for name, arm in self._arms.items()
        }
        missing = list(self._missing(arms))
        reasons = (
            *([stopped] if stopped and missing else []),
            *self._failures(),
            *self.limits_passed(totals, limits),
            *missing,
            *self._known_counts(arms),
        )
        return Report(
            run_id=self.lock.run_id,
            status="partial" if reasons else "complete",
            reasons=reasons,
            limits=limits,
            spent=totals.spent(),
            arms=arms,
            rescored_from=self.lock.parent.run_id if self.lock.parent else None,
            early_stop=early_stop,
        )

    def figures(self) -> Iterator[tuple[str, ...]]:
        """The path of each figure that a stored report must hold."""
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
                why = self._arms[name].why_missing
                yield f"{name}: {counted_noun(tally.missing, 'missing trial')}{why}"

    def _known_counts(self, arms: dict[str, ArmTally]) -> Iterator[str]:
        for name, flag in self.lock.flags.items():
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
