"""Volumes that hold what containers only read. Each is filled once, and is named by its content.

A fill has a name of its own, so two harnesses never write in one volume. It counts as whole once a
second, empty volume says so, which makes a fill that was cut short count as none. It is filled
through an empty image, so no code of a task's image ever has it open for writing.
"""

import fcntl
import io
import os
import subprocess
import tarfile
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from attrs import frozen

from harness.base import ceilings
from harness.base.disk import is_locked
from harness.base.errors import EvidenceError
from harness.records.codec import decode, encode
from harness.sandbox.base import on_path
from harness.sandbox.containers import engines
from harness.sandbox.containers.engines import Volume, ask, do
from harness.sandbox.containers.notes import folder_of, note

_PREFIX, _WHOLE, _LABEL = "pinned-harness-", "-whole", "pinned-harness.volume"
_NOTES = "volumes"
_DIGITS = 32


@frozen(kw_only=True)
class Cargo:
    """What a volume is to hold."""

    # What `prune` calls it.
    title: str
    digest: str
    # The digest by which a lock names what it is a copy of.
    pinned_as: str | None = None
    size: int | None = None
    # Each writes a tar stream. It raises `OSError` if that is not what the digest stands for.
    writers: Sequence[Callable[[IO[bytes]], object]]
    # A program among its own files, which runs once while they can still be written.
    first_run: Sequence[str] = ()


@frozen(kw_only=True)
class Filled:
    """A volume that this user's harness began to fill, and so may remove again."""

    engine: str
    name: str
    title: str
    pinned_as: str | None
    size: int | None


# By engine: the names of its whole volumes, as they were last listed.
_listed: dict[Path, list[str]] = {}


def volume_with(engine: Path, cargo: Cargo, target: str) -> Volume:
    """Raises `OSError` if the engine lacks it and cannot take it."""
    stem = f"{_PREFIX}{cargo.digest[:_DIGITS]}-"
    if not (name := _among(_listed.get(engine, ()), stem)):
        with _one_filler(stem):
            name = _among(_list_again(engine), stem) or _fill(engine, cargo, stem, target)
    return Volume(name, target, has_files=cargo.size != 0)


def were_removed(engine: Path, volumes: Sequence[Volume]) -> bool:
    """Whether one of these is gone. `volume_with` will then fill it again."""
    whole = _list_again(engine)
    gone = [volume.name for volume in volumes if volume.name not in whole]
    if gone:  # the engine has made empty ones in their place
        ask([*engines.volume_removal(engine), *gone, *(name + _WHOLE for name in gone)])
    return bool(gone)


def _among(names: Sequence[str], stem: str) -> str | None:
    return next((name for name in names if name.startswith(stem)), None)


def _list_again(engine: Path) -> list[str]:
    names = set(_labelled(engine))
    _listed[engine] = sorted(name for name in names if name + _WHOLE in names)
    return _listed[engine]


def _labelled(engine: Path) -> list[str]:
    return do(engine, "volume", "ls", "--quiet", f"--filter=label={_LABEL}").decode().split()


@contextmanager
def _one_filler(stem: str) -> Iterator[None]:
    """This only spares work and space. Two that fill at once each get a sound volume."""
    folder = folder_of(_NOTES)
    with open(folder / f"{stem}lock" if folder else os.devnull, "a") as lock:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _fill(engine: Path, cargo: Cargo, stem: str, target: str) -> str:
    name = stem + os.urandom(4).hex()
    filled = Filled(
        engine=engine.name,
        name=name,
        title=cargo.title,
        pinned_as=cargo.pinned_as,
        size=cargo.size,
    )
    note(_NOTES, f"{name}.json", encode(filled))
    program, *words = cargo.first_run or ["/none"]
    options = [*engines.container_options(engine, name), "--network=none", "--cap-drop=ALL"]
    options += [*engines.file_limit(engine), *engines.limit_options(engine, 1024)]
    options += [engines.volume_option(Volume(name, target, True)), f"--entrypoint={program}"]
    try:
        try:
            do(engine, "volume", "create", f"--label={_LABEL}=1", name)
            do(engine, "import", "-", f"localhost/{name}", input=_almost_nothing(name))
            do(engine, "create", *options, f"localhost/{name}", *words)
            for write in cargo.writers:
                _copy_in(engine, f"{name}:{target}", write)
            if cargo.first_run:
                do(engine, "start", "--attach", name, seconds=ceilings.CONTAINER_STEP_SECONDS)
        finally:
            _remove_filler(engine, name)
        do(engine, "volume", "create", f"--label={_LABEL}=1", name + _WHOLE)
    except BaseException:
        ask([*engines.volume_removal(engine), name])
        raise
    _listed[engine] = [*_listed[engine], name]
    return name


def _almost_nothing(name: str) -> bytes:
    """An image's files. They differ from fill to fill, so that no two share a layer."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        archive.addfile(tarfile.TarInfo(name))
    return data.getvalue()


def _copy_in(engine: Path, place: str, write: Callable[[IO[bytes]], object]) -> None:
    with tempfile.TemporaryFile() as said:
        argv = [str(engine), "cp", "-", place]
        client = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=said, stderr=said)
        assert client.stdin
        watchdog = threading.Timer(ceilings.SET_UP_SECONDS, client.kill)
        watchdog.start()
        try:
            # The engine may stop reading at the tar's last member, or after an error of its own.
            with suppress(BrokenPipeError):
                write(client.stdin)
        finally:
            with suppress(BrokenPipeError):
                client.stdin.close()
            client.wait()
            watchdog.cancel()
        if client.returncode:
            said.seek(0)
            raise OSError(f"`{engine.name} cp` failed: {engines.complaint(said.read())}")


def _remove_filler(engine: Path, name: str) -> None:
    ask([*engines.removal(engine), name])
    ask([str(engine), "rmi", f"localhost/{name}"])


def filled_volumes(data: Path) -> Iterator[tuple[Path, Filled, bool]]:
    """Each that is still there and is not being filled, with its engine and whether it is whole."""
    names: dict[Path, list[str]] = {}
    for path in sorted((data / _NOTES).glob("*.json")):
        with suppress(OSError, EvidenceError):  # as when its engine is not running
            filled = decode(Filled, path.read_bytes(), path.name)
            for engine in on_path(filled.engine):
                if engine not in names:
                    names[engine] = _labelled(engine)
                is_whole = filled.name + _WHOLE in names[engine]
                lock = path.with_name(f"{filled.name.rpartition('-')[0]}-lock")
                if filled.name in names[engine] and (is_whole or not is_locked(lock)):
                    yield engine, filled, is_whole


def remove_volume(data: Path, engine: Path, filled: Filled) -> None:
    """The engine refuses while a container has it. A run that needs it later fills it again."""
    _remove_filler(engine, filled.name)
    do(engine, "volume", "rm", filled.name, seconds=None)
    ask([*engines.volume_removal(engine), filled.name + _WHOLE])
    (data / _NOTES / f"{filled.name}.json").unlink(missing_ok=True)
