"""`export --format latex`: the report's tables, for a paper."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.analysis.figures import Analysis, analyse
from harness.analysis.verified import VerifiedRun
from harness.base.disk import write_whole
from harness.exports.archive import Exported
from harness.views import phrases
from harness.views.tables import Table, every_table
from harness.views.templating import filled

# A float cannot run on to another page.
_MOST_ROWS = 36


def write_latex(runs: Sequence[VerifiedRun], target: Path, by: str | None) -> Exported:
    analyses = [(run, analyse(run, by)) for run in runs]
    text = filled(
        "tables.tex",
        runs=[
            (run, _caution(run, found), list(_by_page(every_table(found))))
            for run, found in analyses
        ],
    )
    write_whole(target, text.encode())
    return Exported(paths=(target,))


def _by_page(tables: Sequence[Table]) -> Iterator[Table]:
    for table in tables:
        yield table._replace(rows=table.rows[:_MOST_ROWS])
        for part, first in enumerate(range(_MOST_ROWS, len(table.rows), _MOST_ROWS), 2):
            rows = table.rows[first : first + _MOST_ROWS]
            yield table._replace(
                name=f"{table.name}-{part}", title=f"{table.title}, part {part}", rows=rows
            )


def _caution(run: VerifiedRun, analysis: Analysis) -> str:
    """It is in every caption, since a table may be copied alone."""
    sentences = (
        run.report.reasons and "The run is partial.",
        analysis.early_stop and "The run stopped early, by its frozen rule.",
        phrases.caveat(run, analysis),
    )
    return "".join(f"{sentence} " for sentence in sentences if sentence)
