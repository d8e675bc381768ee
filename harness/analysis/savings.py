"""What an early stop saved."""

from attrs import frozen

from harness.base.words import counted_noun
from harness.records.report import Report
from harness.views.numbers import dollars_or_tokens


@frozen(kw_only=True)
class Savings:
    """`tokens` and `usd` are estimates, at the mean of the trials that were made."""

    # "case", "team" or "repeat": what `decided_after` and `planned` count.
    unit: str
    decided_after: int
    planned: int
    trials: int
    tokens: int | None
    usd: float | None

    def __str__(self) -> str:
        cost = dollars_or_tokens(self.usd, self.tokens)
        known = (
            f"The answer was known after {self.decided_after:,} of "
            f"{counted_noun(self.planned, self.unit)}"
        )
        if not self.trials:
            return f"{known}, but the rest had been begun by then, so nothing was saved."
        saved = counted_noun(self.trials, "trial") + (f", or about {cost}" if cost else "")
        return f"{known}, so the run stopped early and saved {saved}."


def savings(report: Report) -> Savings | None:
    if (stop := report.early_stop) is None:
        return None
    spared = sum(arm.spared for arm in report.arms.values())
    scale, spent = (
        spared / sum(arm.expected - arm.spared for arm in report.arms.values()),
        report.spent,
    )
    is_known, by_case = (
        not (spent.unknown.calls or report.rescored_from),
        stop.scope == "population",
    )
    return Savings(
        unit=("team" if stop.teams else "case") if by_case else "repeat",
        decided_after=(stop.teams or len(stop.cases)) if by_case else stop.repeats,
        planned=stop.planned,
        trials=spared,
        tokens=round(spent.tokens * scale) if is_known and spent.tokens is not None else None,
        usd=round(spent.usd * scale, 6) if is_known and spent.usd is not None else None,
    )
