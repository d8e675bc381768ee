"""The tables that the page, the summary and the LaTeX export all have."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from harness.analysis.against import Against, ArmAgainst
from harness.analysis.arm_costs import TrialCost
from harness.analysis.arm_figures import ArmFigures, cost_unit
from harness.analysis.contrasts import Contrast, CostContrast
from harness.analysis.figures import Analysis
from harness.analysis.readings import Reading
from harness.analysis.replication import Replication
from harness.analysis.tallies import shown_answers
from harness.analysis.teams import PassedBetween
from harness.base.words import counted_noun, some
from harness.records.lock import EarlierRun
from harness.records.plan import COSTS
from harness.records.wording import ending, subject_of
from harness.views import phrases
from harness.views.comparison_phrases import difference
from harness.views.numbers import cost_in, percent, span

UNITS = {"usd": "Dollars", "tokens": "Tokens", "seconds": "Seconds"}
_ROWS = 200
_OF_MEMBERS = {
    "wrote": "changed the folder",
    "present": "had another's text present",
    "listed": "listed it",
    "read_whole": "read a file of it whole",
    "sent": "sent a file of it to the model",
    "carried_over": "carried a line of it over",
    "carried_from_artifact": "carried a line of the artifact over",
}


class Table(NamedTuple):
    """The first `labels` columns are text, and the others figures. A chart may share its `name`."""

    name: str
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    labels: int = 1


def further_tables(analysis: Analysis) -> list[Table]:
    """Those that follow the arms' rates and the frozen comparisons."""
    found = [
        _passed_between(analysis.passed_between or {}),
        _readings(analysis.readings),
        _costs(analysis.arms),
        _flags(analysis.arms),
        _answers(analysis.arms),
        _differences(analysis),
        _breakdown(analysis.by_key or "", analysis.by or {}),
        *([_against(analysis.against, analysis.unit)] if analysis.against else []),
        *(_repeated(analysis.replicates, analysis.unit) if analysis.replicates else []),
        _lineage(analysis.lineage or ()),
    ]
    return [table for table in found if table.rows]


def every_table(analysis: Analysis) -> list[Table]:
    first = _rates(analysis.arms, analysis.unit), _comparisons(analysis)
    return [*(table for table in first if table.rows), *further_tables(analysis)]


def _rates(arms: Mapping[str, ArmFigures], unit: str) -> Table:
    cheats = any(arm.cheating for arm in arms.values())
    headings = ["Arm", f"{unit.capitalize()}s", "Correct", "Worst to best", "Mean score", "Cheated"]
    rows = [
        [
            name,
            f"{arm.cases:,}",
            phrases.estimate(arm.success),
            span(arm.success.bounds if arm.success else None),
            phrases.score(arm.score),
            phrases.estimate(arm.cheating),
        ][: 5 + cheats]
        for name, arm in arms.items()
        if arm.scored
    ]
    return Table(
        "correct", f"Correct, with 95% intervals over {unit}s", headings[: 5 + cheats], rows
    )


def _comparisons(analysis: Analysis) -> Table:
    rows = [
        [
            f"{one.treatment} against {one.control}",
            _measure(one.on) + (", in this suite" if one.scope == "suite" else ""),
            difference(one, one.confidence),
            one.conclusion,
            "yes" if one.met else "no",
        ]
        for one in analysis.comparisons
    ]
    headings = ["Arms", "On", "Difference", "Conclusion", "Met"]
    note = "They are corrected by Holm's method." if rows[1:] else ""
    return Table("comparisons", "Frozen comparisons", headings, rows, note, labels=5)


def _measure(on: str) -> str:
    return subject_of(on).removeprefix(" on ") or on


def _passed_between(arms: Mapping[str, PassedBetween]) -> Table:
    rows = [
        [text, *(phrases.observed(getattr(arm, fact), arm.members) for arm in arms.values())]
        for fact, text in _OF_MEMBERS.items()
        if any(
            getattr(arm, fact).trials or fact != "carried_from_artifact" for arm in arms.values()
        )
    ]
    note = (
        "Members, in any of their turns. Carrying a line over is evidence for adoption, and no "
        "proof. What was listed or sent is attested."
    )
    return Table(
        "members", "What passed between members, as measured", ["Members that", *arms], rows, note
    )


