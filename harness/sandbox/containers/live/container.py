"""Starting a live container, running jobs in it, and moving files in and out by `inside`."""

import io
import json
import os
import select
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from attrs import Factory, define, evolve

from harness.base import ceilings
from harness.processes import programs
from harness.processes.capture import Head, last_line
from harness.processes.jobs import Job, Launcher, Process, ProcessExit, Sink, write_some
from harness.records.plan import Live
from harness.sandbox.base import OWN, Access, Sandbox, SandboxError
from harness.sandbox.containers import engines
from harness.sandbox.containers.images import ImageFacts, image_facts, to_run
from harness.sandbox.containers.live import inside
from harness.sandbox.containers.live.inside import FRAME_BYTES, LENGTH_BYTES, framed
from harness.sandbox.mounts import ENTRY, Mount, shared_mounts

_INSIDE = f"{OWN}/inside.py"
_STARTED = "/dev/shm/harness-started"
_HOST = "sandbox"
_ERROR_BYTES = 4_000
_POLL_SECONDS = 0.1


def _order(order: Mapping[str, Any]) -> bytes:
    return framed(json.dumps(order).encode())


def _inside_as(role: str) -> list[str]:
    return engines.with_the_hosts_python([str(programs.PYTHON), "-I", "-S", _INSIDE, role])


