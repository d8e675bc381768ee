"""`report`: writing the pages of verified runs. The same run always gives the same bytes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote

from attrs import evolve, frozen

from harness.analysis.figures import Analysis, analyse
from harness.analysis.verified import VerifiedRun, refuse_inside_a_run, verified_runs
from harness.base.disk import write_whole
from harness.base.errors import InputError
from harness.base.paths import shown
from harness.base.words import some
from harness.exports import csv_rows
from harness.exports.withholding import Withholding, keys_withheld
from harness.records.codec import pretty
from harness.verify.policy import Policy
from harness.views import templating
from harness.views.blocks import Block, Chart, Details, Section, Text
from harness.views.renderers import as_html, as_markdown
from harness.views.report import charts, documents, tables
from harness.views.report.changes import change_documents
from harness.views.report.findings import Findings, repetition
from harness.views.report.trials import write_trials

FailOn = Literal["unmet", "worse"]


@frozen(kw_only=True)
class Reported:
    """`met` says whether the plan's frozen comparisons were met, and its race was decided."""

    run_id: str
    folder: Path
    headline: str
    met: bool | None
    complete: bool
    statistics: Analysis


class Check(NamedTuple):
    passed: bool
    message: str


@frozen(kw_only=True)
class Reports:
    """`index` is the page that lists the runs, where there are several."""

    runs: tuple[Reported, ...]
    index: Path | None
    # The paths of the files that the pages leave out, because they seem to hold a key.
    secrets: tuple[str, ...] = ()

    def blocks(self) -> list[Block]:
        """Each run's headline, the tables that were asked for, and where its pages are."""
        blocks: list[Block] = []
        for one in self.runs:
            details: list[Block] = []
            if one.statistics.replicates:
                details.append(Text(repetition(one.statistics.replicates)))
            details += tables.on_request(one.statistics)
            pages = (shown(one.folder / name) for name in ("SUMMARY.md", "report.html"))
            details.append(Text("  ".join(pages)))
            blocks.append(Details(f"{one.run_id}: {one.headline}", details))
        if self.index:
            blocks.append(Text(f"Index: {shown(self.index)}"))
        return blocks

    def warnings(self) -> Iterator[str]:
        if self.secrets:
            yield (
                f"the pages leave out what seems to hold a key: {some(self.secrets)}; `show` has "
                "all of it, and --release PATH puts a file with only a test key back"
            )
        for one in self.runs:
            other, arms = one.statistics.against, one.statistics.arms.values()
            if other and not other.arms and any(arm.scored for arm in arms):
                yield (
                    f"{other.run_id} has no arm of the same name with the same scored cases to "
                    "compare"
                )

    def check(self, fail_on: FailOn = "unmet") -> Check:
        """Whether the runs' frozen comparisons pass as a gate."""
        comparisons = [found for one in self.runs for found in one.statistics.comparisons]
        races = [one.statistics.selection for one in self.runs if one.statistics.selection]
        if not (comparisons or races):
            raise InputError(
                "--check: no comparison was frozen; add [comparison] to the plan before its run",
                code="no-frozen-comparison",
            )
        if fail_on == "worse":
            return self._check_that_none_is_worse()
        if not all(race.decided for race in races):
            return Check(False, "The race was NOT decided.")
        if not comparisons:
            return Check(True, "The race was decided.")
        met = all(found.met for found in comparisons)
        subject = "The"
        if len(comparisons) > 1:
            subject = "Every" if met else "At least one"
        return Check(met, f"{subject} frozen comparison was {'met' if met else 'NOT met'}.")

    def _check_that_none_is_worse(self) -> Check:
        if any(one.statistics.is_worse for one in self.runs):
            return Check(False, "The check FAILED: a frozen comparison is worse.")
        if not all(one.complete or one.met for one in self.runs):
            return Check(
                False, "The check FAILED: this partial run cannot show that nothing is worse."
            )
        return Check(True, "The check passed: no frozen comparison is shown to be worse.")


