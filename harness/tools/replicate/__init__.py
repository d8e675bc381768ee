"""`replicate`: a new project from a sealed run, in which someone else can repeat it."""

import os
import posixpath
import shlex
from pathlib import Path

import tomlkit
from attrs import frozen

from harness.analysis.verified import refuse_inside_a_run, verified_runs
from harness.base.errors import EvidenceError, InputError
from harness.base.paths import shown
from harness.integrity import layout as names
from harness.integrity.layout import Layout
from harness.records.lock import Lock
from harness.records.plan import Timestamp
from harness.records.project import Platform
from harness.rooms.folders import RoomError, remove
from harness.tools import templates
from harness.tools.replicate.draft_plan import draft_plan
from harness.tools.replicate.needs import Needed, needed_files, other_needs
from harness.tools.replicate.restoring import Restoring, inside
from harness.verify.policy import Policy


@frozen(kw_only=True)
class Replicated:
    """`plan` is None where an archive withholds it. `notes` say what else is missing or changed."""

    original: str
    run_id: str
    folder: Path
    plan: Path | None
    # The paths that were written, from the project's folder.
    restored: tuple[str, ...]
    needed: tuple[Needed, ...]
    notes: tuple[str, ...]
    # The machine on which the original began, if it says.
    platform: Platform | None


def replicate(
    path: Path, policy: Policy, target: Path, key_path: Path, run_id: str | None
) -> Replicated:
    """If it fails, `target` is left as it was."""
    refuse_inside_a_run(target)
    if os.path.lexists(target) and (not target.is_dir() or any(target.iterdir())):
        raise InputError(
            f"{shown(target)} exists, and nothing is overwritten; name a new folder",
            code="folder-in-use",
        )
    with verified_runs([path], policy) as (run, *others):
        if others:
            raise InputError(
                f"{shown(path)} holds {len(others) + 1} runs; unpack it, and name one",
                code="several-runs",
            )
        _refuse_without_a_plan(run.lock)
        run_id = _new_id(run.lock.run_id, run_id)
        existed = target.exists()
        target.mkdir(parents=True, exist_ok=True)
        try:
            return _fill(Restoring(run, target), policy.roots, key_path, run_id)
        except BaseException as error:
            made = list(target.iterdir()) if existed else [target]
            for one in made:
                remove(str(one))
            if isinstance(error, RoomError | tomlkit.exceptions.TOMLKitError):
                raise EvidenceError(f"{names.PROJECT}: {error}", code="bad-stored-files") from error
            raise


def _new_id(original: str, asked: str | None) -> str:
    run_id = f"{original[:85]}-replica-1" if asked is None else asked
    if not names.RUN_ID.fullmatch(run_id) or run_id == original:
        raise InputError(
            f"--as {run_id!r}: give a new id, of up to 100 letters, digits and . _ -",
            code="bad-run-id",
        )
    return run_id


def _fill(restoring: Restoring, roots: Path | None, key_path: Path, run_id: str) -> Replicated:
    run, project = restoring.run, restoring.project
    layout, pin = Layout(project.root, project.root), run.lock.pin("plan")
    plan_name = posixpath.basename(pin.name if pin else "") or "plan.toml"
    restoring.restore_all()
    plan = _add_plan(restoring, plan_name, run_id)
    original = layout.original_of(Path(plan_name)).relative_to(project.root)
    for name in (names.SEAL, names.LOCK, names.ROWS, names.REPORT):
        project.write(f"{original}/{name}", run.folder.file(name).read_bytes())
    if run.lock.timestamp:
        _add_roots(restoring, run.lock.timestamp, roots)
    folders = (written.partition("/")[0] for written in project.written if "/" in written)
    templates.set_up(layout, key_path, pinned=filter(str.isidentifier, folders))
    return Replicated(
        original=run.lock.run_id,
        run_id=run_id,
        folder=project.root,
        plan=plan,
        restored=tuple(dict.fromkeys(project.written)),
        needed=tuple(needed_files(restoring)),
        notes=(*restoring.notes, *other_needs(restoring)),
        platform=restoring.stored.platform if restoring.stored else None,
    )


def _add_plan(restoring: Restoring, name: str, run_id: str) -> Path | None:
    plan, notes = restoring.plan, restoring.notes
    if restoring.run.lock.version == 1 and "corpus" in restoring.restored:
        plan = draft_plan(restoring)
        notes.append(
            "format 1 stored no plan and no script. The plan is drafted from the lock, so read "
            "it first. Its pins cannot all be the same"
        )
    path = posixpath.normpath(posixpath.join(restoring.plan_folder, name))
    if plan is None:
        notes.append(f"the plan is not in this copy of the run; ask for it, and save it as {path}")
        return None
    plan["run_id"] = run_id
    if not restoring.project.add_plan(path, tomlkit.dumps(plan).encode()):
        raise EvidenceError(
            f"{names.PROJECT}: {path!r} is no place for a plan", code="bad-stored-files"
        )
    return restoring.project.root / path


def _add_roots(restoring: Restoring, authority: Timestamp, roots: Path | None) -> None:
    place = inside(restoring.plan_folder, authority.roots)
    if not (place and roots and restoring.project.add_roots(place, roots)):
        restoring.notes.append(
            f"get the root certificate of {authority.url} from the authority itself, and "
            f"save it as {place or authority.roots}"
        )


def _refuse_without_a_plan(lock: Lock) -> None:
    if lock.parent:
        raise InputError(
            f"{lock.run_id} only scored {lock.parent.run_id} again, and launched no agent; "
            "replicate that run, and rescore the result",
            code="replicate-rescored",
        )
    if not (lock.is_one_command and lock.audit and lock.audit.invocation):
        return
    commit = lock.pin("commit")
    where = f"at the commit {commit.version}" if commit and commit.version else "in its folder"
    raise InputError(
        f"{lock.run_id} is one command, with no plan; its report has its patches. To repeat it "
        f"{where}:\n\n{shlex.join(lock.audit.invocation)}",
        code="replicate-command",
    )
