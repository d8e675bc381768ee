"""From a run's rows to the figures of its report. Arms are compared as they were assigned."""

from collections.abc import Callable, Iterator, Mapping
from itertools import product
from typing import TypeVar

from attrs import evolve, frozen

from harness.analysis.against import Against, against
from harness.analysis.agreement import Agreement, judge_agreement
from harness.analysis.arm_figures import ArmFigures, arm_figures
from harness.analysis.breakdowns import break_down
from harness.analysis.comparisons import Compared, compare
from harness.analysis.contrasts import (
    Contrast,
    CostContrast,
    contrast,
    cost_contrast,
    pairs_of_arms,
)
from harness.analysis.forecasts import Forecast, forecasts
from harness.analysis.readings import Reading, readings
from harness.analysis.replication import Replication, replication
from harness.analysis.results import Results, ran_past_its_stop, results_by_arm
from harness.analysis.savings import Savings, savings
from harness.analysis.statistics import statistics_for
from harness.analysis.teams import PassedBetween, passed_between
from harness.analysis.uptake import Uptake, uptake
from harness.analysis.verified import VerifiedRun
from harness.records.lock import EarlierRun
from harness.records.plan import COSTS, FLAG, Comparison
from harness.rules.parent import VerdictChange, verdict_changes

C = TypeVar("C", Contrast, CostContrast)


@frozen(kw_only=True)
class Primary:
    """The first of `comparisons`, in the shape that release one gave its only one."""

    plan: Comparison
    conclusion: str
    met: bool


@frozen(kw_only=True)
class AfterTheFact:
    parent: str
    changes: tuple[VerdictChange, ...]


@frozen(kw_only=True)
class Analysis:
    run_id: str
    arms: dict[str, ArmFigures]
    contrasts: tuple[Contrast, ...]
    primary: Primary | None
    forecasts: tuple[Forecast, ...]
    # The figures of an arm that rest on the operator's word, and that `verify` cannot recompute.
    attested: tuple[str, ...]
    rescored: AfterTheFact | None
    success_contrasts: tuple[Contrast, ...]
    cheating_contrasts: tuple[Contrast, ...]
    judge_agreement: Agreement | None
    treatments: tuple[Uptake, ...]
    comparisons: tuple[Compared, ...]
    score_contrasts: tuple[Contrast, ...]
    flag_contrasts: tuple[Contrast, ...]
    cost_contrasts: tuple[CostContrast, ...]
    early_stop: Savings | None
    by_key: str | None
    by: dict[str, dict[str, ArmFigures]] | None
    against: Against | None
    # "case" or "team": what every `cases` above counts.
    unit: str
    # By arm, in a team run.
    passed_between: dict[str, PassedBetween] | None
    readings: tuple[Reading, ...]
    replicates: Replication | None
    lineage: tuple[EarlierRun, ...] | None

    @property
    def met(self) -> bool | None:
        """Whether every frozen comparison was met, or None if there is none."""
        return all(one.met for one in self.comparisons) if self.comparisons else None

    @property
    def is_worse(self) -> bool:
        return any(one.conclusion == "worse" for one in self.comparisons)


def analyse(run: VerifiedRun, by: str | None = None, other: VerifiedRun | None = None) -> Analysis:
    lock, rows, results = run.lock, run.rows, results_by_arm(run)
    statistics = statistics_for(run)
    comparisons = compare(run)
    # A contrast is over cases in general, and over all that were run.
    has_the_same_trials = not (lock.parent or ran_past_its_stop(run))
    frozen_ones = {
        (one.on, frozenset((one.control, one.treatment)))
        for one in comparisons
        if one.scope == "population" and has_the_same_trials
    }

    def contrasts(
        make: Callable[..., C | None], *measures: str, of: Mapping[str, Results] = results
    ) -> tuple[C, ...]:
        found = []
        for on, arms in product(measures, pairs_of_arms(lock)):
            control, treatment = (of[arm] for arm in arms)
            if lock.team:
                control, treatment = control.beside(treatment, on), treatment.beside(control, on)
            if one := make(
                arms, on, control.known_by_unit(on), treatment.known_by_unit(on), statistics
            ):
                is_frozen = (on, frozenset(arms)) in frozen_ones
                as_frozen = of[arms[0]] is results[arms[0]]
                found.append(evolve(one, exploratory=not (is_frozen and as_frozen)))
        return tuple(found)

    return Analysis(
        run_id=lock.run_id,
        arms={arm: arm_figures(lock, arm, own, statistics) for arm, own in results.items()},
        contrasts=contrasts(
            contrast, "correct", of={arm: own.on_every_case() for arm, own in results.items()}
        ),
        success_contrasts=contrasts(contrast, "correct"),
        cheating_contrasts=contrasts(contrast, "cheated"),
        score_contrasts=contrasts(contrast, "score"),
        flag_contrasts=contrasts(contrast, *(FLAG + name for name in lock.flags)),
        cost_contrasts=contrasts(cost_contrast, *COSTS),
        judge_agreement=judge_agreement(run),
        treatments=uptake(lock, rows),
        comparisons=comparisons,
        primary=Primary(
            plan=lock.comparisons[0], conclusion=comparisons[0].conclusion, met=comparisons[0].met
        )
        if comparisons
        else None,
        forecasts=tuple(forecasts(lock, rows)),
        attested=tuple(_attested(run)),
        rescored=AfterTheFact(
            parent=lock.parent.run_id, changes=verdict_changes(run.run_files.parent.rows, rows)
        )
        if lock.parent
        else None,
        early_stop=savings(run.report),
        by_key=by,
        by=None if by is None else break_down(run, by, results, statistics),
        against=against(run, other) if other else None,
        unit=lock.unit,
        passed_between={arm: passed_between(own.rows) for arm, own in results.items()}
        if lock.team
        else None,
        readings=readings(run),
        replicates=replication(run, lock.replicates) if lock.replicates else None,
        lineage=lock.lineage,
    )


def _attested(run: VerifiedRun) -> Iterator[str]:
    arms, rows = run.lock.arms.values(), run.rows
    was_sent = any(read.sent is not None for row in rows for read in row.reads.values())
    if any(row.grading for row in rows):
        yield from ("rate", "interval", "bounds", "pass_at", "pass_all")
        yield from ("success", "score", "cheating")
    if was_sent:
        yield "read_all_share"
    if any(arm.tools or arm.mcp for arm in arms):
        yield "used_tool_share"
    if run.lock.treatments:
        yield "treatments"
    if any(arm.artifact for arm in arms) and (was_sent or run.lock.version == 1):
        yield "read_artifact_share"
    if run.lock.team:
        yield "passed_between"
