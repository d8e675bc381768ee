"""The trials of a format 1 run: their order, their golden contexts and their tally."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from harness.base.digests import sha256_text
from harness.legacy.format1.fields import counted_noun
from harness.legacy.format1.lock import Lock, RunLimits
from harness.legacy.format1.rows import ArmTally, Cause, Context, Place, Report, Row
from harness.legacy.format1.spend import Totals

RETRIED: frozenset[Cause] = frozenset({"provider", "runtime", "context"})
# These end the session and leave the run open. The trial is tried again on resume, at no retry.
PAUSING: frozenset[Cause] = frozenset({"signal", "crash", "drift"})


class Trial(NamedTuple):
    case: str
    arm: str
    repeat: int
    step: int


class NextCall(NamedTuple):
    """What the next call of a trial must look like."""

    attempt: int = 1
    submission: int = 1
    failures: int = 0
    input: str | None = None
    feedback: str | None = None


_FRESH = NextCall()


def trial_of(place: Place) -> Trial:
    return Trial(place.case, place.arm, place.repeat, place.step)


def first_steps(lock: Lock) -> Iterator[Trial]:
    """A diagnostic goes in written order. A study is shuffled, a case's arms kept together."""
    blocks = [(case, repeat) for repeat in range(1, lock.repeats + 1) for case in lock.prompts]

    def draw(*names: object) -> str:
        # A digest, because the `random` module may shuffle otherwise in another Python.
        return sha256_text("\0".join(map(str, (lock.seed, *names))))[:16]

    if lock.kind == "study":
        blocks.sort(key=lambda block: draw(*block))
    for case, repeat in blocks:
        arms = list(lock.arms)
        if lock.kind == "study" and len(arms) > 1:
            arms.sort(key=lambda arm: draw(case, repeat, arm))
        yield from (Trial(case, arm, repeat, 1) for arm in arms)


class TrialProgress:
    def __init__(self, lock: Lock) -> None:
        self._lock = lock
        self._begun: dict[Trial, NextCall] = {}
        # For each case and arm, a bit for each repeat whose first step has had a row.
        self._touched: dict[tuple[str, str], int] = {}
        self.ended_diagnostic: Row | None = None

    def standing(self, trial: Trial) -> NextCall | None:
        """None if the trial is unplanned, done, or a step that its chain has not reached."""
        if (known := self._begun.get(trial)) is not None:
            return known
        lock = self._lock
        planned = trial.case in lock.prompts and trial.arm in lock.arms
        if not planned or trial.step > 1 or trial.repeat > lock.repeats:
            return None
        return None if self._touched.get(trial[:2], 0) >> trial.repeat & 1 else _FRESH

    def enter(self, row: Row) -> Trial | None:
        """Take in a row, and give the trial to call next: its own again, or the next step."""
        trial = trial_of(row)
        before = self._begun.pop(trial, _FRESH)
        if row.step == 1 and row.repeat <= self._lock.repeats:
            self._touched[trial[:2]] = self._touched.get(trial[:2], 0) | 1 << row.repeat
        completed = row.outcome == "completed"
        if self._lock.kind == "diagnostic" and not completed and row.cause not in PAUSING:
            self.ended_diagnostic = row
        failures = before.failures + (row.cause in RETRIED)
        if row.counted or failures > self._lock.retries:
            if not completed or row.step >= self._lock.steps:
                return None
            trial, after = trial._replace(step=row.step + 1), NextCall(input=row.room)
        elif completed and row.grading:
            feedback = row.grading.output.sha256
            after = NextCall(row.attempt + 1, row.submission + 1, failures, row.room, feedback)
        else:
            after = before._replace(attempt=row.attempt + 1, failures=failures)
        self._begun[trial] = after
        return trial


_Key = tuple[str, str | None, str | None]


