"""The arms in order, and which of them cannot be told from the best."""

from collections.abc import Mapping, Sequence
from typing import Literal

from attrs import frozen

from harness.analysis.comparisons import Compared, paired
from harness.analysis.results import Results
from harness.analysis.selection import SelectionFigures, has_enough, standings_of
from harness.analysis.statistics import Statistics
from harness.rules.runs.inference import LEVEL

# An arm is `close` if it is not shown to be worse, and `unranked` if it has too few results.
Position = Literal["best", "close", "worse", "unranked"]


@frozen(kw_only=True)
class Ranked:
    """An arm against the best, on the cases for which both have a result."""

    position: Position
    cases: int
    difference: float | None


@frozen(kw_only=True)
class Leaderboard:
    # "correct" or "score".
    on: str
    # Best first.
    arms: dict[str, Ranked]
    # Whether the best would still lead if each trial with no result had gone against it.
    lead_is_safe: bool

    def at(self, position: Position) -> list[str]:
        return [arm for arm, ranked in self.arms.items() if ranked.position == position]


def leaderboard(
    results: Mapping[str, Results],
    statistics: Statistics,
    comparisons: Sequence[Compared],
    race: SelectionFigures | None,
    race_on: str | None,
) -> Leaderboard:
    """What the plan froze decides first, so that the table never contradicts it."""
    on = race_on or _measure(results)
    standings = race.standings if race else standings_of(results, None, on)
    leader = next(iter(standings))
    # Any of the others could have come first by luck, so they share the chance of an error.
    level = LEVEL / max(len(results) - 1, 1)

    def position(arm: str) -> Position:
        if not standings[arm].cases:
            return "unranked"
        if arm == leader:
            return "best"
        if race:
            return "worse" if arm in race.dropped else "close"
        if not has_enough(results, arm, on):
            return "unranked"
        is_worse = _frozen_as_worse(comparisons, on, arm, leader)
        if is_worse is None:
            pairs = paired(on, results[arm], results[leader]).values()
            is_worse = statistics.is_ahead([best - own for own, best in pairs], level)
        return "worse" if is_worse else "close"

    arms = {
        arm: Ranked(position=position(arm), cases=one.cases, difference=one.difference)
        for arm, one in standings.items()
    }
    return Leaderboard(on=on, arms=arms, lead_is_safe=_lead_is_safe(results, leader, on))


def _measure(results: Mapping[str, Results]) -> str:
    """Where nothing was solved outright, only partial credit can order the arms."""

    def is_earned(on: str) -> bool:
        return any(any(own.known_by_unit(on).values()) for own in results.values())

    return "score" if is_earned("score") and not is_earned("correct") else "correct"


def _frozen_as_worse(comparisons: Sequence[Compared], on: str, arm: str, best: str) -> bool | None:
    """None if the plan froze no comparison of these two arms."""
    for one in comparisons:
        for found in filter(None, (one, one.correctness)):
            if (found.on, found.factor) == (on, None):
                if (found.control, found.treatment) == (arm, best):
                    return found.conclusion == "better"
                if (found.control, found.treatment) == (best, arm):
                    return found.conclusion == "worse"
    return None


def _lead_is_safe(results: Mapping[str, Results], leader: str, on: str) -> bool:
    def mean(arm: str, end: str) -> float:
        values = [getattr(value, end) for value in results[arm].by_unit(on).values()]
        return sum(values) / len(values) if values else 0

    return all(mean(leader, "low") > mean(arm, "high") for arm in results if arm != leader)
