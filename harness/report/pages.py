"""`report`: writing the pages of verified runs. The same run always gives the same bytes."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from attrs import frozen
from markupsafe import Markup

from harness.errors import InputError
from harness.records.arms import evidence_gaps
from harness.records.codec import pretty
from harness.report import changes, phrases
from harness.report.analysis import DISCORDANT, Analysis, analyse
from harness.report.stated import stated_of
from harness.report.trials import TrialPages, plots
from harness.report.verified import VerifiedRun, refuse_inside_a_run, verified_runs
from harness.store.disk import write_whole
from harness.verify.policy import Policy

_MARKDOWN = ("SUMMARY.md", "SCIENTIFIC_CHANGELOG.md", "COMPARABILITY_REPORT.md")


@frozen(kw_only=True)
class Reported:
    """`met` says whether the plan's frozen comparison was met, and is None if it froze none."""

    run_id: str
    folder: Path
    headline: str
    met: bool | None
    statistics: Analysis


def write_reports(
    paths: Sequence[Path],
    policy: Policy,
    *,
    out: Path | None,
    default_folder: Path,
    against: Path | None = None,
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
        reports = [
            _write(run, folder, others[0], render=render)
            for run, folder in zip(runs, folders, strict=True)
        ]
        if len(runs) == 1:
            return reports, None
        for name in ("index.html", "INDEX.md"):
            _fill(top, name, runs=list(zip(runs, reports, strict=True)))
        return reports, top / "index.html"


def _write(run: VerifiedRun, folder: Path, other: VerifiedRun | None, *, render: bool) -> Reported:
    analysis = analyse(run)
    folder.mkdir(parents=True, exist_ok=True)
    browser, renders = _renders(run, folder) if render else (None, {})
    facts: dict[str, Any] = {
        "run": run,
        "lock": run.lock,
        "report": run.report,
        "analysis": analysis,
        "last": run.rows[-1] if run.rows else None,
        "gaps": [] if run.lock.measure else evidence_gaps(run.lock),
        "patches": changes.patches(run),
        "changes": list(changes.scientific_changes(run)),
        "comparisons": list(changes.comparability(run, other)),
        "stated": stated_of(run),
        "upgrades": list(phrases.upgrades(run)),
        "discordant": DISCORDANT,
    }
    for name in _MARKDOWN:
        _fill(folder, name, **facts)
    if facts["patches"]:
        _fill(folder, "PATCHES.md", **facts)
    _fill(
        folder,
        "report.html",
        **facts,
        trials=TrialPages(run, renders),
        plots=plots(run),
        browser=browser,
    )
    write_whole(folder / "statistics.json", pretty(analysis), sync=False)
    return Reported(
        run_id=run.lock.run_id,
        folder=folder,
        headline=phrases.headline(run, analysis),
        met=analysis.primary.met if analysis.primary else None,
        statistics=analysis,
    )


def _renders(run: VerifiedRun, folder: Path) -> tuple[str | None, dict[str, dict[str, Any]]]:
    try:
        from harness.report.renders import render_outputs
    except ImportError as error:
        raise InputError("--render needs the `render` extra of pinned-harness") from error
    browser, records = render_outputs(run, folder)
    write_whole(
        folder / "renders.json", pretty({"browser": browser, "renders": records}), sync=False
    )
    return browser, records


def _fill(folder: Path, name: str, /, **facts: Any) -> None:
    page = _templates(html=name.endswith(".html")).get_template(f"{name}.jinja").render(facts)
    write_whole(folder / name, page.encode(), sync=False)


@cache
def _templates(*, html: bool) -> jinja2.Environment:
    """Every value is escaped for its page, unless a filter has marked it as ready."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.report"),
        autoescape=html,
        finalize=None if html else lambda v: v if isinstance(v, Markup) else phrases.as_markdown(v),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.globals["phrases"] = phrases
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    templates.filters["fenced"] = lambda *arguments: Markup(phrases.fenced(*arguments))
    for word in (phrases.percent, phrases.span, phrases.amount, phrases.dollars, phrases.metric):
        templates.filters[word.__name__] = word
    return templates