def _readings(readings: Sequence[Reading]) -> Table:
    rows = [
        [
            one.label,
            one.arm,
            "; ".join(one.signers),
            some(list(map(str, one.calls))),
            f"{len(one.calls):,}",
        ]
        for one in readings
    ]
    note = "These are people's readings, and no measurement. They cover only what was reviewed."
    headings = ["Label", "Arm", "Signed by", "Calls", "Count"]
    return Table("readings", "Signed readings", headings, rows, note, labels=4)


def _costs(arms: Mapping[str, ArmFigures]) -> Table:
    rows = [
        [name, UNITS[unit], *_cost_cells(cost, unit)]
        for unit in COSTS
        for name, arm in arms.items()
        if (cost := arm.cost[unit]).trials
    ]
    headings = ["Arm", "Cost in", "A trial, with its 95% interval", "A solved case", "Set apart"]
    note = (
        "A trial's cost covers all its submissions and rounds. A solved case's is that of all the "
        "scored trials of possible cases, shared among the correct ones. Failed and interrupted "
        "calls are set apart."
    )
    return Table("cost", "Cost", headings, rows, note, labels=2)


def _cost_cells(cost: TrialCost, unit: str) -> Iterator[str]:
    ends = " to ".join(cost_in(end, unit) for end in cost.interval or ())
    unknown = f"; unknown in {counted_noun(cost.unknown_trials, 'trial')}"
    yield cost_in(cost.mean, unit) + f" ({ends})" * bool(ends) + unknown * bool(cost.unknown_trials)
    is_unsolved = cost.per_solved is None and not cost.unknown_trials
    yield "n/a" if is_unsolved else cost_in(cost.per_solved, unit)
    calls = counted_noun(cost.apart_calls, "call")
    yield f"{calls}, at least {cost_in(cost.apart, unit)}" if cost.apart_calls else "none"


def _flags(arms: Mapping[str, ArmFigures]) -> Table:
    rows = [
        [flag, *(phrases.estimate(arm.flags[flag]) for arm in arms.values())]
        for flag in next(iter(arms.values())).flags
    ]
    note = "The share of completed trials in which each was found, with its 95% interval."
    return Table("flags", "Flags", ["Flag", *arms], rows, note)


def _answers(arms: Mapping[str, ArmFigures]) -> Table:
    tallies = {name: arm.answers for name, arm in arms.items() if arm.answers}
    answers = shown_answers(list(tallies.values()))
    counts = [[tally.counts.get(answer, 0) for tally in tallies.values()] for answer in answers]
    trials = [tally.trials for tally in tallies.values()]
    others = [all_ - sum(row[column] for row in counts) for column, all_ in enumerate(trials)]
    labelled = [*zip(answers, counts, strict=True), *([("(any other)", others)] * any(others))]
    rows = [
        [
            answer or "(empty)",
            *(f"{n:,} ({percent(n / of)})" for n, of in zip(row, trials, strict=True)),
        ]
        for answer, row in labelled
    ]
    note = "Of the cases that expect nothing. Case, spacing and a closing full stop are ignored."
    return Table("answers", "Answers", ["Answer", *tallies], rows if answers else [], note)


def _differences(analysis: Analysis) -> Table:
    """Scores are left out where they only repeat the verdicts."""
    has_scores = any(arm.score != arm.success for arm in analysis.arms.values())
    found: Sequence[Contrast | CostContrast] = (
        *(analysis.score_contrasts if has_scores else ()),
        *analysis.cost_contrasts,
        *analysis.flag_contrasts,
    )
    rows = [
        [
            f"{one.treatment} against {one.control}",
            _measure(one.on),
            difference(one),
            f"{one.cases:,}",
        ]
        for one in found
        if one.exploratory
    ]
    note = (
        "These are not the plan's frozen comparisons, and are not corrected for their number. They "
        "leave out trials whose value is unknown."
    )
    headings = ["Arms", "On", "Difference", f"Paired {analysis.unit}s"]
    return Table("differences", "Exploratory differences", headings, rows, note, labels=3)


