"""What a member of a team found in the scratch folder, changed there, and carried over from it."""

from typing import Literal

from attrs import frozen

from harness.records.fields import Positive

Change = Literal["wrote", "changed", "deleted"]


@frozen(kw_only=True)
class Found:
    """A file as a turn found it. Null is unknown."""

    # The members whose text it held, by their cases; and whether it held the artifact's.
    authors: tuple[str, ...]
    seeded: bool
    listed: bool | None
    read_whole: bool | None
    sent: bool | None


@frozen(kw_only=True)
class Carried:
    """Lines of one file in the folder that then appear in this member's work or answer."""

    path: str
    lines: tuple[Positive, ...]
    # The member that wrote them, and its call. Both are null for the artifact's lines.
    author: str | None
    call: Positive | None
    into: tuple[str, ...]
    in_answer: bool


@frozen(kw_only=True)
class Turn:
    found: dict[str, Found]
    changes: dict[str, Change]
    handed_on: bool
    # Null where the member's room was not kept.
    carried: tuple[Carried, ...] | None
