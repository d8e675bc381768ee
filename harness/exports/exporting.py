"""`export`: verified runs, in a form for others to use."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from harness.analysis.verified import VerifiedRun, refuse_inside_a_run, verified_runs
from harness.base.errors import InputError
from harness.base.paths import shown
from harness.exports.archive import Exported, write_archive
from harness.exports.atif import write_trajectories
from harness.exports.predictions import write_predictions
from harness.exports.table import write_csv
from harness.integrity.keys import Key
from harness.integrity.policy import Policy
from harness.records.statements import Withholdable

Format = Literal["archive", "csv", "inspect", "atif", "junit", "latex", "swebench"]
_ENDINGS: dict[Format, str] = {
    "archive": ".tar.gz",
    "csv": ".csv",
    "inspect": "-inspect",
    "atif": "-atif",
    "junit": ".xml",
    "latex": ".tex",
    "swebench": "-swebench",
}
_FILL_A_FOLDER = ("inspect", "atif", "swebench")


def export(
    paths: Sequence[Path],
    policy: Policy,
    key: Callable[[], Key],
    *,
    form: Format,
    out: Path | None,
    default_folder: Path,
    withhold: Collection[Withholdable] = (),
    publish_private: bool = False,
    by: str | None = None,
    dry_run: bool = False,
) -> Exported:
    if (withhold or dry_run) and form != "archive":
        option = "--withhold" if withhold else "--dry-run"
        raise InputError(f"{option} applies to an archive; remove it, or use --format archive")
    if by is not None and form != "latex":
        raise InputError("--by adds a table to --format latex; remove it, or use that format")
    with verified_runs(paths, policy) as runs:
        name = (runs[0].lock.run_id if len(runs) == 1 else "runs") + _ENDINGS[form]
        target = out or default_folder / name
        if form not in _FILL_A_FOLDER and target.is_dir():
            target /= name
        refuse_inside_a_run(target)
        if not dry_run:
            target.parent.mkdir(parents=True, exist_ok=True)
        if form == "archive":
            return write_archive(
                runs,
                target,
                policy.signers,
                cache(key),
                withhold=withhold,
                publish_private=publish_private,
                dry_run=dry_run,
            )
        if form == "csv":
            return write_csv(runs, target, publish_private=publish_private)
        if form == "junit":
            from harness.exports.junit import write_junit  # SciPy is slow to import

            return write_junit(runs, target)
        if form == "latex":
            from harness.exports.latex import write_latex

            return write_latex(runs, target, by)
        if form == "swebench":
            return write_predictions(runs, target)
        return _fill_folder(runs, target, form, publish_private=publish_private)


def _fill_folder(
    runs: Sequence[VerifiedRun], target: Path, form: Format, *, publish_private: bool
) -> Exported:
    if target.is_file():
        raise InputError(f"{shown(target)} is a file; --format {form} fills a folder")
    if form == "atif":
        return write_trajectories(runs, target, publish_private=publish_private)
    try:
        from harness.exports.inspect_logs import write_logs
    except ImportError as error:
        raise InputError("--format inspect needs the `inspect` extra of pinned-harness") from error
    return write_logs(runs, target, publish_private=publish_private)
