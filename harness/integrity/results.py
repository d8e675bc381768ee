"""The checklist's names, and what each check found."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args

from attrs import frozen

from harness.records.lock import EarlierRun
from harness.records.report import Report

Name = Literal[
    "seal",
    "approval",
    "files",
    "chain",
    "schemas",
    "trials",
    "limits",
    "reads",
    "verdicts",
    "report",
    "time",
]
NAMES: tuple[Name, ...] = get_args(Name)
# Only a run with `[timestamp]` has the last one.
_OF_EVERY_RUN = NAMES[:-1]
Result = Literal["pass", "attested", "not_checked", "fail"]
_GRAVITY = {result: rank for rank, result in enumerate(get_args(Result))}


class Finding(NamedTuple):
    """What one check found."""

    result: Result
    detail: str

    def also(self, other: "Finding | None") -> "Finding":
        """Both findings, under the graver of their results."""
        if other is None:
            return self
        return Finding(
            max(self.result, other.result, key=_GRAVITY.__getitem__),
            f"{self.detail}; {other.detail}",
        )


@frozen
class Check:
    """`pass` was recomputed from the bytes. `attested` is signed, but not recomputable offline."""

    number: int
    name: str
    result: Result
    detail: str


@frozen(kw_only=True)
class Verification:
    """`report` is the one computed again, never the stored one. For the Go harness it is a dict."""

    run: str
    ok: bool
    checks: tuple[Check, ...]
    report: Report | dict[str, Any] | None
    warnings: tuple[str, ...] = ()
    # The earlier runs that its lock names.
    lineage: tuple[EarlierRun, ...] | None = None

    @property
    def failure(self) -> str | None:
        failed = (
            f"check {c.number} ({c.name}): {c.detail}" for c in self.checks if c.result == "fail"
        )
        return next(failed, None)


def verification(
    run: str,
    found: Mapping[str, tuple[Result, str]],
    report: Report | dict[str, Any] | None,
    warnings: tuple[str, ...] = (),
) -> Verification:
    unreached = Finding("not_checked", "an earlier failure stopped it")
    checks = tuple(
        Check(number, name, *found.get(name, unreached))
        for number, name in enumerate(NAMES, 1)
        if name in found or name in _OF_EVERY_RUN
    )
    return Verification(run=run, ok=holds(found), checks=checks, report=report, warnings=warnings)


def holds(found: Mapping[str, tuple[Result, str]]) -> bool:
    """A check that was never reached counts against the run."""
    reached = all(name in found for name in _OF_EVERY_RUN)
    return reached and all(result != "fail" for result, _ in found.values())
