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

from harness.adapters import adapter_named
from harness.digests import sha256_file
from harness.freeze.pins import PACKAGE, PinSet
from harness.freeze.preflight import unset, unset_for_judge
from harness.judge.run_files import UnavailableError
from harness.records.lock import Lock, Pin
from harness.records.project import PinnedFile
from harness.replicate.new_project import inside
from harness.replicate.restoring import Restoring
from harness.report.verified import VerifiedRun
from harness.sandbox import programs

# `freeze` makes these by itself.
_DERIVED_ROLES = ("launch", "environment", "patch", "plan")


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
    # A file on this machine that has this very digest.
    found: Path | None = None


def needed_files(run: VerifiedRun, restoring: Restoring, root: Path) -> Iterator[Needed]:
    project = run.folder.project()
    for pin in run.lock.pins:
        if not pin.sha256 or pin.role in _DERIVED_ROLES or pin.label in restoring.restored:
            continue
        file = project.files.get(pin.label) if project else None
        needed = Needed(pin=pin.label, sha256=pin.sha256, version=pin.version)
        needed = _as_recorded(needed, file, restoring) if file else needed
        if pin.role == "harness":
            yield evolve(needed, name="pinned-harness", found=PACKAGE if _is_ours(pin) else None)
        elif pin.role != "runtime":
            yield evolve(needed, found=_find(needed, root))
        elif runtime := _runtime(needed, run.lock, restoring, root):
            yield runtime


def _as_recorded(needed: Needed, file: PinnedFile, restoring: Restoring) -> Needed:
    path = file.path or restoring.written_at(file)
    if path and not path.startswith(("/", "~")):
        path = posixpath.normpath(posixpath.join(restoring.plan_folder, path))
    return evolve(needed, name=file.name, version=file.version, path=path)


def _is_ours(pin: Pin) -> bool:
    (own := PinSet()).own_code()
    return own.pins[pin.label].sha256 == pin.sha256


def _find(needed: Needed, root: Path, *first: Path) -> Path | None:
    """Only by hashing. Nothing is run."""
    named = [root / os.path.expanduser(needed.path)] if needed.path else []
    searches = (programs.SYSTEM_PATH, None) if needed.name and not needed.path else ()
    on_path = (shutil.which(str(needed.name), path=search) for search in searches)
    for path in (*first, *named, *map(Path, filter(None, on_path)), programs.PYTHON):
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
        yield f"clone the cases' repository as {place}, with commits such as {listed[0]}"
    if lock.pin("commit"):
        yield "the plan pins a git commit, which this new folder does not have"
    for arm, names in run.folder.approvals()[-1].predicate.served_as.items():
        yield f"in mid-run, {' and '.join(names)} joined the served_as of the arm {arm}"
    yield from dict.fromkeys((*unset(lock, os.environ), *unset_for_judge(lock, os.environ)))
