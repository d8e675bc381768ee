"""The checklist's names, and what each check found."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, get_args

from attrs import frozen

from harness.errors import EvidenceError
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


class Findings:
    """Each check keeps the first finding of its gravest result."""

    def __init__(self) -> None:
        self._found: dict[Name, tuple[Result, str]] = {}

    def note(self, name: Name, result: Result, detail: str) -> None:
        if name not in self._found or _GRAVITY[result] > _GRAVITY[self._found[name][0]]:
            self._found[name] = result, detail

    def add(self, name: Name, detail: str) -> None:
        result, earlier = self._found[name]
        self._found[name] = result, f"{earlier}; {detail}"

    def fail(self, name: Name, detail: str) -> None:
        self.note(name, "fail", detail)

    @contextmanager
    def checking(self, name: Name) -> Iterator[None]:
        try:
            yield
        except EvidenceError as error:
            self.fail(name, str(error))

    @property
    def ok(self) -> bool:
        """A check that was never reached counts against the run."""
        return all(name in self._found and self._found[name][0] != "fail" for name in NAMES)

    def verification(
        self, run: str, report: Report | dict[str, Any] | None, warnings: tuple[str, ...] = ()
    ) -> Verification:
        unreached: tuple[Result, str] = "not_checked", "an earlier failure stopped it"
        checks = tuple(
            Check(number, name, *self._found.get(name, unreached))
            for number, name in enumerate(NAMES, 1)
        )
        return Verification(run=run, ok=self.ok, checks=checks, report=report, warnings=warnings)
