"""`export --format swebench`: predictions that the official evaluator takes."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.analysis.verified import VerifiedRun
from harness.base.disk import write_whole
from harness.base.errors import InputError
from harness.base.paths import shown
from harness.base.words import counted_noun
from harness.exports.archive import Exported
from harness.records.rows import Row
from harness.rules.run_files import UnavailableError


def write_predictions(runs: Sequence[VerifiedRun], target: Path) -> Exported:
    """The evaluator takes one patch an instance, so each arm and repeat gets a file."""
    try:
        files = {name: lines for run in runs for name, lines in _files(run)}
    except UnavailableError as error:
        raise InputError(f"there can be no predictions: the export withholds {error}") from None
    is_one_file = target.suffix in (".json", ".jsonl")
    if is_one_file and len(files) > 1:
        raise InputError(
            f"{shown(target)} can hold one arm and one repeat, and there are {len(files)}; "
            "name a folder"
        )
    paths = [target] if is_one_file else [target / f"{name}.jsonl" for name in files]
    for path, predictions in zip(paths, files.values(), strict=True):
        path.parent.mkdir(exist_ok=True)
        documents = [predictions] if path.suffix == ".json" else predictions
        write_whole(path, "".join(f"{json.dumps(one)}\n" for one in documents).encode())
    return Exported(paths=tuple(paths), warnings=tuple(w for run in runs for w in _warnings(run)))


def _instances(run: VerifiedRun) -> dict[str, str]:
    graders = {case: run.run_files.case(case).grader for case in run.lock.prompts}
    return {case: g.swebench.instance_id for case, g in graders.items() if g and g.swebench}


def _files(run: VerifiedRun) -> Iterator[tuple[str, list[dict[str, str]]]]:
    lock, instances = run.lock, _instances(run)
    if not instances:
        raise InputError(f"{lock.run_id} has no SWE-bench instance; use another --format")
    if twice := [name for name, count in Counter(instances.values()).items() if count > 1]:
        raise InputError(f"{lock.run_id} has the instance {twice[0]} in more than one case")
    # An arm's name may hold what a file's cannot.
    names = {
        arm: arm if re.fullmatch(r"[\w-]{1,60}", arm) else f"arm.{number}"
        for number, arm in enumerate(lock.arms, 1)
    }
    found: dict[str, list[dict[str, str]]] = {
        f"{lock.run_id}.{name}.{repeat + 1}": []
        for name in names.values()
        for repeat in range(lock.repeats)
    }
    for row in run.rows:
        if row.counted and row.case in instances:
            name = f"{lock.run_id}.{names[row.arm]}.{row.repeat}"
            is_submitted = _is_submitted(row)
            patch = run.run_files.read(row.patch.diff.sha256) if row.patch and is_submitted else b""
            found[name].append(
                {
                    "instance_id": instances[row.case],
                    "model_name_or_path": name,
                    "model_patch": patch.decode(errors="replace"),
                }
            )
    yield from found.items()


def _is_submitted(row: Row) -> bool:
    """The patch of an agent that met a limit is, if the run's rule counted it."""
    is_counted = row.outcome == "limit" and row.grader_revision is not None
    return is_counted or row.cause in ("finished", "grader")


def _warnings(run: VerifiedRun) -> Iterator[str]:
    if missing := sum(arm.missing for arm in run.report.arms.values()):
        yield f"{run.lock.run_id} lacks {counted_noun(missing, 'trial')}, and has no line for them"
    if ended := sum(row.counted and not _is_submitted(row) for row in run.rows):
        yield (
            f"{run.lock.run_id}: the agent did not finish in {counted_noun(ended, 'trial')}, so "
            "the patch is given as empty"
        )
