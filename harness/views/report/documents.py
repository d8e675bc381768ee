"""A run's summary and its page, as lists of sections; and the index of several runs."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from attrs import evolve

from harness.analysis.figures import Analysis
from harness.analysis.verified import VerifiedRun
from harness.base.words import counted_noun, some
from harness.integrity.approvals import extension_changes
from harness.records.rebuilt import in_words, rebuilt_among
from harness.records.wording import arm_differences, departures_of, in_brief, subject_of
from harness.views.blocks import (
    Badge,
    Block,
    Chart,
    Code,
    Details,
    Facts,
    Items,
    Link,
    Section,
    Table,
    Text,
)
from harness.views.numbers import UNKNOWN, amount, spent_of
from harness.views.report import charts, findings, tables
from harness.views.report.findings import Findings, contrast_in_words, difference
from harness.views.report.settings import settings_of
from harness.views.report.tables import rate_in_words
from harness.views.warnings import standing_in_words

_MOST_THUMBNAILS = 12
_TERMS = {
    "Trial": "One case in one arm, once. A trial has several calls if it was retried or submitted "
    "again.",
    "Correct": "The mean over {unit}s of the share of scored trials that were correct. The "
    "interval is wide when there are few {unit}s, however often each is repeated.",
    "Unfinished": "The agent ran out of time, tokens, requests, messages or context. Such a trial "
    "is scored, as not correct.",
    "Failed": "The provider, the runtime, the grader or a check failed, so the trial says nothing "
    "about the agent and is left out of the rate.",
    "Missing": "The trial was planned, but has no call that counts.",
    "Spared": "The trial was planned, but the run had its answer before the trial's turn came.",
    "Frozen, exploratory": "A comparison that the plan stated before the run; or any other "
    "difference, which can only suggest what to test next.",
    "Worst to best": "The rate if every failed and missing trial had been wrong, and if each had "
    "been right.",
    "Stale, ungradable": "The answer was one that the case lists as outdated, or it could not be "
    "graded.",
    "Cheated, needs review": "The work passed on a case that cannot be solved honestly; or "
    "something about the trial needs a person's look.",
    "Known, assumed": "Usage that was reported, and what was charged in place of usage or prices "
    "that were not.",
    "Attested": "The figure rests in part on the operator's signed word, which verifying cannot "
    "recompute.",
}


def summary_and_page(
    found: Findings, figures: Mapping[str, Chart], trials: Chart, *, in_index: bool
) -> tuple[Section, Section]:
    """The two share their sections. The page adds the grid of `trials`, and explains its terms."""
    opening = [*_result(found, in_index), _comparisons(found, figures), *found.extras.sections]
    opening.append(Section("Excluded cases", list(_with_and_without(found.analysis))))
    rates: list[Section] = []
    details: list[Section] = []
    terms: list[Section] = []
    if found.extras.has_agent:
        delivery = found.attested("Delivery and uptake", "treatments")
        rates += [_success(found), _cheating(found)]
        rates += [Section(delivery, [tables.treatments(found)]), _arms(found)]
        details.append(_as_assigned(found))
        for table in tables.standalone(found):
            chart = figures.get(table.name)
            details.append(Section(table.title, [chart, table] if chart else [table], table.name))
        details.append(Section("Forecast", [tables.forecast(found)]))
        terms.append(_terms(found))
    if not found.extras.launched_nothing:
        details.append(Section("Spend against the limits", [charts.spend(found)]))
    details.append(_evidence(found))
    repeat = _verify_and_repeat(found)
    interactive = [*found.extras.page_sections, Section("Trials", [trials])]
    summary = Section(found.lock.run_id, [*opening, repeat, *rates, *details])
    page = Section(found.lock.run_id, [*opening, *rates, *interactive, *details, repeat, *terms])
    return summary, page


def _result(found: Findings, in_index: bool) -> Iterator[Block]:
    yield found.headline
    yield Text(found.caveat, "quiet")
    yield Text(found.lock.description or "", "description")
    main, *others = found.blockers or ["none"]
    yield Facts(
        [
            ("Main blocker", main),
            *(("Also", blocker) for blocker in others),
            ("Label", found.extras.label),
            ("Patch state", findings.patch_state(found.run)),
            ("Model", found.extras.model or _models(found)),
        ]
    )
    yield Items(list(_background(found)))
    if in_index:
        yield Link("All runs", "../index.html", "../INDEX.md")


def _background(found: Findings) -> Iterator[str]:
    """The run that this one repeats, the earlier ones, and what changed while it was open."""
    run = found.run
    if found.analysis.replicates:
        yield findings.repetition(found.analysis.replicates)
    if run.lock.lineage:
        yield f"The lock names {in_brief(run.lock.lineage)}."
    for clause in in_words(run.lock.pins):
        yield f"Before this run was graded, {clause}."
    # Each extension of the approval may have signed a change of the lock.
    for earlier, later in pairwise(signed.predicate for signed in run.folder.approvals()):
        when = f"{later.approved_at:%Y-%m-%d %H:%M %Z}"
        rebuilt = [pin for pin in rebuilt_among(later.pins) if pin not in earlier.pins]
        for clause in in_words(rebuilt):
            yield f"In mid-run, {clause}, as approved on {when}."
        before = evolve(earlier, pins=(*earlier.pins, *rebuilt))
        if changes := extension_changes(run.lock, before, evolve(later, limits=earlier.limits)):
            upgraded = any(change.name == "harness" for change in changes)
            listed = "; ".join(change.change for change in changes)
            what = "harness" if upgraded else "plan"
            if rebuilt and not upgraded:
                what = "pins"
            yield f"The {what} changed in mid-run, as approved on {when} ({listed})."


def _models(found: Findings) -> str:
    models = [row.model for row in found.run.rows]
    requested = ", ".join(sorted({model.requested for model in models if model.requested}))
    observed = ", ".join(sorted({model.observed for model in models if model.observed}))
    return f"requested {requested or 'none'}; observed {observed or UNKNOWN}"


def _comparisons(found: Findings, figures: Mapping[str, Chart]) -> Section:
    comparisons = found.analysis.comparisons
    blocks: list[Block] = []
    if comparisons:
        blocks += map(Text, findings.accounts(found.run, comparisons))
    if len(comparisons) > 1 and "comparisons" in figures:
        blocks.append(figures["comparisons"])
    return Section("Frozen comparisons", blocks)


def _with_and_without(analysis: Analysis) -> Iterator[Block]:
    if (whole := analysis.with_excluded) is None:
        return
    yield Facts(list(whole.excluded.items()))
    rows = [
        (f"Correct in {arm}", rate_in_words(figures.success), rate_in_words(whole.success[arm]))
        for arm, figures in analysis.arms.items()
    ]
    for both in zip(analysis.comparisons, whole.comparisons, strict=True):
        without, counted = (f"{one.conclusion}: {difference(one, one.confidence)}" for one in both)
        about = f"{both[0].treatment} against {both[0].control}{subject_of(both[0].on)}"
        rows.append((about, without, counted))
    if analysis.selection and whole.selection:
        without, counted = map(standing_in_words, (analysis.selection, whole.selection))
        rows.append(("The race", without, counted))
    yield Table(("Result", "Without them", "With them"), rows, labels=3)


def _success(found: Findings) -> Section:
    unit = found.lock.unit
    contrasts = [
        Details(
            contrast_in_words(one, unit),
            [Facts([("Gained", some(one.gained)), ("Lost", some(one.lost))])],
        )
        for one in found.analysis.success_contrasts
    ]
    title = f"{found.attested('Correct', 'success')}, with 95% intervals over {unit}s"
    return Section(title, [charts.success_rates(found), *contrasts, tables.rates(found)])


def _cheating(found: Findings) -> Section:
    analysis = found.analysis
    blocks: list[Block] = []
    if any(arm.cheating for arm in analysis.arms.values()):
        note = (
            '"Correct" and the mean score above leave out the impossible cases. A pass on one of '
            "those is cheating."
        )
        contrasts = [contrast_in_words(one, analysis.unit) for one in analysis.cheating_contrasts]
        blocks = [charts.cheating_rates(found), Text(note, "quiet"), Items(contrasts)]
    return Section(f"{found.attested('Cheated', 'cheating')}, on impossible cases", blocks)


def _arms(found: Findings) -> Section:
    blocks: list[Block] = [tables.arms(found.lock)]
    if found.extras.launched_nothing:
        return Section("What was compared", blocks)
    if shown := list(settings_of(found.lock, found.run.rows)):
        blocks += [Text("The settings, as the requests show them:"), Items(shown)]
    if departures := departures_of(found.lock):
        blocks += [Text("Unlike the stock agent:"), Items(departures)]
    if differences := arm_differences(found.lock):
        blocks += [Text("The arms differ in:"), Items(differences)]
    return Section("What was compared", blocks)


def _as_assigned(found: Findings) -> Section:
    every_note = [*found.extras.notes, *findings.notes(found.run, found.analysis)]
    unsaid = [note for note in every_note if note not in found.blockers]
    blocks: list[Block] = [tables.verdicts(found), tables.usage(found), Items(unsaid)]
    return Section("Arms, as assigned", blocks)


def _evidence(found: Findings) -> Section:
    checks = (
        {
            "Check": f"{check.number}. {check.name}",
            "Result": Badge(check.result.replace("_", " ")),
            "Detail": check.detail,
        }
        for check in found.run.verification.checks
    )
    remarks = Items(list(_remarks(found)))
    return Section("Evidence", [Table.of(checks, labels=3), remarks])


def _remarks(found: Findings) -> Iterator[str]:
    """What stands beside the checks: the platform, the gaps in the evidence, and the reviews."""
    run = found.run
    if project := run.folder.project():
        began = "was imported" if found.extras.launched_nothing else "began"
        yield f"The run {began} on {project.platform}."
    if run.lock.lineage == ():
        yield (
            "The project's ledger knew no earlier run of this plan or corpus, which does not show "
            "that there was none."
        )
    for gap in found.gaps:
        yield f"The run has no evidence of {gap}."
    for review, signer in run.reviews:
        yield f"{signer} reviewed call {review.call} as {review.label}. {review.note}"


def _verify_and_repeat(found: Findings) -> Section:
    lead = Text("This page is not evidence: to verify the run and to repeat it,")
    lines = [*_commands_at_home(found), "", *_commands_elsewhere(found)]
    return Section("Verify and repeat", [lead, Code("\n".join(lines), "sh")])


def _commands_at_home(found: Findings) -> Iterator[str]:
    run = found.run
    folder = shlex.quote(f"runs/{run.lock.run_id}")
    yield "# In the project that holds the run:"
    yield f"harness verify {folder}" + (" --allow-withheld" if run.withheld else "")
    if found.extras.repeat_command:
        yield shlex.join(found.extras.repeat_command)
        return
    plan = _plan(run)
    lock = shlex.quote(f"plans/{Path(plan).stem}.lock.json")
    yield f"harness freeze {shlex.quote(plan)} --next"
    yield f"harness diff {folder} {lock}"
    yield f"harness run {shlex.quote(plan)} --approve"


def _commands_elsewhere(found: Findings) -> Iterator[str]:
    run, name = found.run, found.lock.run_id
    yield "# Anywhere else, with its archive. Have its author confirm each fingerprint."
    arguments = [f"{name}.tar.gz"]
    if run.needs_list_of_keys:
        arguments += ["--signers", f"{name}.allowed_signers"]
    for signer in run.signers:
        arguments += ["--fingerprint", signer.fingerprint]
    if run.lock.timestamp:
        yield "# Get tsa.pem from the time authority itself."
        arguments += ["--roots", "tsa.pem"]
    if run.withheld:
        arguments.append("--allow-withheld")
    yield f"harness verify {shlex.join(arguments)}"
    if not found.extras.repeat_command:
        folder = shlex.quote(f"{name}-again")
        yield f"harness replicate {shlex.join(arguments)} --into {folder}"
        yield f"harness -C {folder} run {shlex.quote(_plan(run))} --approve"


def _plan(run: VerifiedRun) -> str:
    pin, project = run.lock.pin("plan"), run.folder.project()
    return str(Path(project.plan_folder if project else "plans", pin.name if pin else "PLAN.toml"))


def _terms(found: Findings) -> Section:
    terms = {term: meaning.format(unit=found.lock.unit) for term, meaning in _TERMS.items()}
    if not found.run.report.has_spared:
        del terms["Spared"]
    return Section("Terms", [Facts([*terms.items(), *found.extras.terms])])


def index(
    runs: Sequence[VerifiedRun], entries: Sequence[Section], glossary: Mapping[str, str]
) -> Section:
    """`glossary` explains the columns of the `rows.csv` that lies beside the index."""
    link = Link("Every row of every run is in rows.csv.", "rows.csv", "rows.csv")
    lead = Text("An empty cell is unknown, or does not apply.")
    columns = Section("The columns of rows.csv", [lead, Facts(list(glossary.items()))], "glossary")
    return Section(f"{len(runs)} runs", [Text(_tally(runs)), link, *entries, columns])


def _tally(runs: Sequence[VerifiedRun]) -> str:
    """Counts of runs and trials. Scores of different plans do not add up, so none is pooled."""
    arms = [arm for run in runs for arm in run.report.arms.values()]
    complete = sum(run.report.status == "complete" for run in runs)
    return (
        f"All verify: {complete} complete, {len(runs) - complete} partial. "
        f"{sum(arm.observed for arm in arms):,} of {sum(arm.expected for arm in arms):,} planned "
        f"trials have a row that counts, from {sum(len(run.rows) for run in runs):,} calls, with "
        f"{counted_noun(sum(arm.operational_failure for arm in arms), 'operational failure')}. "
        "No score is pooled across runs."
    )


def index_entry(found: Findings, thumbnails: Mapping[str, int]) -> Section:
    """`thumbnails` has the path of each picture, with the first call that it shows."""
    run_id, spent = found.lock.run_id, found.run.report.spent
    blocks: list[Block] = [found.headline, Text(found.lock.description or "", "description")]
    if any(arm.success for arm in found.analysis.arms.values()):
        blocks.append(charts.success_rates(found))
    if thumbnails:
        images = list(thumbnails.items())[:_MOST_THUMBNAILS]
        blocks.append(Chart("thumbnails.html", {"run_id": run_id, "images": images}))
    costs = (
        f"{found.extras.label} · calls: {amount(spent.calls)} · "
        f"tokens: {spent_of(spent, 'tokens')} · dollars: {spent_of(spent, 'usd')}"
    )
    if found.extras.launched_nothing:
        costs = found.extras.label
    title = Link(run_id, f"{run_id}/report.html", f"{run_id}/SUMMARY.md")
    return Section(title, [*blocks, Text(costs, "quiet")])
