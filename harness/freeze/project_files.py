"""What a run keeps of its project, so that someone else can repeat it."""

import os
import platform
import re
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from harness import ceilings
from harness.digests import sha256
from harness.freeze.approved import ApprovedPlan
from harness.freeze.hashing import link_digest
from harness.freeze.runtimes import output_of
from harness.plans.named_paths import Key, named_paths
from harness.records.lock import Entry, Pin, Tree
from harness.records.project import PinnedFile, Platform, ProjectFiles
from harness.sandbox import programs
from harness.scrub import Scrubber
from harness.store.layout import Layout

# Never a user's configuration, an interpreter or another run.
_STORED_ROLES = (
    *("corpus", "arm file", "artifact", "file"),
    *("runtime", "argument", "tool", "server", "server file", "grader"),
)
# Those that do nothing but answer when they are asked for their version.
_WELL_KNOWN = re.compile(r"(?:python|pypy)[\d.]*|node|deno|bun|bash|ruby|perl|bwrap|podman|docker")
_PRIVATE_NAME = re.compile(
    r"\.env(?:\..*)?|\.(?:netrc|npmrc|pypirc)|auth\.json|.*\.(?:env|key|p12|pfx)"
    r"|(?:.*[._-])?(?:secret|credential|password|token|api[_-]?key)s?(?:\.(?:json|txt|toml|ya?ml))?",
    re.IGNORECASE,
)


def project_files(layout: Layout, approved: ApprovedPlan, scrubber: Scrubber) -> ProjectFiles:
    """It adds what is to be stored to the run's inputs. No file with a secret in it is stored."""
    here = Platform(
        system=platform.system(),
        release=platform.release(),
        machine=platform.machine(),
        libc=_libc(),
        python=platform.python_version(),
        cpus=os.cpu_count(),
    )
    if (file := approved.file) is None:
        return ProjectFiles(platform=here)
    named = named_paths(file)
    for case in approved.inputs.chosen:
        for word in case.grader.command if case.grader else ():
            named.setdefault(Path(os.path.abspath(file.base / word)), (None, word))
    files = {}
    for pin in approved.lock.pins:
        path = approved.pin_set.paths.get(pin.label)
        if pin.role == "plan":
            stored = _lone_file(approved, scrubber.scrub(file.raw))
            files[pin.label] = PinnedFile(name=pin.name, path=pin.name, stored=stored)
        elif path and pin.sha256 and pin.role != "source":  # the lock has all of a source
            files[pin.label] = _pinned_file(approved, pin, path, named.get(path), scrubber)
    folder = Path(os.path.relpath(file.base.resolve(), layout.root))
    inside = "plans" if ".." in folder.parts else folder.as_posix()
    return ProjectFiles(platform=here, plan_folder=inside, files=files)


def _libc() -> str | None:
    with suppress(ValueError, OSError):  # only glibc says
        return os.confstr("CS_GNU_LIBC_VERSION")
    return None


def _pinned_file(
    approved: ApprovedPlan,
    pin: Pin,
    path: Path,
    named: tuple[Key | None, str] | None,
    scrubber: Scrubber,
) -> PinnedFile:
    key, written = named or (None, "/")
    is_relative = not os.path.isabs(os.path.expanduser(written))
    found = PinnedFile(
        name=path.name,
        path=os.path.normpath(written) if is_relative else None,
        key=key,
        version=pin.version or _version(path),
    )
    is_installed = found.version is not None or (not is_relative and programs.is_system(path))
    if named is None or is_installed or pin.role not in _STORED_ROLES:
        return found
    return evolve(found, stored=_stored(approved, pin, path, scrubber))


def _version(program: Path) -> str | None:
    real = program.resolve()
    if real == programs.PYTHON:
        return f"Python {platform.python_version()}"
    if not _WELL_KNOWN.fullmatch(real.name) or programs.shebang(real):
        return None
    return output_of([str(program), "--version"], {}).partition("\n")[0][:200] or None


def _holds_a_secret(path: Path, data: bytes, scrubber: Scrubber) -> bool:
    """Or is named as if it did. People pin such files without meaning to publish them."""
    is_key = b"PRIVATE KEY-----" in data
    return is_key or scrubber.finds(data) or _PRIVATE_NAME.fullmatch(path.name) is not None


def _lone_file(approved: ApprovedPlan, data: bytes) -> Tree:
    return Tree(files={"": Entry(sha256=approved.inputs.keep(data), bytes=len(data))})


def _stored(approved: ApprovedPlan, pin: Pin, path: Path, scrubber: Scrubber) -> Tree | None:
    """All of the file or folder as it was pinned, or nothing."""
    blobs, tree, new = approved.inputs.blobs, Tree(), dict[str, bytes]()
    room = ceilings.DATA_SET_BYTES if pin.role == "corpus" else ceilings.SMALL_BYTES
    for name, digest in approved.pin_set.parts_of(pin).items():
        inner = path / name
        if name and inner.is_symlink() and digest == link_digest(target := os.readlink(inner)):
            tree.links[name] = target
            continue
        try:
            status = inner.stat()
            if digest not in blobs:
                if (room := room - status.st_size) < 0:
                    return None
                data = inner.read_bytes()
                if sha256(data) != digest or _holds_a_secret(inner, data, scrubber):
                    return None
                new[digest] = data
        except OSError:
            return None
        executable = bool(status.st_mode & 0o100)
        tree.files[name] = Entry(sha256=digest, bytes=status.st_size, executable=executable)
    blobs.update(new)
    return tree
