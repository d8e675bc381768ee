"""`report.json`: tallies derived from the rows."""

from typing import Literal

from attrs import frozen

from harness.records.fields import Amount, Count, Version
from harness.records.plan import RunLimits


@frozen(kw_only=True)
class Unknown:
    """Calls whose usage is unknown, and what they were charged in its place."""

    calls: Count
    tokens: Count
    usd: Amount


@frozen(kw_only=True)
class Spent:
    """Totals with the charges for unknown usage included; null where nothing bounds them."""

    calls: Count
    seconds: Amount
    tokens: Count | None
    usd: Amount | None
    unknown: Unknown


@frozen(kw_only=True)
class ArmTally:
    expected: Count
    observed: Count
    missing: Count
    correct: Count
    stale: Count
    wrong: Count
    refusal: Count
    ungradable: Count
    unfinished: Count
    operational_failure: Count
    near_misses: Count
    cheated: Count
    needs_review: Count
    flags: dict[str, Count | None]


@frozen(kw_only=True)
class Report:
    """`reasons` says why a run is partial, the one that matters most first."""

    version: Version = 1
    run_id: str
    status: Literal["complete", "partial"]
    reasons: tuple[str, ...]
    limits: RunLimits
    spent: Spent
    arms: dict[str, ArmTally]
