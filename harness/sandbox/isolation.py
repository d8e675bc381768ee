"""Putting a job under bubblewrap or in a container. There is no fallback from either."""

import errno
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from attrs import Factory, evolve, frozen

from harness.records.lock import CALL_FOLDER
from harness.records.plan import Conditions
from harness.sandbox import engines, entry, programs
from harness.sandbox.processes import Job, ProcessExit, Sink, Supervisor

ENTRY = f"{engines.OWN}/entry.py"
SOCKET = f"{engines.OWN}/gateway.sock"
_ROOM = f"{CALL_FOLDER}/room"
_ETC = ("alternatives", "group", "hosts", "ld.so.cache", "localtime", "nsswitch.conf", "passwd")


@frozen(kw_only=True)
class Isolation:
    """One arm's isolation. `hidden` paths are masked where a system folder would show them."""

    runtime: Conditions
    program: Path | None = None
    image: str | None = None
    hidden: tuple[Path, ...] = ()
    workdir: str | None = None

    @classmethod
    def find(
        cls, runtime: Conditions, hidden: Iterable[Path] = (), others: Sequence[str] = ()
    ) -> "Isolation":
        """What this machine has for it. `problem` says if that is not enough.

        `others` are the cases' own images, which choose the engine if the runtime has none.
        """
        if runtime.isolation == "process" or sys.platform != "linux":
            return cls(runtime=runtime, hidden=tuple(hidden))
        installed = [Path(found) for found in map(shutil.which, _choices(runtime)) if found]
        program, image = next(iter(installed), None), None
        if runtime.isolation == "container":
            wanted = runtime.image or next(iter(others), "")
            images = ((engine, engines.image_id(engine, wanted)) for engine in installed)
            program, image = next((pair for pair in images if pair[1]), (program, None))
            image = runtime.image and image
        return cls(runtime=runtime, program=program, image=image, hidden=tuple(hidden))

    def room_path(self, room: str) -> str:
        """Where a job finds the room. It is always the same, so a stored room works again."""
        return room if self.runtime.isolation == "process" else self.workdir or _ROOM

    @property
    def engine(self) -> Path:
        """Podman or Docker, for a container that has no `problem`."""
        return Path(str(self.program))

    @property
    def problem(self) -> str | None:
        runtime = self.runtime
        if runtime.isolation != "process" and self.program is None:
            return (
                f"{runtime.isolation} needs Linux and {' or '.join(_choices(runtime))} on PATH; "
                "install it"
            )
        if runtime.isolation == "container" and self.program and runtime.image and not self.image:
            return (
                f"{self.program.name} is not running or has no image {runtime.image!r}; pull or "
                "build it first"
            )
        return None


def _choices(runtime: Conditions) -> list[str]:
    if runtime.isolation == "bubblewrap":
        return ["bwrap"]
    return [runtime.engine] if runtime.engine else ["podman", "docker"]


@frozen(kw_only=True)
class View:
    """What one job sees. The file that `entry.py` reads goes in the first writable folder."""

    readable: Sequence[str]
    writable: Sequence[str]
    # Which of those is the room, where the job starts.
    room: str | None = None
    # Folders that are also shown at another path.
    moved: Mapping[str, str] = Factory(dict)
    gateway: tuple[int, str] | None = None
    network: bool = False


def run_within(
    isolation: Isolation,
    view: View,
    supervisor: Supervisor,
    job: Job,
    sinks: tuple[Sink, Sink],
    stopped: Callable[[], object],
) -> ProcessExit:
    if isolation.runtime.isolation == "process":
        return supervisor.run(job, *sinks, stopped)
    in_container = isolation.runtime.isolation == "container"
    descriptor, path = tempfile.mkstemp(dir=view.writable[0])
    with open(descriptor, "w+b", buffering=0) as ticket:
        order = {
            "argv": engines.with_the_hosts_python(job.argv) if in_container else job.argv,
            "env": dict(job.env),
            "image_path": in_container and programs.SYSTEM_PATH,
            "port": view.gateway and view.gateway[0],
            "socket": SOCKET,
        }
        ticket.write(json.dumps(order).encode())
        start = [str(programs.PYTHON), "-I", "-S", ENTRY, path]
        outer = (_container if in_container else _bubblewrap)(isolation, view, job, start)
        ended = supervisor.run(outer, *sinks, stopped)
        word = os.pread(descriptor, 200, 0).decode(errors="replace")
    if word == entry.STARTED or ended.failure or ended.timed_out:
        return ended
    if word and not word.startswith("{"):
        return evolve(ended, failure=word, errno=errno.ENOEXEC)
    return evolve(ended, failure=f"{isolation.runtime.isolation} did not start")


def _inner(path: str, isolation: Isolation, view: View) -> str:
    return isolation.room_path(path) if path == view.room else path


def binds(isolation: Isolation, view: View) -> Iterator[engines.Bind]:
    yield entry.__file__, ENTRY, False
    if view.gateway:
        yield view.gateway[1], SOCKET, True
    shown: list[str] = []
    for path in sorted(set(view.readable)):
        if not any(path.startswith(f"{folder}/") for folder in shown):
            shown.append(path)
            yield path, _inner(path, isolation, view), False
    yield from ((path, _inner(path, isolation, view), True) for path in view.writable)
    moved = {
        **view.moved,
        **({view.room: _ROOM} if view.room and isolation.workdir not in (None, _ROOM) else {}),
    }
    yield from ((path, inner, path in view.writable) for path, inner in moved.items())


def _bubblewrap(isolation: Isolation, view: View, job: Job, start: list[str]) -> Job:
    argv = [str(isolation.program), "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
    argv += ["--hostname", "room", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for folder in programs.SYSTEM_FOLDERS:
        if folder.is_symlink():
            argv += ["--symlink", os.readlink(folder), str(folder)]
        elif folder.exists():
            argv += ["--ro-bind", str(folder), str(folder)]
    for name in _ETC:
        argv += ["--ro-bind-try", f"/etc/{name}", f"/etc/{name}"]
    for path in sorted(filter(programs.is_system, isolation.hidden), reverse=True):
        if path.exists():
            argv += (
                ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", os.devnull, str(path)]
            )
    with_python = [*view.readable, *map(str, programs.needs(programs.PYTHON))]
    for source, target, writable in binds(isolation, evolve(view, readable=with_python)):
        argv += ["--bind" if writable else "--ro-bind", source, target]
    return evolve(
        job, argv=[*argv, "--chdir", _inner(job.cwd, isolation, view), "--", *start], env={}
    )


def _container(isolation: Isolation, view: View, job: Job, start: list[str]) -> Job:
    engine, limits = isolation.engine, isolation.runtime
    argv, removal = engines.run_command(engine, job.marker, binds(isolation, view))
    argv += [f"--network={'host' if view.network else 'none'}", "--cap-drop=ALL"]
    argv += ["--security-opt=no-new-privileges", "--ulimit=nofile=1024:1024"]
    argv += [f"--memory={limits.memory_mb}m", *engines.process_limit(engine, limits.processes)]
    argv += [*engines.as_the_user(engine), f"--workdir={_inner(job.cwd, isolation, view)}"]
    program, *words = engines.with_the_hosts_python(start)
    argv += [f"--entrypoint={program}", str(isolation.image), *words]
    return evolve(job, argv=argv, env=dict(os.environ), cleanup=removal)
