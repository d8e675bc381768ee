"""What `power` finds."""

from attrs import frozen


@frozen(kw_only=True)
class Size:
    """A study at its full size. Its costs are those of an earlier run, or else unknown."""

    cases: int
    teams: int | None
    repeats: int
    calls: int
    tokens: int | None
    usd: float | None
    seconds: float | None


@frozen(kw_only=True)
class Chances:
    """Of one comparison, if the treatment is truly better by `effect`.

    `goal` is "met" or "worse": what a study should find, given that effect. `needed` is the
    smallest study that finds it four times in five, or None if the search did not reach it.
    """

    on: str
    effect: float
    conclusions: dict[str, float]
    met: float
    # In a plan that may stop early: the chance of "met" if it did not.
    met_without_early_stop: float | None
    goal: str | None
    needed: Size | None


@frozen(kw_only=True)
class Scenario:
    """`median_share` is of the planned calls, which is less than all if the run may stop early."""

    # Whether the effects are those that the earlier run showed.
    as_before: bool
    comparisons: tuple[Chances, ...]
    all_met: float
    median_share: float


@frozen(kw_only=True)
class Power:
    """`claims` and `assumptions` have a sentence for each comparison."""

    planned: Size
    # The largest study that was tried in the search for a size.
    largest: Size
    studies: int
    claims: tuple[str, ...]
    assumptions: tuple[str, ...]
    scenarios: tuple[Scenario, ...]
