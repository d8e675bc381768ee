"""Verifying a run, and making the project in which it is repeated."""

import os
import posixpath
import shlex
from pathlib import Path

import tomlkit
from attrs import frozen

from harness.analysis.verified import VerifiedRun, refuse_inside_a_run, verified_runs
from harness.base.errors import EvidenceError, InputError
from harness.base.paths import shown
from harness.integrity import layout as names
from harness.integrity.layout import Layout
from harness.integrity.policy import Policy
from harness.records.project import Platform
from harness.rooms.folders import RoomError, remove
from harness.tools import templates
from harness.tools.replicate.draft_plan import draft_plan
from harness.tools.replicate.needs import Needed, needed_files, other_needs
from harness.tools.replicate.new_project import NewProject, inside
from harness.tools.replicate.restoring import Restoring


@frozen(kw_only=True)
class Replicated:
    """`plan` is None where an archive withholds it. `notes` say what else is missing or changed."""

    original: str
    run_id: str
    folder: Path
    plan: Path | None
    # From the project's folder.
    restored: tuple[str, ...]
    needed: tuple[Needed, ...]
    notes: tuple[str, ...]
    # Where the original began, if it says.
    platform: Platform | None


def replicate(
    path: Path, policy: Policy, into: Path, key_path: Path, run_id: str | None = None
) -> Replicated:
    target = Path(os.path.abspath(into))
    refuse_inside_a_run(target)
    if os.path.lexists(target) and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{shown(target)} exists, and nothing is overwritten; name a new folder")
    with verified_runs([path], policy) as (run, *others):
        if others:
            raise InputError(f"{shown(path)} holds {len(others) + 1} runs; unpack it, and name one")
        _refuse_unrepeatable(run)
        run_id = f"{run.lock.run_id[:85]}-replica-1" if run_id is None else run_id
        if not names.RUN_ID.fullmatch(run_id) or run_id == run.lock.run_id:
            raise InputError(
                f"--as {run_id!r}: give a new id, of up to 100 letters, digits and . _ -"
            )
        existed = target.exists()
        target.mkdir(parents=True, exist_ok=True)
        try:
            return _fill(run, policy, NewProject(target, run.run_files.chunks), key_path, run_id)
        except BaseException as error:
            for made in list(target.iterdir()) if existed else [target]:
                remove(str(made))
            if isinstance(error, RoomError | tomlkit.exceptions.TOMLKitError):
                raise EvidenceError(f"{names.PROJECT}: {error}") from error
            raise


def _refuse_unrepeatable(run: VerifiedRun) -> None:
    lock = run.lock
    if lock.parent:
        raise InputError(
            f"{lock.run_id} only scored {lock.parent.run_id} again, and launched no agent; "
            "replicate that run, and rescore the result"
        )
    if lock.is_one_command and lock.audit and lock.audit.invocation:
        commit = lock.pin("commit")
        where = f"at the commit {commit.version}" if commit and commit.version else "in its folder"
        raise InputError(
            f"{lock.run_id} is one command, with no plan; its report has its patches. To repeat it "
            f"{where}:\n\n{shlex.join(lock.audit.invocation)}"
        )


def _fill(
    run: VerifiedRun, policy: Policy, project: NewProject, key_path: Path, run_id: str
) -> Replicated:
    lock, files, layout = run.lock, run.folder.project(), Layout(project.root, project.root)
    restoring = Restoring(run, files, project)
    restoring.restore_all()
    notes, plan, pin = restoring.notes, restoring.plan, lock.pin("plan")
    if lock.version == 1 and "corpus" in restoring.restored:
        plan = draft_plan(lock, str(restoring.corpus), project)
        notes.append(
            "format 1 stored no plan and no script. The plan is drafted from the lock, so read "
            "it first. Its pins cannot all be the same"
        )
    name = posixpath.basename(pin.name if pin else "") or "plan.toml"
    path = posixpath.normpath(posixpath.join(restoring.plan_folder, name))
    if plan is None:
        notes.append(f"the plan is not in this copy of the run; ask for it, and save it as {path}")
    elif not project.add(path, _under_id(plan, run_id)):
        raise EvidenceError(f"{names.PROJECT}: {path!r} is no place for a plan")
    original = layout.original_of(Path(name)).relative_to(project.root)
    for copied in (names.SEAL, names.LOCK, names.ROWS, names.REPORT):
        project.write(f"{original}/{copied}", run.folder.file(copied).read_bytes())
    if lock.timestamp:
        place = inside(restoring.plan_folder, lock.timestamp.roots)
        if not (place and policy.roots and project.add_roots(place, policy.roots)):
            notes.append(
                f"get the root certificate of {lock.timestamp.url} from the authority itself, and "
                f"save it as {place or lock.timestamp.roots}"
            )
    folders = (written.partition("/")[0] for written in project.written if "/" in written)
    templates.set_up(layout, key_path, pinned=filter(str.isidentifier, folders))
    return Replicated(
        original=lock.run_id,
        run_id=run_id,
        folder=project.root,
        plan=None if plan is None else project.root / path,
        restored=tuple(dict.fromkeys(project.written)),
        needed=tuple(needed_files(run, restoring, project.root)),
        notes=(*notes, *other_needs(run, restoring)),
        platform=files.platform if files else None,
    )


def _under_id(plan: tomlkit.TOMLDocument, run_id: str) -> bytes:
    plan["run_id"] = run_id
    return tomlkit.dumps(plan).encode()
