"""What a run keeps of its project, so that someone else can repeat it."""

import os
import platform
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from attrs import evolve

from harness.approval.approving import ApprovedPlan
from harness.base import ceilings
from harness.base.digests import sha256, sha256_file
from harness.base.paths import resolve
from harness.base.scrub import Scrubber, url_credentials
from harness.integrity.layout import Layout
from harness.pins.arms.runtimes import output_of
from harness.pins.arms.secrets import scrubber_of
from harness.pins.hashing import link_digest
from harness.pins.pinning import PinnedPlan
from harness.plans.plan_file import PlanFile
from harness.processes import programs
from harness.records.lock import Entry, Tree
from harness.records.project import PinnedFile, Platform, ProjectFiles
from harness.records.statements import Pin

# The roles of the pins whose files may be stored. Never a user's configuration, an interpreter or
# another run.
_STORED_ROLES = (
    *("corpus", "arm file", "artifact", "file"),
    *("runtime", "argument", "tool", "server", "server file", "grader"),
)
# Programs that do nothing but answer when they are asked for their version.
_WELL_KNOWN = re.compile(r"(?:python|pypy)[\d.]*|node|deno|bun|bash|ruby|perl|bwrap|podman|docker")
_SCRIPT_ENDINGS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl")
# People pin files that they would not publish. These tell such a file by its name or its content.
_HIDDEN = re.compile(r"\.(?!git(?:ignore|attributes|keep)$|python-version$|editorconfig$)[^.].*")
_PRIVATE_NAME = re.compile(
    r"auth\.json|.*\.(?:env|key|p12|pfx)"
    r"|(?:.*[._-])?(?:secret|credential|password|token|key)s?(?:\.(?:json|txt|toml|ya?ml|ini))?",
    re.IGNORECASE,
)
_KEY = re.compile(
    rb"PRIVATE KEY-----|\b(?:sk-[\w-]{32,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|hf_\w{30,}"
    rb"|AKIA[A-Z0-9]{16}|AIza[\w-]{35}|xox[bap]-[\w-]{20,})"
)


def project_files(
    layout: Layout, plan: PinnedPlan | ApprovedPlan, environ: Mapping[str, str]
) -> ProjectFiles:
    """Describes the plan's files, and adds those that are to be stored to the plan's inputs."""
    file = plan.file
    if file is None:
        return ProjectFiles(platform=_platform())
    credentials = (found for runtime in plan.runtimes.values() for found in runtime.credentials)
    keeper = _Keeper(layout.root, plan, file, scrubber_of(plan.lock, credentials, environ))
    # A case's `source` is left out, since the lock already lists each of its files.
    files = {pin.label: keeper.pinned(pin) for pin in plan.lock.pins if pin.role != "source"}
    for name, stated in file.plan.environments.items():
        for title, one in ((name, stated), (f"{name} (verifier)", stated.verifier)):
            if one and one.dockerfile:
                files[f"dockerfile of {title}"] = keeper.dockerfile(one.dockerfile)
            if one and one.compose:
                files[f"compose file of {title}"] = keeper.dockerfile(one.compose)
    folder = Path(os.path.relpath(file.base.resolve(), layout.root))
    return ProjectFiles(
        platform=_platform(),
        plan_folder="plans" if ".." in folder.parts else folder.as_posix(),
        files={label: found for label, found in files.items() if found},
    )


def with_versions(project: ProjectFiles, paths: Mapping[str, Path]) -> ProjectFiles:
    """Asks interpreters for their versions. That launches them, so their pins must be approved."""
    files = {
        label: evolve(file, version=_version(paths[label]))
        for label, file in project.files.items()
        if label in paths and not file.version
    }
    return evolve(project, files=project.files | files)


def _platform() -> Platform:
    libc = None
    with suppress(ValueError, OSError):  # only glibc says
        libc = os.confstr("CS_GNU_LIBC_VERSION")
    return Platform(
        system=platform.system(),
        release=platform.release(),
        machine=platform.machine(),
        libc=libc,
        python=platform.python_version(),
        cpus=os.cpu_count(),
    )


def _is_well_known(program: Path) -> bool:
    real = program.resolve()
    return bool(_WELL_KNOWN.fullmatch(real.name)) and real.is_file() and not programs.shebang(real)


def _version(program: Path) -> str | None:
    if program.resolve() == programs.PYTHON:
        return f"Python {platform.python_version()}"
    said = output_of([str(program), "--version"], {}) if _is_well_known(program) else ""
    return said.partition("\n")[0][:200] or None


