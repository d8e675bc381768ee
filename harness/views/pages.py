"""`report`: writing the pages of verified runs. The same run always gives the same bytes."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from attrs import frozen
from markupsafe import Markup

from harness.analysis.figures import Analysis, analyse
from harness.analysis.forecasts import DISCORDANT
from harness.analysis.verified import VerifiedRun, refuse_inside_a_run, verified_runs
from harness.base.disk import write_whole
from harness.base.errors import InputError
from harness.exports.table import GLOSSARY, write_csv
from harness.integrity.policy import Policy
from harness.records.arms import arm_differences, evidence_gaps
from harness.records.codec import pretty
from harness.views import changes, history, phrases
from harness.views.charts import interval_charts, score_against_cost
from harness.views.drawings import draw, drawn_before, forget_others
from harness.views.page_parts import Parts, as_script
from harness.views.plots import Plot, plots
from harness.views.stated import stated_of
from harness.views.tables import further_tables
from harness.views.templating import filled
from harness.views.trials import TrialData

_MARKDOWN = ("SUMMARY.md", "SCIENTIFIC_CHANGELOG.md", "COMPARABILITY_REPORT.md")
_THUMBNAILS = 12
_FIGURES = "figures"


@frozen(kw_only=True)
class Reported:
    """`met` says whether the plan's frozen comparisons were all met, and is None if it has none."""

    run_id: str
    folder: Path
    headline: str
    met: bool | None
    complete: bool
    statistics: Analysis


class _Entry(NamedTuple):
    """A run in a campaign's index. Each thumbnail has the number of its call."""

    run: VerifiedRun
    reported: Reported
    thumbnails: list[tuple[str, int]]


def write_reports(
    paths: Sequence[Path],
    policy: Policy,
    *,
    out: Path | None,
    default_folder: Path,
    against: Path | None = None,
    by: str | None = None,
    render: bool = False,
) -> tuple[list[Reported], Path | None]:
    """A report for each run, and the index if there are several."""
    with verified_runs(paths, policy) as runs, ExitStack() as stack:
        others = stack.enter_context(verified_runs([against], policy)) if against else [None]
        if len(others) > 1:
            raise InputError("--against takes one run")
        top = out or default_folder
        folders = [out] if out and len(runs) == 1 else [top / run.lock.run_id for run in runs]
        for folder in folders:
            refuse_inside_a_run(folder)
        in_campaign = len(runs) > 1
        analyses = [analyse(run, by, others[0]) for run in runs]
        entries = [
            _write(run, analysis, folder, others[0], render=render, in_campaign=in_campaign)
            for run, analysis, folder in zip(runs, analyses, folders, strict=True)
        ]
        reports = [entry.reported for entry in entries]
        if not in_campaign:
            return reports, None
        write_csv(runs, top / "rows.csv", publish_private=False)
        for name in ("index.html", "INDEX.md"):
            _fill(top, name, runs=runs, entries=entries, glossary=GLOSSARY)
        return reports, top / "index.html"


def _write(
    run: VerifiedRun,
    analysis: Analysis,
    folder: Path,
    other: VerifiedRun | None,
    *,
    render: bool,
    in_campaign: bool,
) -> _Entry:
    curves = plots(run)
    folder.mkdir(parents=True, exist_ok=True)
    facts: dict[str, Any] = {
        "run": run,
        "lock": run.lock,
        "report": run.report,
        "analysis": analysis,
        "last": run.rows[-1] if run.rows else None,
        "gaps": [] if run.lock.is_one_command else evidence_gaps(run.lock),
        "patches": changes.patches(run),
        "changes": list(changes.scientific_changes(run)),
        "comparisons": list(changes.comparability(run, other)),
        "differences": arm_differences(run.lock),
        "stated": stated_of(run),
        "background": [*history.sentences(run, analysis), *phrases.upgrades(run)],
        "tables": [] if run.lock.is_one_command else further_tables(analysis),
        "charts": _write_charts(folder, analysis, curves),
        "discordant": DISCORDANT,
        "in_campaign": in_campaign or _is_in_the_index(folder),
    }
    for name in _MARKDOWN:
        _fill(folder, name, **facts)
    if facts["patches"]:
        _fill(folder, "PATCHES.md", **facts)
    drawings, parts = draw(run, folder) if render else drawn_before(folder), Parts(folder)
    trials = TrialData(run, drawings, parts)
    data = {"grid": Markup(as_script(trials.grid())), "last_part": Markup(parts.last)}
    _fill(folder, "report.html", **facts, **data, plots=curves, browser=drawings.browser)
    forget_others(folder, drawings, trials.renders_shown)
    write_whole(folder / "statistics.json", pretty(analysis), sync=False)
    reported = Reported(
        run_id=run.lock.run_id,
        folder=folder,
        headline=phrases.headline(run, analysis),
        met=analysis.met,
        complete=run.report.status == "complete",
        statistics=analysis,
    )
    return _Entry(run, reported, list(trials.thumbnails.items())[:_THUMBNAILS])


def _is_in_the_index(folder: Path) -> bool:
    """So that a report which is written again keeps its way back."""
    index = folder.parent / "index.html"
    return index.is_file() and f'"{quote(folder.name)}/report.html"'.encode() in index.read_bytes()


def _fill(folder: Path, name: str, /, **facts: Any) -> None:
    write_whole(folder / name, filled(name, **facts).encode(), sync=False)


def _write_charts(
    folder: Path, analysis: Analysis, curves: dict[str, list[Plot]]
) -> dict[str, Markup]:
    """Each chart by its name, as it was written to `figures/`."""
    drawn = {
        name: filled("intervals.svg", chart=chart)
        for name, chart in interval_charts(analysis).items()
    }
    if scatter := score_against_cost(analysis):
        drawn["cost"] = filled("scatter.svg", chart=scatter)
    for number, curve in enumerate(chain(*curves.values()), 1):
        drawn[f"curve-{number}"] = filled("curve.svg", chart=curve)
    for earlier in folder.glob(f"{_FIGURES}/*.svg"):
        if b'class="chart"' in earlier.read_bytes()[:200]:  # and not a drawing of the user's
            earlier.unlink()
    for name, text in drawn.items():
        (folder / _FIGURES).mkdir(exist_ok=True)
        write_whole(folder / _FIGURES / f"{name}.svg", text.encode(), sync=False)
    return {name: Markup(text) for name, text in drawn.items()}
