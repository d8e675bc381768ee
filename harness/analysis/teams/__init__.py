"""The figures of a run with teams, whose members share a scratch folder."""

from collections.abc import Callable, Iterable, Sequence

from attrs import evolve, frozen

from harness.analysis.results import calls_by_trial
from harness.analysis.teams.sightings import sightings
from harness.analysis.uptake import Observed
from harness.analysis.verified import StoredRun
from harness.base.errors import InputError
from harness.records.lock import Lock
from harness.records.rows import Found, Row, Turn
from harness.rules.runs.trial_values import is_the_agents
from harness.rules.trees import INSTALLED

# What one turn of a member shows of some fact: a value for each file, with None for unknown.
_Signs = Callable[[str, Turn], Iterable[bool | None]]


@frozen(kw_only=True)
class PassedBetween:
    """For how many of an arm's members each fact held, in any of their turns.

    The facts from `present` to `carried_over` are about text that another member wrote.
    """

    members: int
    wrote: Observed
    present: Observed
    listed: Observed
    read_whole: Observed
    sent: Observed
    carried_over: Observed
    carried_from_artifact: Observed


def passed_between(run: StoredRun) -> dict[str, PassedBetween] | None:
    """The counts for each arm, or None if the run has no teams."""
    if not run.lock.team:
        return None
    rows = [_as_its_steps_show(run, row) for row in run.rows]
    return {arm: _passed_in_arm(row for row in rows if row.arm == arm) for arm in run.lock.arms}


def _as_its_steps_show(run: StoredRun, row: Row) -> Row:
    """The row, with each file that its steps print whole as read whole."""
    if not (row.turn and (seen := sightings(run, row))):
        return row
    whole = [path for path, sighting in seen.items() if sighting.shows == "whole"]
    read = {path: evolve(row.turn.found[path], read_whole=True) for path in whole}
    return evolve(row, turn=evolve(row.turn, found=row.turn.found | read))


def _passed_in_arm(rows: Iterable[Row]) -> PassedBetween:
    turns = calls_by_trial([row for row in rows if is_the_agents(row)])

    def members(signs: _Signs) -> Observed:
        return Observed.count(_ever(signs, own) for own in turns.values())

    def found(fact: Callable[[Found], bool | None]) -> Observed:
        return members(lambda case, turn: map(fact, _files_of_others(case, turn)))

    return PassedBetween(
        members=len(turns),
        wrote=members(lambda _, turn: map(_is_written, turn.changes)),
        present=found(lambda _: True),
        listed=found(lambda file: file.listed),
        read_whole=found(lambda file: file.read_whole),
        sent=found(lambda file: file.sent),
        carried_over=members(lambda _, turn: _carried(turn, from_artifact=False)),
        carried_from_artifact=members(lambda _, turn: _carried(turn, from_artifact=True)),
    )


def _ever(signs: _Signs, turns: Iterable[Row]) -> bool | None:
    """Whether a fact held in any turn, or None if it was not seen but may have been missed."""
    seen: set[bool | None] = set()
    for row in turns:
        seen.update(signs(row.case, row.turn) if row.turn else [None])
    if True in seen:
        return True
    return None if None in seen else False


def _is_written(path: str) -> bool:
    """Whether a member wrote the file, unlike a cache that importing a module leaves behind."""
    return INSTALLED.isdisjoint(path.split("/"))


def _files_of_others(member: str, turn: Turn) -> list[Found]:
    return [
        file
        for path, file in turn.found.items()
        if set(file.authors) - {member} and _is_written(path)
    ]


def _carried(turn: Turn, *, from_artifact: bool) -> Sequence[bool | None]:
    if turn.carried is None:
        return [None]
    return [(one.author is None) == from_artifact for one in turn.carried]


def lines_carried_over(row: Row) -> int | None:
    """How many lines of other members a call carried over, or None if that is unknown."""
    if row.turn is None or row.turn.carried is None:
        return None
    return sum(len(one.lines) for one in row.turn.carried if one.author)


def refuse_other_units(lock: Lock, other: Lock) -> None:
    """Two runs cannot be compared unless they have a team in common, or neither has teams."""
    if (lock.teams or other.teams) and set(lock.teams).isdisjoint(other.teams):
        raise InputError(
            f"--against: {lock.run_id} and {other.run_id} have no team in common, and a "
            "member's result depends on its team; use the same cases, seed and team size",
            code="no-team-in-common",
        )