class _Keeper:
    """Describes each pinned file, and stores those that are small and not private."""

    def __init__(
        self, root: Path, plan: PinnedPlan | ApprovedPlan, file: PlanFile, scrubber: Scrubber
    ) -> None:
        self._root, self._file, self._scrubber = root, file, scrubber
        self._inputs, self._pin_set = plan.inputs, plan.pin_set
        # Each path that the plan or a grader names, with its key in the plan and its spelling.
        self._named = file.named_paths()
        graders = filter(None, (case.grader for case in plan.inputs.chosen))
        for word in dict.fromkeys(word for grader in graders for word in grader.command):
            self._named.setdefault(resolve(file.base, word), (None, word))

    def pinned(self, pin: Pin) -> PinnedFile | None:
        if pin.role == "plan":
            data = Scrubber(_secrets_in(self._file.raw)).scrub(self._scrubber.scrub(self._file.raw))
            entry = Entry(sha256=self._inputs.keep(data), bytes=len(data))
            return PinnedFile(name=pin.name, path=pin.name, stored=Tree(files={"": entry}))
        path = self._pin_set.paths.get(pin.label)
        if path is None or pin.sha256 is None:
            return None
        if pin.role == "run":  # what is pinned is its seal
            path = path.parent
        found = evolve(self._described(path), version=pin.version)
        is_of_the_system = found.path is None and programs.is_system(path)
        is_installed = pin.version or _is_well_known(path) or is_of_the_system
        if path not in self._named or is_installed or pin.role not in _STORED_ROLES:
            return found
        parts = self._pin_set.parts_of(pin)
        return self._stored(found, path, parts, is_corpus=pin.role == "corpus")

    def dockerfile(self, written: str) -> PinnedFile | None:
        """The Dockerfile alone, since nothing pins the files beside it."""
        path = resolve(self._file.base, written)
        if not path.is_file():
            return None
        return self._stored(self._described(path), path, {"": sha256_file(path)}, is_corpus=False)

    def _described(self, path: Path) -> PinnedFile:
        if path not in self._named:
            return PinnedFile(name=path.name)
        key, written = self._named[path]
        is_absolute = os.path.isabs(os.path.expanduser(written))
        relative = None if is_absolute else os.path.normpath(written)
        return PinnedFile(name=path.name, path=relative, key=key)

    def _stored(
        self, found: PinnedFile, path: Path, parts: Mapping[str, str], *, is_corpus: bool
    ) -> PinnedFile:
        """Adds the files to the run's blobs, and notes in `found` which were left out and why."""
        blobs, files = self._inputs.blobs, {}
        try:
            links = _kept_links(path, parts)
            statuses = {name: (path / name).stat() for name in parts if name not in links}
            new = [name for name in statuses if parts[name] not in blobs]
            size = sum(statuses[name].st_size for name in new)
            if size > (ceilings.DATA_SET_BYTES if is_corpus else ceilings.SMALL_BYTES):
                return evolve(found, left_out={"": "large"})
            for name, status in statuses.items():
                digest = parts[name]
                if digest not in blobs:
                    data = (path / name).read_bytes()
                    if sha256(data) != digest:
                        return evolve(found, left_out={"": "unreadable"})
                    if reason := self._why_left_out(path / name, data, is_corpus=is_corpus):
                        found.left_out[name] = reason
                        continue
                    blobs[digest] = data
                executable = bool(status.st_mode & stat.S_IXUSR)
                files[name] = Entry(sha256=digest, bytes=status.st_size, executable=executable)
        except OSError:
            return evolve(found, left_out={"": "unreadable"})
        return evolve(found, stored=Tree(files=files, links=links) if files or links else None)

    def _why_left_out(
        self, path: Path, data: bytes, *, is_corpus: bool
    ) -> Literal["private", "outside"] | None:
        if is_corpus:  # a data set's text is full of addresses and made-up keys
            return "private" if self._scrubber.finds(data) else None
        real = path.resolve()
        is_script = data.startswith(b"#!") or path.suffix in _SCRIPT_ENDINGS
        if not (is_script or real.is_relative_to(self._root)):
            return "outside"
        if any(self._has_private_name(one, is_script=is_script) for one in (path, real)):
            return "private"
        return "private" if self._scrubber.finds(data) or _secrets_in(data) else None

    def _has_private_name(self, path: Path, *, is_script: bool) -> bool:
        in_project = path.is_relative_to(self._root)
        parts = path.relative_to(self._root).parts if in_project else (path.name,)
        # A script may well be called `count-tokens`.
        telling = parts[:-1] if is_script else parts
        return any(map(_HIDDEN.fullmatch, parts)) or any(map(_PRIVATE_NAME.fullmatch, telling))


def _kept_links(folder: Path, parts: Mapping[str, str]) -> dict[str, str]:
    """The targets of the links in a folder that are pinned as links."""
    links = {n: os.readlink(folder / n) for n in parts if n and (folder / n).is_symlink()}
    return {name: target for name, target in links.items() if parts[name] == link_digest(target)}


def _secrets_in(data: bytes) -> list[str]:
    """What has the shape of a key, and the credentials in any address."""
    words = re.sub(r"[\"'`\\]", " ", data.decode(errors="replace"))
    return [*(key.decode() for key in _KEY.findall(data)), *url_credentials(words)]
