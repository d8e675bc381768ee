"""The checklist's names, and what each check found."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args

from attrs import frozen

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
]
NAMES: tuple[Name, ...] = get_args(Name)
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
        Check(number, name, *found.get(name, unreached)) for number, name in enumerate(NAMES, 1)
    )
    return Verification(run=run, ok=holds(found), checks=checks, report=report, warnings=warnings)


def holds(found: Mapping[str, tuple[Result, str]]) -> bool:
    """A check that was never reached counts against the run."""
    return all(name in found and found[name][0] != "fail" for name in NAMES)