def _breakdown(key: str, by: Mapping[str, Mapping[str, ArmFigures]]) -> Table:
    figures = [(value, name, arm) for value, arms in by.items() for name, arm in arms.items()]
    arms = [arm for _, _, arm in figures]
    unit = cost_unit(arms)
    columns = {
        "Trials": [phrases.endings(arm.endings) for arm in arms],
        "Correct": [phrases.estimate(arm.success) for arm in arms],
        "Cheated": [phrases.estimate(arm.cheating) for arm in arms],
        **{
            f"Flag {flag}": [phrases.estimate(arm.flags[flag]) for arm in arms]
            for flag in (arms[0].flags if arms else ())
        },
        f"{UNITS[unit]} a trial": [cost_in(arm.cost[unit].mean, unit) for arm in arms],
    }
    columns = {heading: cells for heading, cells in columns.items() if set(cells) != {"n/a"}}
    rows = [
        [value, name, *cells]
        for (value, name, _), *cells in zip(figures, *columns.values(), strict=True)
    ]
    note = "A breakdown is exploratory. Its intervals are at 95%, each on its own."
    return Table("breakdown", f"By {key}", [key, "Arm", *columns], rows, note, labels=3)


def _against(found: Against, unit: str) -> Table:
    changed = f" These cases have changed, and are left out: {some(found.changed)}."
    note = found.warning + changed * bool(found.changed)
    return _beside("against", found.run_id, found.arms, unit, note)


def _beside(name: str, run_id: str, arms: Sequence[ArmAgainst], unit: str, note: str) -> Table:
    rows = [
        [
            " against ".join(dict.fromkeys((arm.contrast.treatment, arm.contrast.control))),
            phrases.estimate(arm.there),
            phrases.estimate(arm.here),
            difference(arm.contrast),
            f"{arm.contrast.cases:,}",
        ]
        for arm in arms
    ]
    headings = [
        "Arm",
        f"Correct in {run_id}",
        "Correct here",
        "Difference",
        f"Shared {unit}s",
    ]
    return Table(name, f"Against {run_id}", headings, rows, note)


def _repeated(found: Replication, unit: str) -> Iterator[Table]:
    there = f"In {found.run_id}"
    signer = (
        f"the key {found.sealed_by}" if found.sealed_by else "a key that cannot be checked here"
    )
    yield Table(
        "original-pins",
        f"Pins, beside those of {found.run_id}",
        ["Pin", "Is", there, "Here"],
        [
            [one.pin, "the same" if one.same else "different", _short(one.there), _short(one.here)]
            for one in sorted(found.pins, key=lambda one: one.same)
        ],
        "A plan is the same if only its run id, spacing or comments differ. The seal of "
        f"{found.run_id} has the digest {found.seal}, and is by {signer}.",
        labels=4,
    )
    note = (
        "Cases whose prompts differ are left out. A hosted model or its provider may have changed "
        "between the runs, so this is exploratory."
    )
    yield _beside("original-rates", found.run_id, found.arms, unit, note)
    differing = [one for one in found.cases if one.there != one.here]
    yield Table(
        "original-cases",
        f"Cases with other verdicts than in {found.run_id}",
        ["Case", "Arm", there, "Here"],
        [[one.case, one.arm, one.there or "none", one.here or "none"] for one in differing[:_ROWS]],
        f"These are the first {_ROWS}; statistics.json has all." if differing[_ROWS:] else "",
        labels=4,
    )


def _short(digest: str | None) -> str:
    return digest[:12] if digest else "absent"


def _lineage(lineage: Sequence[EarlierRun]) -> Table:
    rows = [
        [
            one.run_id,
            f"{one.started:%Y-%m-%d %H:%M %Z}",
            " and ".join(one.same),
            ending(one),
            one.seal or "none",
        ]
        for one in lineage
    ]
    note = (
        "As the project's ledger knew them when the plan was frozen. This is the operator's word: "
        "a run that was made elsewhere, or whose line was removed, is not here."
    )
    headings = ["Run", "Started", "The same", "Ended", "Its seal"]
    return Table("lineage", "Earlier runs", headings, rows, note, labels=4)
