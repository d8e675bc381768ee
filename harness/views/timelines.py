"""A team's turns in words, as `show` and the report's page tell them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from attrs import frozen

from harness.analysis.verified import StoredRun
from harness.base.words import counted_noun, shortened, some
from harness.records.rows import Carried, Found, Row
from harness.rules.run_files import UnavailableError
from harness.rules.teams.turns import lines_of

_MOST_FILES = 20
_QUOTED_LINES = 5
_ARTIFACT = "the artifact"


@frozen(kw_only=True)
class Quoted:
    """`lines` are the first few, or none where the export withholds them."""

    text: str
    lines: tuple[str, ...]


@frozen(kw_only=True)
class ToldTurn:
    # Only what others wrote, and the artifact.
    found: tuple[str, ...]
    changes: tuple[str, ...]
    carried: tuple[Quoted, ...]
    # What the rest does not cover, or could be mistaken for.
    note: str | None


def turns_of(run: StoredRun, row: Row) -> list[Row]:
    """All the calls of its team, in its arm and repeat."""
    return [r for r in run.rows if (r.team, r.arm, r.repeat) == (row.team, row.arm, row.repeat)]


def told_turn(run: StoredRun, row: Row, team: Sequence[Row]) -> ToldTurn:
    if (turn := row.turn) is None:
        note = "Its scratch folder was not kept, and it hands nothing on."
        return ToldTurn(found=(), changes=(), carried=(), note=note)
    is_shared = run.lock.arms[row.arm].scratchpad == "shared" and turn.handed_on
    later = [other for other in team if other.call > row.call] if is_shared else []
    found = [
        f"{path}, by {some([*file.authors, *[_ARTIFACT] * file.seeded])}: {_use_of(file)}"
        for path, file in turn.found.items()
        if file.seeded or file.authors != (row.case,)
    ]
    changes = [
        f"{change} {path}" + ("" if change == "deleted" else _readers(path, row.case, later))
        for path, change in turn.changes.items()
    ]
    unknown = " What it carried over is unknown." * (turn.carried is None)
    return ToldTurn(
        found=_first(found),
        changes=_first(changes),
        carried=tuple(_quoted(run, row, one) for one in turn.carried or ()),
        note=None if turn.handed_on else f"It hands nothing on.{unknown}",
    )


def _first(texts: Sequence[str]) -> tuple[str, ...]:
    more = [f"and {counted_noun(len(texts) - _MOST_FILES, 'more file')}, which its row lists"]
    return *texts[:_MOST_FILES], *(more if texts[_MOST_FILES:] else ())


def _facts(file: Found) -> dict[str, bool | None]:
    return {"listed": file.listed, "read whole": file.read_whole, "sent to the model": file.sent}


def _use_of(file: Found) -> str:
    if set((facts := _facts(file)).values()) == {False}:
        return "present, and no listing or read was seen"
    known = (fact if holds else f"not {fact}" for fact, holds in facts.items() if holds is not None)
    unknown = " or ".join(fact for fact, holds in facts.items() if holds is None)
    return ", ".join(("present", *known)) + f"; unknown whether {unknown}" * bool(unknown)


def _readers(path: str, author: str, later: Sequence[Row]) -> str:
    return "".join(f"; {use}" for use in _uses(path, author, later))


def _uses(path: str, author: str, later: Sequence[Row]) -> Iterator[str]:
    """By the other members, for as long as the file stayed as this turn left it."""
    for row in later:
        if row.turn and (file := row.turn.found.get(path)):
            facts = [fact for fact, holds in _facts(file).items() if holds]
            if facts and row.case != author:
                yield f"{row.case} in call {row.call}: {', '.join(facts)}"
            if row.turn.handed_on and path in row.turn.changes:
                return


def _quoted(run: StoredRun, row: Row, one: Carried) -> Quoted:
    author = f"{one.author} in call {one.call}" if one.author else _ARTIFACT
    into = some([*one.into, *["its answer"] * one.in_answer])
    lines: tuple[str, ...] = ()
    with suppress(UnavailableError):
        if row.scratch and (entry := run.run_files.tree(row.scratch.first).files.get(one.path)):
            written = lines_of(run.run_files.read(entry.sha256))
            lines = tuple(shortened(written[n - 1]) for n in one.lines[:_QUOTED_LINES])
    count = counted_noun(len(one.lines), "line")
    return Quoted(text=f"{count} of {one.path}, by {author}, into {into}", lines=lines)