def differing_parts(parts: Mapping[str, str], golden: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(sorted(name for name in {*parts, *golden} if parts.get(name) != golden.get(name)))


class Goldens:
    """One golden record for each arm, model and set of instruction files in the room.

    Unless the lock brings them from a sealed run, the first row with evidence sets each.
    """

    def __init__(self, lock: Lock) -> None:
        self._lock = lock
        self._parts: dict[_Key, Mapping[str, str]] = {
            (golden.arm, golden.model, golden.instructions): golden.parts for golden in lock.goldens
        }

    def known(self, place: Place, instructions: str | None) -> Mapping[str, str] | None:
        fallback: Mapping[str, str] | None = {} if self._lock.context == "sealed-run" else None
        return self._parts.get(self._key(place, instructions), fallback)

    def differences(self, place: Place, context: Context) -> tuple[str, ...]:
        golden = self.known(place, context.instructions)
        return () if golden is None else differing_parts(context.parts, golden)

    def learn(self, place: Place, context: Context) -> None:
        if self._lock.context != "sealed-run" and not context.leaked:
            self._parts.setdefault(self._key(place, context.instructions), context.parts)

    def _key(self, place: Place, instructions: str | None) -> _Key:
        return place.arm, self._lock.arms[place.arm].runtime.model_at(place.step), instructions


def halts_on_mismatch(lock: Lock, arm: str) -> bool:
    return lock.context != "recorded" and not lock.arms[arm].replica


class _Arm:
    def __init__(self, lock: Lock) -> None:
        self.counts: Counter[str | None] = Counter()
        self.flags: dict[str, int | None] = dict.fromkeys(lock.flags, 0)
        self.first_failure: Row | None = None
        self.last_uncounted: Row | None = None

    def add(self, row: Row, *, failed: bool) -> None:
        if not row.counted:
            self.last_uncounted = row if row.reason else self.last_uncounted
            return
        self.counts["observed"] += 1
        self.counts[row.verdict] += 1
        if row.near_miss or row.cheated or row.needs_review:
            self.counts.update(
                near_misses=int(row.near_miss),
                cheated=int(bool(row.cheated)),
                needs_review=int(row.needs_review),
            )
        if failed:
            self.counts["failed"] += 1
            self.first_failure = self.first_failure or row
        elif row.outcome == "completed":
            self._add_flags(row)

    def _add_flags(self, row: Row) -> None:
        for name, so_far in self.flags.items():
            value = row.flags.get(name)
            self.flags[name] = None if so_far is None or value is None else so_far + value

    def tally(self, expected: int) -> ArmTally:
        counts = self.counts
        return ArmTally(
            expected=expected,
            observed=counts["observed"],
            missing=max(expected - counts["observed"], 0),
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
            flags=dict(self.flags),
        )


class Tally:
    def __init__(self, lock: Lock) -> None:
        self._lock = lock
        self._arms = {name: _Arm(lock) for name in lock.arms}

    def add(self, row: Row) -> None:
        in_diagnostic = row.outcome == "limit" and self._lock.kind == "diagnostic"
        self._arms[row.arm].add(row, failed=in_diagnostic or row.verdict == "operational_failure")

    def report(self, totals: Totals, budget: RunLimits, stopped: str | None) -> Report:
        arms = {name: arm.tally(self._lock.trials_per_arm) for name, arm in self._arms.items()}
        missing = list(self._missing(arms))
        reasons = (
            *([stopped] if stopped and missing else []),
            *self._failures(),
            *totals.passed(budget),
            *missing,
            *self._known_counts(arms),
        )
        return Report(
            run_id=self._lock.run_id,
            status="partial" if reasons else "complete",
            reasons=reasons,
            limits=budget,
            spent=totals.spent(),
            arms=arms,
        )

    def _failures(self) -> Iterator[str]:
        for name, arm in self._arms.items():
            if (row := arm.first_failure) is None:
                continue
            if self._lock.audit and self._lock.trials == 1:
                yield str(row.reason)
            else:
                failed = counted_noun(arm.counts["failed"], "failed trial")
                yield f"{name}: {failed} (call {row.call}: {row.reason})"

    def _missing(self, arms: dict[str, ArmTally]) -> Iterator[str]:
        for name, tally in arms.items():
            if tally.missing:
                row = self._arms[name].last_uncounted
                why = f" (call {row.call}: {row.reason})" if row else ""
                yield f"{name}: {counted_noun(tally.missing, 'missing trial')}{why}"

    def _known_counts(self, arms: dict[str, ArmTally]) -> Iterator[str]:
        for name, flag in self._lock.flags.items():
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
