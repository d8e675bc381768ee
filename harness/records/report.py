"""`report.json`: tallies derived from the rows."""

from typing import Literal

from attrs import evolve, frozen

from harness.records.fields import FORMAT, Quantity, Total, Version
from harness.records.other_runs import EarlierRun
from harness.records.plan import Scope
from harness.records.statements import RunLimits


@frozen(kw_only=True)
class Unknown:
    """Calls whose usage is unknown, and the charges that stand in for usage or prices."""

    calls: Total
    tokens: Total
    usd: Quantity


@frozen(kw_only=True)
class OverReserve:
    """By how much providers billed more than was reserved, and in how many calls."""

    calls: Total
    tokens: Total
    usd: Quantity


@frozen(kw_only=True)
class Spent:
    """Totals with the charges for unknown usage included; null where nothing bounds them."""

    calls: Total
    seconds: Quantity
    tokens: Total | None
    usd: Quantity | None
    unknown: Unknown
    over_reserve: OverReserve | None = None


@frozen(kw_only=True)
class ArmTally:
    expected: Total
    observed: Total
    missing: Total
    # The planned trials that an early stop or a race made needless. They are not missing.
    spared: Total = 0
    correct: Total
    stale: Total
    wrong: Total
    refusal: Total
    ungradable: Total
    unfinished: Total
    operational_failure: Total
    near_misses: Total
    cheated: Total
    needs_review: Total
    scrubbed: Total | None = None
    repeated_ids: Total | None = None
    grader_timeouts: Total | None = None
    passed_with_changed_tests: Total | None = None
    passed_on_exit_status: Total | None = None
    named_outside: Total | None = None
    # Actions, and not trials.
    denied: Total | None = None
    # Trials in which the model was not offered the arm's treatment, or was offered another's.
    undelivered: Total | None = None
    misdelivered: Total | None = None
    flags: dict[str, Total | None]


@frozen(kw_only=True)
class EarlyStop:
    """The comparisons were decided on these cases, in their first `repeats` repeats."""

    scope: Scope
    cases: tuple[str, ...]
    repeats: Total
    # How many cases were planned, or in a suite how many repeats.
    planned: Total
    # How many teams those cases make up.
    teams: int | None = None

    @property
    def units(self) -> tuple[str, int]:
        """What the statistics count, and how many of those the decision took."""
        return ("team", self.teams) if self.teams else ("case", len(self.cases))

    def in_units_of(self, cases: int) -> "EarlyStop":
        return evolve(self, teams=len(self.cases) // cases) if cases > 1 else self


@frozen(kw_only=True)
class Raced:
    """How far each arm went in a race, in units of the lock's order."""

    # Those on which it was tested, and those that it owed: all, unless it left or the race ended.
    tested: dict[str, Total]
    owed: dict[str, Total]


@frozen(kw_only=True)
class Dropped:
    """An arm left the race at this case, which was number `after` in the order of the units."""

    case: str
    after: Total


@frozen(kw_only=True)
class Selected:
    """`arm` is the pick if the race is `decided`, or else its leader. Null if nothing is known."""

    arm: str | None
    decided: bool
    # How many units were tested, out of how many.
    after: Total
    planned: Total
    # By how many points `arm` is shown to be behind the best at most.
    points_behind: Total | None
    # The arms that are shown to be within the plan's margin.
    within: tuple[str, ...]
    dropped: dict[str, Dropped]


@frozen(kw_only=True)
class Concluded:
    control: str
    treatment: str
    factor: str | None
    on: str
    conclusion: str
    # For a cost: what was concluded of correctness, on which its requirement depends too.
    correctness: str | None
    met: bool


@frozen(kw_only=True)
class Conclusions:
    comparisons: tuple[Concluded, ...]
    selection: Selected | None


@frozen(kw_only=True)
class Report:
    """`reasons` says why a run is partial, the one that matters most first."""

    version: Version = FORMAT
    run_id: str
    status: Literal["complete", "partial"]
    reasons: tuple[str, ...]
    limits: RunLimits
    spent: Spent
    arms: dict[str, ArmTally]
    # The run whose answers these are, where this one only scored them again.
    rescored_from: str | None = None
    early_stop: EarlyStop | None = None
    race: Raced | None = None
    # The calls that were taken from earlier runs. They are no part of what was `spent`.
    reused: Total = 0
    # Null under a tally from before they were stored.
    conclusions: Conclusions | None = None
    # Another harness made its results, and nothing was approved beforehand.
    imported: bool = False

    @property
    def has_spared(self) -> bool:
        """Whether the number of its trials may have depended on their results."""
        return bool(self.early_stop or self.race)

    @property
    def is_first_hand(self) -> bool:
        """Whether the run made its own calls, and graded them as it had planned beforehand."""
        return self.rescored_from is None and not self.imported

    def as_ending_of(self, run: EarlierRun, seal: str) -> EarlierRun:
        """The entry of a lineage for the run that was sealed with this report."""
        return evolve(run, ended=self.status, seal=seal, rescored_from=self.rescored_from)