class Steps:
    """Asks a container's first process for steps, through the engine's client that started it."""

    def __init__(self, client: "subprocess.Popen[bytes]", order: bytes, launcher: Launcher) -> None:
        """Send the first process its `order`, and wait until it has started."""
        assert client.stdin
        assert client.stdout
        assert client.stderr
        self._asking, self._answering = client.stdin.fileno(), client.stdout.fileno()
        self._unsent, self._unread = memoryview(b""), bytearray()
        self._launcher, self._deadline = launcher, time.monotonic() + launcher.step_seconds
        # Once a step has been given up, its answer could be taken for that of the next.
        self._is_in_a_step = False
        with suppress(BrokenPipeError):
            client.stdin.write(order)
        while not select.select([client.stdout], [], [], _POLL_SECONDS)[0]:
            if self._must_stop():
                raise SandboxError("it did not start in time")
        if not client.stdout.read(1):
            raise SandboxError(last_line(client.stderr.read()) or "it did not start")
        os.set_blocking(self._asking, False)

    def ask(self, step: str, order: Mapping[str, Any], data: bytes = b"") -> bytes:
        if self._is_in_a_step:
            raise SandboxError("it did not answer in time")
        self._deadline = time.monotonic() + self._launcher.step_seconds
        pieces = (data[start : start + FRAME_BYTES] for start in range(0, len(data), FRAME_BYTES))
        frames = (_order({**order, "step": step}), *map(framed, pieces), framed(b""))
        self._unsent, self._is_in_a_step = memoryview(b"".join(frames)), True
        output = Head(ceilings.DOCUMENT_BYTES)
        while piece := self._frame():
            output.feed(piece)
        problem, self._is_in_a_step = self._frame(), False
        if problem:
            raise SandboxError(problem.decode(errors="replace"))
        return bytes(output.data)

    def ask_for_json(self, step: str, order: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return dict(json.loads(self.ask(step, order)))
        except (ValueError, TypeError) as error:  # its root can meddle with any process in it
            raise SandboxError(f"its answer to `{step}` cannot be read") from error

    def _must_stop(self) -> bool:
        return bool(self._launcher.stopped()) or time.monotonic() > self._deadline

    def _frame(self) -> bytes:
        size = int.from_bytes(self._exactly(LENGTH_BYTES))
        if size > ceilings.DOCUMENT_BYTES:  # its root can meddle with any process in it
            raise SandboxError("its answer cannot be read")
        return self._exactly(size)

    def _exactly(self, size: int) -> bytes:
        while len(self._unread) < size:
            if self._must_stop():
                raise SandboxError("it did not answer in time")
            self._exchange()
        taken = bytes(self._unread[:size])
        del self._unread[:size]
        return taken

    def _exchange(self) -> None:
        watch = select.poll()
        watch.register(self._answering, select.POLLIN)
        if self._unsent:
            watch.register(self._asking, select.POLLOUT)
        for descriptor, _ in watch.poll(_POLL_SECONDS * 1000):
            if descriptor == self._asking:
                self._unsent = write_some(self._asking, self._unsent)
            elif said := os.read(self._answering, FRAME_BYTES):
                self._unread += said
            else:
                raise SandboxError("it has stopped")


class _AfterProcessId:
    """Passes on a job's output, less the line with its process id."""

    def __init__(self, sink: Sink) -> None:
        self.pid: int | None = None
        self._sink, self._head = sink, b""

    def feed(self, chunk: bytes) -> None:
        if self.pid is None:
            self._head, newline, chunk = (self._head + chunk)[: 1 << 20].partition(b"\n")
            if newline and self._head.isdigit():
                self.pid = int(self._head)
        if chunk:
            self._sink(chunk)


@define(kw_only=True)
class LiveContainer:
    image: ImageFacts
    launcher: Launcher
    steps: Steps
    _engine: Path
    _name: str
    _has_network: bool
    # Where the engine is started. Podman leaves a file there when memory runs out.
    _folder: str
    _started_ns: int = Factory(time.time_ns)
    _last_job: int | None = None

    @classmethod
    @contextmanager
    def started(
        cls, sandbox: Sandbox, live: Live, access: Access, launcher: Launcher
    ) -> Iterator["LiveContainer"]:
        """With `access.network` it can be given the network later.

        Its first process reads a pipe of ours, so it ends even if the harness is killed.
        """
        engine, limits = Path(str(sandbox.program)), sandbox.runtime
        try:
            image = image_facts(engine, str(sandbox.image))
        except OSError as error:
            raise SandboxError(str(error)) from error
        mounts = [Mount(inside.__file__, _INSIDE), *shared_mounts(access.readable, access.services)]
        argv, removal = engines.run_command(engine, launcher.marker, mounts)
        argv += [f"--network={'bridge' if access.network else 'none'}", "--user=0:0", "--workdir=/"]
        argv += [f"--memory={live.memory_mb or limits.memory_mb}m", "--no-healthcheck"]
        # A name that resolves also after the network has been taken away.
        argv += [f"--hostname={_HOST}", f"--add-host={_HOST}:127.0.0.1"]
        if live.cpus:
            argv.append(f"--cpus={min(live.cpus, os.cpu_count() or 1)}")
        argv += [*engines.file_limit(engine), *engines.process_limit(engine, limits.processes)]
        program, *words = _inside_as("hold")
        argv += [f"--entrypoint={program}", to_run(engine, str(sandbox.image)), *words]
        port, socket = access.services[0] if access.services else (None, None)
        order = {"port": port, "socket": socket, "entry": ENTRY}
        pipe = subprocess.PIPE
        with (
            tempfile.TemporaryDirectory(prefix=f"harness-{launcher.marker}-") as folder,
            subprocess.Popen(
                argv,
                bufsize=0,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                cwd=folder,
                start_new_session=True,
            ) as client,
        ):
            try:
                yield cls(
                    image=image,
                    launcher=launcher,
                    steps=Steps(client, _order(order), launcher),
                    engine=engine,
                    name=removal[-1],
                    has_network=access.network,
                    folder=folder,
                )
            finally:
                with suppress(subprocess.TimeoutExpired):
                    client.communicate(timeout=5)
                if client.returncode != 0:
                    client.kill()
                    subprocess.run(removal, capture_output=True, check=False)

    def set_network(self, *, on: bool) -> None:
        if on != self._has_network:
            network = "bridge" if self._engine.name == "docker" else "podman"
            verb = "connect" if on else "disconnect"
            self._run_engine([str(self._engine), "network", verb, network, self._name])
            self._has_network = on

    @contextmanager
    def spawn(
        self, job: Job, user: str | None, *, merged: bool = False, output_file: str | None = None
    ) -> Iterator[Process]:
        """With `merged`, stderr goes to stdout, so that the two keep their true order.

        With `output_file`, both go to that new file in the container instead.
        """
        order = self._job_order(job.argv, job.env, job.cwd, user)
        order |= {"merged": merged, "output_file": output_file}
        stdin = _order(order) + job.stdin
        client = evolve(job, argv=self._exec(), env=os.environ, cwd=self._folder, stdin=stdin)
        with self.launcher.spawn(client) as process:
            yield Process(process.stdin, partial(self._wait, process))

    def _wait(self, client: Process, stdout: Sink, stderr: Sink) -> ProcessExit:
        output, errors = _AfterProcessId(stdout), Head(_ERROR_BYTES)

        def follow_stderr(chunk: bytes) -> None:
            errors.feed(chunk)
            stderr(chunk)

        ended = client.wait(output.feed, follow_stderr)
        self._last_job = output.pid
        if output.pid or ended.failure or ended.timed_out:
            return ended
        return evolve(ended, failure=last_line(errors.data) or "the container has stopped")

    def end_job(self) -> None:
        """An engine may leave a job running when its client is stopped."""
        if self._last_job:
            self.steps.ask("end", {"pid": self._last_job})

    def start_entrypoint(self, env: Mapping[str, str], cwd: str) -> None:
        """It starts the image's services, and is given a command that never ends."""
        if self.image.entrypoint:
            argv = [*self.image.entrypoint, "sh", "-c", f": > {_STARTED}; sleep infinity"]
            order = self._job_order(argv, env, cwd, None) | {"detached": _STARTED}
            self._run_engine(self._exec(), _order(order))

    def put(
        self,
        paths: Mapping[str, str],
        user: str | None,
        *,
        removed: Sequence[str] = (),
        cleared: Sequence[str] = (),
        copied: Mapping[str, str] | None = None,
        open_folders: Sequence[str] = (),
    ) -> None:
        """`paths` lead from this machine into the container, and `copied` lie within it.

        At and under the paths in `cleared`, all that is newer than the container is removed.
        """
        data = io.BytesIO()
        with tarfile.open(fileobj=data, mode="w") as archive:
            for source, target in paths.items():
                archive.add(source, target.strip("/") or ".")
        order = {
            "removed": removed,
            "copied": copied or {},
            "open_folders": open_folders,
            "cleared": cleared,
            "since_ns": self._started_ns,
            "user": user or self.image.user,
        }
        self.steps.ask("put", order, data.getvalue())

    def read(
        self, paths: Sequence[str], most: int = ceilings.MB, *, from_the_end: bool = False
    ) -> dict[str, str]:
        """The text of each file that exists, up to `most` bytes of it."""
        order = {"paths": paths, "bytes": most, "from_the_end": from_the_end}
        found = self.steps.ask_for_json("read", order)
        return {path: str(found[path]) for path in paths if path in found}

    def _job_order(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: str, user: str | None
    ) -> dict[str, Any]:
        return {
            "argv": engines.with_the_hosts_python(argv),
            "env": dict(env),
            "cwd": cwd,
            "user": user or self.image.user,
            "sets_home": self.image.sets_home,
            "image_path": programs.SYSTEM_PATH,
            "merged": False,
            "detached": None,
            "output_file": None,
        }

    def _exec(self) -> list[str]:
        return [str(self._engine), "exec", "--interactive", self._name, *_inside_as("run")]

    def _run_engine(self, argv: Sequence[str], stdin: bytes = b"") -> None:
        seconds, errors = self.launcher.step_seconds, Head(_ERROR_BYTES)
        job = Job(
            argv=argv, env=os.environ, cwd=self._folder, stdin=stdin, seconds=seconds, grace=0.0
        )
        ended = self.launcher.run(job, lambda _: None, errors.feed)
        if ended.exit_code != 0:
            why = "it did not answer in time" if ended.timed_out else "it has stopped"
            raise SandboxError(ended.failure or last_line(errors.data) or why)
