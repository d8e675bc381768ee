"""The result of verifying a run."""

from typing import Any

from attrs import frozen

from harness.integrity.findings import Finding, Findings, Result
from harness.records.lock import EarlierRun
from harness.records.report import Report

_OF_EVERY_RUN = (
    *("seal", "approval", "files", "chain", "schemas"),
    *("trials", "limits", "reads", "verdicts", "report"),
)
# In the order of their numbers. Only a run with `[timestamp]` has the last one.
NAMES = (*_OF_EVERY_RUN, "time")
_UNREACHED = Finding("not_checked", "an earlier failure stopped it")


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
        for check in self.checks:
            if check.result == "fail":
                return f"check {check.number} ({check.name}): {check.detail}"
        return None


def verification(run: str, found: Findings, report: Report | dict[str, Any] | None) -> Verification:
    checks = []
    for number, name in enumerate(NAMES, 1):
        if name in found or name in _OF_EVERY_RUN:
            finding = found.get(name, _UNREACHED)
            checks.append(Check(number, name, finding.result, finding.detail))
    return Verification(run=run, ok=holds(found), checks=tuple(checks), report=report)


def holds(found: Findings) -> bool:
    """Whether the run verifies. A check that was never reached counts against it."""
    reached = all(name in found for name in _OF_EVERY_RUN)
    return reached and not any(map(found.has_failed, found))
