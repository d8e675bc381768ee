"""`checkout`: a call's room as the agent left it, in a folder of the user's."""

import os
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path

from attrs import evolve, frozen

from harness.analysis.verified import StoredRun, VerifiedRun, refuse_inside_a_run
from harness.base.disk import DRAFT
from harness.base.errors import EvidenceError, InputError
from harness.base.paths import shown
from harness.records.lock import Tree
from harness.records.plan import Conditions
from harness.records.rows import Row
from harness.rooms.environments import Environments, Surroundings
from harness.rooms.folders import RoomError, remove
from harness.rooms.making import Recipe, Rooms
from harness.rules.run_files import UnavailableError
from harness.sandbox.isolation import Isolation
from harness.views.patches import last_room

_BESIDE = ".env"


@frozen(kw_only=True)
class Checkout:
    """`environment` is the folder beside the room with what its set-up built, if it has one."""

    folder: Path
    environment: Path | None
    # For a shell in that folder: the case's grader, with its variables.
    test_command: str | None
    # The grader has files of its own, which the folder lacks.
    lacks_tests: bool
    warnings: tuple[str, ...]


def checkout(
    run: StoredRun, row: Row, target: Path, cache: Path | None, *, with_tests: bool
) -> Checkout:
    target = Path(os.path.abspath(target))
    refuse_inside_a_run(target)
    try:
        return _checkout(run, row, target, Environments(run.lock.environments, cache), with_tests)
    except UnavailableError as error:
        raise InputError(f"the room cannot be restored: the export withholds {error}") from None
    except RoomError as error:
        raise EvidenceError(str(error)) from error


def _checkout(
    run: StoredRun, row: Row, target: Path, environments: Environments, with_tests: bool
) -> Checkout:
    if (last := last_room(run, row)) is None or run.lock.arms[row.arm].runtime.room != "fresh":
        raise InputError(
            f"call {row.call} kept no room; one is kept for a case with a grader or a `repo`, and "
            "for a chain, and keep.outputs keeps single files"
        )
    recipe = Recipe.of(run.run_files, row.case, row.arm, row.room)
    grader = run.run_files.case(row.case).grader
    recipe = recipe if row.room else evolve(recipe, start=last)
    hidden = run.run_files.tree_of(grader.files) if grader else Tree()
    recipe = evolve(recipe, top=hidden) if with_tests else recipe
    live = run.lock.live_of(row.case)
    missing = _missing_environment(environments, recipe.environment)
    # A built environment, and some files of a room, name the folder that holds both.
    beside = target.with_name(target.name + _BESIDE)
    isolation = Isolation(runtime=Conditions(adapter=run.lock.arms[row.arm].runtime.adapter))
    around = environments.around(None if missing else recipe.environment, isolation, str(beside))
    keeps_beside = bool(around.built or last.relocated)
    if blocking := next((above for above in target.parents if above.is_file()), None):
        raise InputError(f"{shown(blocking)} is a file, so it can hold no folder; name another")
    if beside.exists() or (target.exists() and (target.is_file() or any(target.iterdir()))):
        taken = beside if beside.exists() else target
        raise InputError(f"{shown(taken)} exists, and nothing is overwritten; name a new folder")
    _restore(run, recipe, around, target, keeps_beside=keeps_beside)
    return Checkout(
        folder=target,
        environment=beside / "env" if around.built else None,
        test_command=_command(grader.command, grader.env, around) if grader and not live else None,
        lacks_tests=any(hidden.paths) and not with_tests,
        warnings=tuple(_warnings(run, row, last, missing)),
    )


def _missing_environment(environments: Environments, key: str | None) -> str | None:
    if key and environments.terms[key].image:
        return "the call ran in an image, whose programs this machine may lack"
    return environments.problem(key)


def _restore(
    run: StoredRun, recipe: Recipe, around: Surroundings, target: Path, *, keeps_beside: bool
) -> None:
    beside = Path(around.folder)
    beside.mkdir(parents=True)
    try:
        with tempfile.TemporaryDirectory(prefix=DRAFT, dir=beside) as scratch:
            os.rename(Rooms(scratch).make(recipe, around, run.run_files.chunks).path, target)
    except BaseException:
        remove(str(beside))
        raise
    if keeps_beside:
        (beside / "room").symlink_to(f"../{target.name}")
    else:
        beside.rmdir()


def _command(words: tuple[str, ...], own: dict[str, str], around: Surroundings) -> str:
    variables = around.variables({"PATH": "$PATH"}, own)
    settings = (
        f"{name}={shlex.quote(value)}".replace("$PATH", "'\"$PATH\"'")
        for name, value in variables.items()
        if value != "$PATH"
    )
    return " ".join((*settings, shlex.join((around.program(words[0]) or words[0], *words[1:]))))


def _warnings(run: StoredRun, row: Row, last: Tree, missing: str | None) -> Iterator[str]:
    if not isinstance(run, VerifiedRun):
        yield f"{run.lock.run_id} is not sealed, so nothing here has been verified"
    if not row.room:
        yield "only the plan's outputs were kept, so every other file is as the call found it"
    if run.lock.live_of(row.case):
        yield "the call ran in a live container, so these are only the supplied and changed files"
    elif missing:
        yield f"{missing}; the room is restored without what its set-up built"
    if lost := (*last.left_out, *last.skipped, *(p for p, e in last.files.items() if e.cut)):
        yield f"these were not stored whole: {', '.join(lost[:10])}"
