"""What a run keeps of its project, so that someone else can repeat it."""

import os
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Literal

from attrs import evolve

from harness.approval.approved import ApprovedPlan
from harness.base import ceilings
from harness.base.digests import sha256, sha256_file
from harness.base.scrub import Scrubber, url_credentials
from harness.integrity.layout import Layout
from harness.pins.hashing import link_digest
from harness.pins.pinning import PinnedPlan
from harness.pins.runtimes import output_of
from harness.pins.secrets import scrubber_of
from harness.plans.named_paths import named_paths
from harness.plans.plan_file import PlanFile
from harness.records.lock import Entry, Pin, Tree
from harness.records.project import PinnedFile, Platform, ProjectFiles
from harness.sandbox import programs

# Telling which pinned files a run must not store. People pin files that they would not publish.


_SCRIPT_ENDINGS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl")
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


def is_script(path: Path, data: bytes) -> bool:
    return data.startswith(b"#!") or path.suffix in _SCRIPT_ENDINGS


def has_private_name(path: PurePath, *, script: bool) -> bool:
    """`path` is from the project's folder. A script may well be called `count-tokens`."""
    named = path.parts[:-1] if script else path.parts
    return any(map(_HIDDEN.fullmatch, path.parts)) or any(map(_PRIVATE_NAME.fullmatch, named))


def secrets_in(data: bytes) -> list[str]:
    """What has the shape of a key, and the credentials in any address."""
    words = re.sub(r"[\"'`\\]", " ", data.decode(errors="replace"))
    return [*(key.decode() for key in _KEY.findall(data)), *url_credentials(words)]


def holds_a_secret(data: bytes, scrubber: Scrubber) -> bool:
    return scrubber.finds(data) or bool(secrets_in(data))


# Never a user's configuration, an interpreter or another run.
_STORED_ROLES = (
    *("corpus", "arm file", "artifact", "file"),
    *("runtime", "argument", "tool", "server", "server file", "grader"),
)
# Those that do nothing but answer when they are asked for their version.
_WELL_KNOWN = re.compile(r"(?:python|pypy)[\d.]*|node|deno|bun|bash|ruby|perl|bwrap|podman|docker")


def project_files(
    layout: Layout, plan: PinnedPlan | ApprovedPlan, environ: Mapping[str, str]
) -> ProjectFiles:
    """It adds what is to be stored to the plan's inputs."""
    if (file := plan.file) is None:
        return ProjectFiles(platform=_platform())
    credentials = (found for runtime in plan.runtimes.values() for found in runtime.credentials)
    keeper = _Keeper(layout.root, plan, file, scrubber_of(plan.lock, credentials, environ))
    # The lock has all of a source.
    files = {pin.label: keeper.pinned(pin) for pin in plan.lock.pins if pin.role != "source"}
    for name, stated in file.plan.environments.items():
        files[f"dockerfile of {name}"] = keeper.dockerfile(stated.dockerfile)
    folder = Path(os.path.relpath(file.base.resolve(), layout.root))
    return ProjectFiles(
        platform=_platform(),
        plan_folder="plans" if ".." in folder.parts else folder.as_posix(),
        files={label: found for label, found in files.items() if found},
    )


def with_versions(project: ProjectFiles, paths: Mapping[str, Path]) -> ProjectFiles:
    """This launches interpreters, so it waits until their pins are approved."""
    files = {
        label: evolve(file, version=_version(paths[label])) if label in paths else file
        for label, file in project.files.items()
        if not file.version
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
        self._named = named_paths(file)
        for case in plan.inputs.chosen:
            for word in case.grader.command if case.grader else ():
                self._named.setdefault(self._path(word), (None, word))

    def pinned(self, pin: Pin) -> PinnedFile | None:
        if pin.role == "plan":
            data = Scrubber(secrets_in(self._file.raw)).scrub(self._scrubber.scrub(self._file.raw))
            entry = Entry(sha256=self._inputs.keep(data), bytes=len(data))
            return PinnedFile(name=pin.name, path=pin.name, stored=Tree(files={"": entry}))
        if not (pin.sha256 and (path := self._pin_set.paths.get(pin.label))):
            return None
        path = path.parent if pin.role == "run" else path  # what is pinned is its seal
        found = evolve(self._described(path), version=pin.version)
        is_installed = (
            pin.version or _is_well_known(path) or (found.path is None and programs.is_system(path))
        )
        if path not in self._named or is_installed or pin.role not in _STORED_ROLES:
            return found
        return self._stored(
            found, path, self._pin_set.parts_of(pin), is_corpus=pin.role == "corpus"
        )

    def dockerfile(self, written: str | None) -> PinnedFile | None:
        """Without the files beside it, which nothing pins."""
        if written is None or not (path := self._path(written)).is_file():
            return None
        return self._stored(self._described(path), path, {"": sha256_file(path)}, is_corpus=False)

    def _path(self, written: str) -> Path:
        return Path(os.path.abspath(self._file.base / os.path.expanduser(written)))

    def _described(self, path: Path) -> PinnedFile:
        key, written = self._named.get(path, (None, "/"))
        is_relative = not os.path.isabs(os.path.expanduser(written))
        return PinnedFile(
            name=path.name, path=os.path.normpath(written) if is_relative else None, key=key
        )

    def _stored(
        self, found: PinnedFile, path: Path, parts: Mapping[str, str], *, is_corpus: bool
    ) -> PinnedFile:
        blobs, tree = self._inputs.blobs, Tree()
        try:
            statuses = {}
            for name, digest in parts.items():
                inner = path / name
                if name and inner.is_symlink() and digest == link_digest(os.readlink(inner)):
                    tree.links[name] = os.readlink(inner)
                else:
                    statuses[name] = inner.stat()
            size = sum(status.st_size for n, status in statuses.items() if parts[n] not in blobs)
            if size > (ceilings.DATA_SET_BYTES if is_corpus else ceilings.SMALL_BYTES):
                return evolve(found, left_out={"": "large"})
            for name, status in statuses.items():
                if (digest := parts[name]) not in blobs:
                    if sha256(data := (path / name).read_bytes()) != digest:
                        return evolve(found, left_out={"": "unreadable"})
                    if why := self._why_not(path / name, data, is_corpus=is_corpus):
                        found.left_out[name] = why
                        continue
                    blobs[digest] = data
                executable = bool(status.st_mode & 0o100)
                tree.files[name] = Entry(sha256=digest, bytes=status.st_size, executable=executable)
        except OSError:
            return evolve(found, left_out={"": "unreadable"})
        return evolve(found, stored=tree if tree.files or tree.links else None)

    def _why_not(
        self, path: Path, data: bytes, *, is_corpus: bool
    ) -> Literal["private", "outside"] | None:
        if is_corpus:  # a data set's text is full of addresses and made-up keys
            return "private" if self._scrubber.finds(data) else None
        real, script = path.resolve(), is_script(path, data)
        if not (script or real.is_relative_to(self._root)):
            return "outside"
        names = (
            one.relative_to(self._root) if one.is_relative_to(self._root) else Path(one.name)
            for one in (path, real)
        )
        is_private = any(has_private_name(name, script=script) for name in names)
        return "private" if is_private or holds_a_secret(data, self._scrubber) else None