def write_reports(
    paths: Sequence[Path],
    policy: Policy,
    *,
    out: Path | None,
    default_folder: Path,
    against: Path | None = None,
    by: str | None = None,
    render: bool = False,
    release: Sequence[str] = (),
) -> Reports:
    """Verify runs, and write a report for each. Several runs also get an index."""
    with verified_runs(paths, policy) as whole, _other_run(against, policy) as other:
        # A page gets passed on, so it holds no key that an export would withhold.
        withholdings = [Withholding(run, (), release) for run in whole]
        runs = [one.as_published() for one in withholdings]
        top, has_index = out or default_folder, len(runs) > 1
        folders = [out] if out and not has_index else [top / run.lock.run_id for run in runs]
        for folder in folders:
            refuse_inside_a_run(folder)
        # All are analysed first, so that nothing is written if any is refused.
        # The figures come from every file, so that a key changes none of them.
        analyses = [
            analyse(evolve(run, run_files=stored.run_files), by, other)
            for run, stored in zip(runs, whole, strict=True)
        ]
        entries, reported = [], []
        for run, analysis, folder in zip(runs, analyses, folders, strict=True):
            found = Findings(run, analysis)
            in_index = has_index or _is_in_an_index(folder)
            entries.append(_write_report(found, other, folder, render=render, in_index=in_index))
            reported.append(
                Reported(
                    run_id=run.lock.run_id,
                    folder=folder,
                    headline=found.headline.text,
                    met=analysis.met,
                    complete=run.report.status == "complete",
                    statistics=analysis,
                )
            )
        index = _write_index(runs, entries, top) if has_index else None
        return Reports(runs=tuple(reported), index=index, secrets=keys_withheld(withholdings))


@contextmanager
def _other_run(path: Path | None, policy: Policy) -> Iterator[VerifiedRun | None]:
    if path is None:
        yield None
        return
    with verified_runs([path], policy) as runs:
        if len(runs) > 1:
            raise InputError("--against takes one run", code="several-runs")
        yield runs[0]


def _is_in_an_index(folder: Path) -> bool:
    """Whether an earlier index lists the folder, so that its new report must link back to that."""
    index = folder.parent / "index.html"
    return index.is_file() and f'"{quote(folder.name)}/report.html"'.encode() in index.read_bytes()


def _write_report(
    found: Findings, other: VerifiedRun | None, folder: Path, *, render: bool, in_index: bool
) -> Section:
    """Write one run's files. Returns its entry for an index."""
    folder.mkdir(parents=True, exist_ok=True)
    grid, thumbnails = write_trials(found, folder, render=render)
    figures = charts.figures(found)
    summary, page = documents.summary_and_page(found, figures, grid, in_index=in_index)
    _write(folder / "SUMMARY.md", as_markdown(summary))
    _write(folder / "report.html", as_html(page))
    for name, document in change_documents(found, other).items():
        _write(folder / name, as_markdown(document))
    _write_figures(folder / "figures", figures)
    write_whole(folder / "statistics.json", pretty(found.analysis), sync=False)
    return documents.index_entry(found, thumbnails)


def _write_figures(folder: Path, figures: Mapping[str, Chart]) -> None:
    for earlier in folder.glob("*.svg"):
        if b'class="chart"' in earlier.read_bytes()[:200]:  # a drawing of the user's stays
            earlier.unlink()
    for name, chart in figures.items():
        folder.mkdir(exist_ok=True)
        _write(folder / f"{name}.svg", templating.drawn(chart))


def _write_index(runs: Sequence[VerifiedRun], entries: Sequence[Section], folder: Path) -> Path:
    write_whole(folder / "rows.csv", csv_rows.as_csv(runs, publish_private=False))
    index = documents.index(runs, entries, csv_rows.GLOSSARY)
    _write(folder / "INDEX.md", as_markdown(index))
    _write(folder / "index.html", as_html(index))
    return folder / "index.html"


def _write(path: Path, text: str) -> None:
    write_whole(path, text.encode(), sync=False)
