"""`report`: writing the pages of verified runs. The same run always gives the same bytes."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2
from attrs import frozen
from markupsafe import Markup

from harness.errors import InputError
from harness.records.arms import agent_of, arm_differences, evidence_gaps
from harness.records.codec import pretty
from harness.report import changes, escaping, figures, phrases
from harness.report.analysis import DISCORDANT, Analysis, analyse
from harness.report.drawings import draw, drawn_before, forget_others
from harness.report.plots import plots
from harness.report.stated import stated_of
from harness.report.table import GLOSSARY, write_csv
from harness.report.trials import Parts, TrialData, as_script
from harness.report.verified import VerifiedRun, refuse_inside_a_run, verified_runs
from harness.store.disk import write_whole
from harness.verify.policy import Policy

_MARKDOWN = ("SUMMARY.md", "SCIENTIFIC_CHANGELOG.md", "COMPARABILITY_REPORT.md")
_THUMBNAILS = 12
# Each after those that it imports.
_MODULES = ("dom", "data", "address", "filters", "grid", "outputs", "call", "trial", "main")


@frozen(kw_only=True)
class Reported:
    """`met` says whether the plan's frozen comparison was met, and is None if it froze none."""

    run_id: str
    folder: Path
    headline: str
    met: bool | None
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
        entries = [
            _write(run, folder, others[0], render=render, in_campaign=in_campaign)
            for run, folder in zip(runs, folders, strict=True)
        ]
        reports = [entry.reported for entry in entries]
        if not in_campaign:
            return reports, None
        write_csv(runs, top / "rows.csv", publish_private=False)
        for name in ("index.html", "INDEX.md"):
            _fill(top, name, runs=runs, entries=entries, glossary=GLOSSARY)
        return reports, top / "index.html"


def _write(
    run: VerifiedRun, folder: Path, other: VerifiedRun | None, *, render: bool, in_campaign: bool
) -> _Entry:
    analysis = analyse(run)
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
        "upgrades": list(phrases.upgrades(run)),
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
    _fill(folder, "report.html", **facts, **data, plots=plots(run), browser=drawings.browser)
    forget_others(folder, drawings, trials.renders_shown)
    write_whole(folder / "statistics.json", pretty(analysis), sync=False)
    reported = Reported(
        run_id=run.lock.run_id,
        folder=folder,
        headline=phrases.headline(run, analysis),
        met=analysis.primary.met if analysis.primary else None,
        statistics=analysis,
    )
    return _Entry(run, reported, list(trials.thumbnails.items())[:_THUMBNAILS])


def _is_in_the_index(folder: Path) -> bool:
    """So that a report which is written again keeps its way back."""
    index = folder.parent / "index.html"
    return index.is_file() and f'"{quote(folder.name)}/report.html"'.encode() in index.read_bytes()


def _fill(folder: Path, name: str, /, **facts: Any) -> None:
    page = _templates(html=name.endswith(".html")).get_template(f"{name}.jinja").render(facts)
    write_whole(folder / name, page.encode(), sync=False)


@cache
def _templates(*, html: bool) -> jinja2.Environment:
    """Every value is escaped for its page, unless a filter has marked it as ready."""
    as_text = escaping.visible if html else escaping.as_markdown
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.report"),
        autoescape=html,
        finalize=lambda value: value if isinstance(value, Markup) else as_text(str(value)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.globals |= {"phrases": phrases, "figures": figures, "agent_of": agent_of}
    templates.globals |= {"style": Markup(_page_file("report.css")), "script": Markup(_script())}
    templates.filters["fenced"] = lambda *arguments: Markup(escaping.fenced(*arguments))
    for word in (figures.percent, figures.span, figures.amount, figures.dollars, figures.metric):
        templates.filters[word.__name__] = word
    return templates


def _page_file(name: str) -> str:
    return (Path(__file__).with_name("page") / name).read_text(encoding="utf-8")


def _script() -> str:
    """The modules as one, since a page that is opened from a file can import none."""
    joined = "".join(_page_file(f"{name}.js") for name in _MODULES)
    return re.sub(r"(?m)^import [^;]*;\n|^export ", "", joined)
