"""What each of the ten checks found."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, get_args

from harness.base.errors import EvidenceError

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


class Findings:
    """Each check keeps the first finding of its gravest result."""

    def __init__(self) -> None:
        self._found: dict[Name, tuple[Result, str]] = {}

    def note(self, name: Name, result: Result, detail: str) -> None:
        if name not in self._found or _GRAVITY[result] > _GRAVITY[self._found[name][0]]:
            self._found[name] = result, detail

    def fail(self, name: Name, detail: str) -> None:
        self.note(name, "fail", detail)

    @contextmanager
    def checking(self, name: Name) -> Iterator[None]:
        try:
            yield
        except EvidenceError as error:
            self.fail(name, str(error))

    def results(self) -> dict[str, tuple[Result, str]]:
        """The result and the detail of each check that was reached."""
        return {name: self._found[name] for name in NAMES if name in self._found}


def changes(old: Any, new: Any, place: str = "") -> Iterator[tuple[str, str, str]]:
    """Each leaf in which two JSON values differ: its dotted path, and both values as JSON."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from changes(old.get(key), new.get(key), f"{place}.{key}" if place else key)
    elif (before := _as_json(old)) != (after := _as_json(new)):
        yield place, before, after


def _as_json(value: Any) -> str:
    return json.dumps(None if value in ([], {}, "") else value, ensure_ascii=False)
