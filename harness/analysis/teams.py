"""What passed between the members of teams, as it was measured."""

from collections.abc import Callable, Iterable, Sequence

from attrs import frozen

from harness.analysis.uptake import Observed
from harness.records.rows import Found, Row, Turn
from harness.rules.calls.files import INSTALLED
from harness.rules.runs.trial_values import is_the_agents
from harness.rules.trials import Trial, trial_of


@frozen(kw_only=True)
class PassedBetween:
    """Of an arm's members that took a turn: for how many each thing held in any of their turns.

    From `present` to `carried_over`, it is of text that another member wrote.
    """

    members: int
    wrote: Observed
    present: Observed
    listed: Observed
    read_whole: Observed
    sent: Observed
    carried_over: Observed
    carried_from_artifact: Observed


def _is_written(path: str) -> bool:
    """And no cache, such as a member leaves by importing another's module."""
    return INSTALLED.isdisjoint(path.split("/"))


def _of_others(case: str, turn: Turn) -> list[Found]:
    return [f for path, f in turn.found.items() if set(f.authors) - {case} and _is_written(path)]


def passed_between(rows: Sequence[Row]) -> PassedBetween:
    turns: dict[Trial, list[Turn | None]] = {}
    for row in rows:
        if is_the_agents(row):
            turns.setdefault(trial_of(row), []).append(row.turn)

    def members(facts: Callable[[str, Turn], Iterable[bool | None]]) -> Observed:
        each = [
            {fact for turn in own for fact in (facts(trial.case, turn) if turn else [None])}
            for trial, own in turns.items()
        ]
        known = [True in found for found in each if True in found or None not in found]
        return Observed(trials=sum(known), known=len(known))

    def seen(fact: Callable[[Found], bool | None]) -> Observed:
        return members(lambda case, turn: map(fact, _of_others(case, turn)))

    def carried(*, seeded: bool) -> Observed:
        return members(
            lambda _, turn: (
                [None]
                if turn.carried is None
                else [(one.author is None) == seeded for one in turn.carried]
            )
        )

    return PassedBetween(
        members=len(turns),
        wrote=members(lambda _, turn: map(_is_written, turn.changes)),
        present=seen(lambda _: True),
        listed=seen(lambda file: file.listed),
        read_whole=seen(lambda file: file.read_whole),
        sent=seen(lambda file: file.sent),
        carried_over=carried(seeded=False),
        carried_from_artifact=carried(seeded=True),
    )
