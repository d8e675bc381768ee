"""`freeze`: writing a plan's lock."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from attrs import frozen

from harness.digests import sha256
from harness.errors import EvidenceError, InputError
from harness.freeze.cautions import cautions
from harness.freeze.differences import Difference, lock_differences
from harness.freeze.launches import task_of
from harness.freeze.plans import PlanFile, load_plan, parse_plan, with_run_id
from harness.freeze.refusals import refuse_malformed, refuse_unworkable
from harness.freeze.survey import Survey, secret_values, take_survey
from harness.records.codec import decode, pretty
from harness.records.lock import Lock
from harness.scrub import Scrubber
from harness.store import ledger
from harness.store.disk import write_whole
from harness.store.layout import Layout

# A shorter value is a placeholder such as "dummy", which any text may hold.
_SHORTEST_TELLING = 8


@frozen(kw_only=True)
class Frozen:
    """`changes` is None where there was no lock before."""

    run_id: str
    lock: Path
    sha256: str
    trials: int
    changes: tuple[Difference, ...] | None
    warnings: tuple[str, ...]


def sound_survey(layout: Layout, file: PlanFile) -> Survey:
    """The survey of a plan that passes every rule."""
    refuse_malformed(file)
    survey = take_survey(layout, file)
    if survey.board.complaints:
        raise InputError(survey.board.complaints[0])
    refuse_unworkable(survey)
    return survey


def secrets_of(lock: Lock, environ: Mapping[str, str]) -> dict[str, str]:
    return secret_values((task_of(lock, arm) for arm in lock.arms), environ)


def leaked_secret(survey: Survey, environ: Mapping[str, str]) -> str | None:
    """Inputs are stored as they are pinned, so a secret in one could not be scrubbed."""
    for name, value in secrets_of(survey.lock, environ).items():
        stored = chain([pretty(survey.lock)], map(survey.inputs.read, survey.inputs.blobs))
        if len(value) >= _SHORTEST_TELLING and any(map(Scrubber([value]).finds, stored)):
            return f"the value of {name} is in the plan or corpus, which a run stores; remove it"
    return None


def freeze(layout: Layout, path: Path, *, next_id: bool = False) -> Frozen:
    file, used = load_plan(path), ledger.used_ids(layout)
    as_written = file.raw
    if file.plan.run_id in used:
        if not next_id:
            raise file.error(
                "run_id",
                f"{file.plan.run_id!r} has been used; freeze with --next, or choose another",
            )
        file = parse_plan(path, with_run_id(file.raw, _next_free(file.plan.run_id, used)))
    survey = sound_survey(layout, file)
    if leak := leaked_secret(survey, os.environ):
        raise file.error("secrets", leak)
    target, data, changes = layout.lock_of(path), pretty(survey.lock), None
    with suppress(OSError, EvidenceError):
        changes = tuple(
            lock_differences(decode(Lock, target.read_bytes(), target.name), survey.lock)
        )
    layout.plans.mkdir(parents=True, exist_ok=True)
    if file.raw != as_written:
        write_whole(path.resolve(), file.raw)
    write_whole(target, data)
    return Frozen(
        run_id=file.plan.run_id,
        lock=target,
        sha256=sha256(data),
        trials=survey.lock.trials,
        changes=changes,
        warnings=cautions(survey),
    )


def _next_free(run_id: str, used: set[str]) -> str:
    numbered = re.fullmatch(r"(.*?)(\d+)", run_id)
    stem, digits = numbered.groups() if numbered else (f"{run_id}-", "01")
    candidates = (f"{stem}{number:0{len(digits)}}" for number in count(int(digits) + 1))
    return next(candidate for candidate in candidates if candidate not in used)
