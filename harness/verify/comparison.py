"""Holding a stored row against what a rule derives from its evidence."""

from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple, cast

from harness.base.errors import EvidenceError
from harness.integrity import layout
from harness.integrity.results import Finding
from harness.records.codec import plain
from harness.records.rows import Row
from harness.rules.run_files import UnavailableError


@cache
def _stored(part: type) -> Callable[[Row], tuple[Any, ...]]:
    names = cast("NamedTuple", part)._fields
    return attrgetter(*names) if len(names) > 1 else lambda row: (getattr(row, names[0]),)


def compare(number: int, row: Row, derived: NamedTuple) -> None:
    """Only the rule's own fields are compared, so a field that is added to rows breaks none."""
    if derived != _stored(type(derived))(row):
        for name, due in derived._asdict().items():
            require(number, name, getattr(row, name), due)


def require(number: int, name: str, stored: object, due: object) -> None:
    if stored != due:
        raise EvidenceError(
            f"{layout.ROWS}: line {number}: {name} is {plain(stored)!r:.300}, "
            f"but the evidence gives {plain(due)!r:.300}"
        )


def not_checked(what: str, error: UnavailableError) -> Finding:
    return Finding("not_checked", f"{what} cannot be checked without {error}")
