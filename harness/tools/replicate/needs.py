"""What a new project still needs before its pins can be those of the run that it repeats."""

import os
import posixpath
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from attrs import evolve, frozen

from harness.agents import adapter_named
from harness.analysis.verified import VerifiedRun
from harness.approval.preflight import unset, unset_for_judge
from harness.base.digests import sha256_file
from harness.base.words import some
from harness.integrity.approvals import extension_changes
from harness.pins.collecting import PACKAGE, is_this_harness
from harness.records.lock import Lock
from harness.records.project import PinnedFile
from harness.rules.run_files import UnavailableError
from harness.sandbox import programs
from harness.tools.replicate.new_project import inside
from harness.tools.replicate.restoring import Restoring

# `freeze` makes the first three by itself, and the notes tell of the others.
_NO_FILES = ("launch", "environment", "patch", "plan", "repository")


@frozen(kw_only=True)
class Needed:
    """A pinned program or file that the run does not hold."""

    pin: str
    sha256: str
    name: str | None = None
    version: str | None = None
    # Where the plan looks for it, from the project's folder.
    path: str | None = None
    install: str | None = None
    # A file with this very digest, where the plan will find it.
    found: Path | None = None


def needed_files(run: VerifiedRun, restoring: Restoring, root: Path) -> Iterator[Needed]:
    project = run.folder.project()
    for pin in run.lock.pins:
        if not pin.sha256 or pin.role in _NO_FILES or pin.label in restoring.restored:
            continue
        file = project.files.get(pin.label) if project else None
        needed = Needed(pin=pin.label, sha256=pin.sha256, version=pin.version)
        needed = _as_recorded(needed, file, restoring) if file else needed
        if pin.role == "harness":
            yield evolve(
                needed, name="pinned-harness", found=PACKAGE if is_this_harness(run.lock) else None
            )
        elif pin.role != "runtime":
            yield evolve(needed, found=_find(needed, root))
        elif runtime := _runtime(needed, run.lock, restoring, root):
            yield runtime


def _as_recorded(needed: Needed, file: PinnedFile, restoring: Restoring) -> Needed:
    path = file.path or restoring.written_at(file)
    if path and not path.startswith(("/", "~")):
        path = posixpath.normpath(posixpath.join(restoring.plan_folder, path))
    venv = re.fullmatch(r"(.+)/bin/python[\d.]*", path or "")
    install = shlex.join(("python3", "-m", "venv", venv[1])) if venv and file.path else None
    return evolve(needed, name=file.name, version=file.version, path=path, install=install)


def _find(needed: Needed, root: Path, *first: Path) -> Path | None:
    """Only by hashing. Nothing is run."""
    named = [root / os.path.expanduser(needed.path)] if needed.path else []
    searches = (programs.SYSTEM_PATH, None) if needed.name and not needed.path else ()
    on_path = (shutil.which(str(needed.name), path=search) for search in searches)
    anywhere = [] if named else [*map(Path, filter(None, on_path)), programs.PYTHON]
    for path in (*first, *named, *anywhere):
        with suppress(OSError, ValueError):
            if path.is_file() and sha256_file(path) == needed.sha256:
                return path
    return None


def _runtime(needed: Needed, lock: Lock, restoring: Restoring, root: Path) -> Needed | None:
    """None for a built-in agent, and for a part that comes with a CLI."""
    arm = next((name for name, a in lock.arms.items() if a.runtime_sha256 == needed.sha256), None)
    if arm is None or (adapter := adapter_named(lock.arms[arm].runtime.adapter)).agent:
        return None
    if not (adapter.executable and adapter.npm_package):
        return evolve(needed, found=_find(needed, root))
    plan = restoring.plan.unwrap() if restoring.plan else {}
    own = plan.get("arms", {}).get(arm, {}).get("runtime", {})
    runtime = own if "executable" in own or "adapter" in own else plan.get("runtime", {})
    written, where = runtime.get("executable", adapter.executable), ["--global"]
    if "/" in written:
        named = PinnedFile(name=adapter.executable, path=written)
        needed = evolve(_as_recorded(needed, named, restoring), version=needed.version)
        prefix, modules, _ = f"./{needed.path}".partition("/node_modules/")
        where = [
            "--prefix",
            (modules and not written.startswith("/") and inside(prefix)) or "tools",
        ]
    number = re.search(r"\d+\.\d+\.\d+[\w.+-]*", needed.version or "")
    package = f"{adapter.npm_package}@{number[0]}" if number else None
    here = root / os.path.expanduser(needed.path) if needed.path else shutil.which(written)
    return evolve(
        needed,
        name=adapter.executable,
        install=shlex.join(("npm", "install", *where, package)) if package else None,
        found=_find(needed, root, *([adapter.installation(Path(here)).program] if here else [])),
    )


def other_needs(run: VerifiedRun, restoring: Restoring) -> Iterator[str]:
    """What is no single file."""
    lock, commits = run.lock, dict[str, list[str]]()
    with suppress(UnavailableError):
        for repo in filter(None, (run.run_files.case(name).repo for name in lock.prompts)):
            commits.setdefault(repo.path, []).append(repo.commit)
    for path, listed in commits.items():
        place = posixpath.normpath(posixpath.join(restoring.corpus or "corpus/-", "..", path))
        yield f"the cases need their repository at {place}, with commits such as {listed[0]}"
    if lock.pin("commit"):
        yield "the plan pins a git commit, which this new folder does not have"
    first, *later = (signed.predicate for signed in run.folder.approvals())
    if later and (changes := extension_changes(lock, first, evolve(later[-1], pins=()))):
        listed_changes = "; ".join(change.change for change in changes)
        yield f"the run went on under an extension that the plan lacks ({listed_changes})"
    if project := run.folder.project():
        if project.left_out:
            yield f"the run did not store {some(project.left_out)}"
        if any(label.startswith("dockerfile of ") for label in project.files):
            yield "a Dockerfile comes without the files that it copies, unless the plan pins them"
    yield from dict.fromkeys((*unset(lock, os.environ), *unset_for_judge(lock, os.environ)))
