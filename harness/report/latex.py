"""`export --format latex`: the report's tables, for a paper."""

from collections.abc import Sequence
from pathlib import Path

from harness.report import phrases
from harness.report.analysis import Analysis, analyse
from harness.report.archive import Exported
from harness.report.tables import every_table
from harness.report.templating import filled
from harness.report.verified import VerifiedRun
from harness.store.disk import write_whole


def write_latex(runs: Sequence[VerifiedRun], target: Path, by: str | None) -> Exported:
    analyses = [(run, analyse(run, by)) for run in runs]
    text = filled(
        "tables.tex",
        runs=[(run, _caution(run, found), every_table(found)) for run, found in analyses],
    )
    write_whole(target, text.encode())
    return Exported(paths=(target,))


def _caution(run: VerifiedRun, analysis: Analysis) -> str:
    """It is in every caption, since a table may be copied alone."""
    sentences = (
        run.report.reasons and "The run is partial.",
        analysis.early_stop and "The run stopped early, by its frozen rule.",
        phrases.caveat(run, analysis),
    )
    return "".join(f"{sentence} " for sentence in sentences if sentence)
