"""A live container: one that lasts for several jobs, as the image made it and with its services."""

import io
import json
import math
import os
import select
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from harness.base import ceilings
from harness.records.plan import Live
from harness.sandbox import engines, inside, programs
from harness.sandbox.capture import last_line
from harness.sandbox.isolation import ENTRY, SOCKET, Isolation, View, binds
from harness.sandbox.processes import Job, ProcessExit, Sink, Supervisor
from harness.sandbox.steps import ContainerError, Steps

_INSIDE = f"{engines.OWN}/inside.py"
_STARTED = "/dev/shm/harness-started"
_HOST = "sandbox"
_POLL_SECONDS = 0.1
_ERROR_BYTES = 4_000


@frozen(kw_only=True)
class Launcher:
    """What runs a container's jobs, and when they must end."""

    supervisor: Supervisor
    marker: str
    stopped: Callable[[], object] = bool
    # By the monotonic clock.
    deadline: float = math.inf

    @property
    def step_seconds(self) -> float:
        return max(min(ceilings.CONTAINER_STEP_SECONDS, self.deadline - time.monotonic()), 0)


def _order(order: Mapping[str, Any]) -> bytes:
    return inside.framed(json.dumps(order).encode())


def _step(name: str) -> list[str]:
    return engines.with_the_hosts_python([str(programs.PYTHON), "-I", "-S", _INSIDE, name])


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


class LiveContainer:
    def __init__(self, engine: Path, image: str, name: str, launcher: Launcher) -> None:
        try:
            self.image = engines.image_facts(engine, image)
        except OSError as error:
            raise ContainerError(str(error)) from error
        self.launcher, self._engine, self._name = launcher, engine, name
        self._has_network = False
        # Where the engine is started. Podman leaves a file there when memory runs out.
        self._folder = ""
        self._last_job: int | None = None
        self._started_ns = 0
        self._steps: Steps | None = None

    @classmethod
    @contextmanager
    def started(
        cls, isolation: Isolation, live: Live, view: View, launcher: Launcher
    ) -> Iterator["LiveContainer"]:
        """With `view.network` it can be given the network later. It starts with none.

        Its first process reads a pipe of ours, so it ends even if the harness is killed.
        """
        engine, limits = isolation.engine, isolation.runtime
        shown = [(inside.__file__, _INSIDE, False), *binds(evolve(isolation, workdir=None), view)]
        argv, removal = engines.run_command(engine, launcher.marker, shown)
        container = cls(engine, str(isolation.image), removal[-1], launcher)
        argv += [f"--network={'bridge' if view.network else 'none'}", "--user=0:0", "--workdir=/"]
        argv += [f"--memory={live.memory_mb or limits.memory_mb}m", "--no-healthcheck"]
        # A name that resolves also after the network has been taken away.
        argv += [f"--hostname={_HOST}", f"--add-host={_HOST}:127.0.0.1"]
        argv += [f"--cpus={min(live.cpus, os.cpu_count() or 1)}"] if live.cpus else []
        argv += [*engines.file_limit(engine), *engines.process_limit(engine, limits.processes)]
        program, *words = _step("hold")
        argv += [f"--entrypoint={program}", str(isolation.image), *words]
        order = {"port": view.gateway and view.gateway[0], "socket": SOCKET, "entry": ENTRY}
        pipe = subprocess.PIPE
        with (
            tempfile.TemporaryDirectory(prefix=f"harness-{launcher.marker}-") as container._folder,
            subprocess.Popen(
                argv,
                bufsize=0,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                cwd=container._folder,
                start_new_session=True,
            ) as client,
        ):
            try:
                container._await_start(client, _order(order))
                container._has_network, container._started_ns = view.network, time.time_ns()
                yield container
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
            self._output([str(self._engine), "network", verb, network, self._name], b"")
            self._has_network = on

    def run(
        self,
        job: Job,
        user: str | None,
        stdout: Sink,
        stderr: Sink | None = None,
        stopped: Callable[[], object] | None = None,
        output_file: str | None = None,
    ) -> ProcessExit:
        """With no `stderr`, both streams go to `stdout` in their true order.

        With `output_file`, they go to that new file in the container instead.
        """
        order = self._job_order(job.argv, job.env, job.cwd, user)
        order |= {"merged": stderr is None, "output_file": output_file}
        output, said = _AfterProcessId(stdout), bytearray()

        def follow_stderr(chunk: bytes) -> None:
            said.extend(chunk[: _ERROR_BYTES - len(said)])
            (stderr or stdout)(chunk)

        outer = evolve(
            job,
            argv=self._exec(),
            env=os.environ,
            cwd=self._folder,
            stdin=_order(order) + job.stdin,
        )
        stopped = stopped or self.launcher.stopped
        ended = self.launcher.supervisor.run(outer, output.feed, follow_stderr, stopped)
        self._last_job = output.pid
        if output.pid or ended.failure or ended.timed_out:
            return ended
        return evolve(ended, failure=last_line(said) or "the container has stopped")

    def end_job(self) -> None:
        """An engine may leave a job running when its client is stopped."""
        if self._last_job:
            self._ask("end", {"pid": self._last_job})

    def start_entrypoint(self, env: Mapping[str, str], cwd: str) -> None:
        """It starts the image's services, and is given a command that never ends."""
        if self.image.entrypoint:
            argv = [*self.image.entrypoint, "sh", "-c", f": > {_STARTED}; sleep infinity"]
            order = self._job_order(argv, env, cwd, None) | {"detached": _STARTED}
            self._output(self._exec(), _order(order))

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
        order: dict[str, Any] = {
            "removed": removed,
            "copied": copied or {},
            "open_folders": open_folders,
        }
        order |= {"cleared": cleared, "since_ns": self._started_ns}
        self._ask("put", order | {"user": user or self.image.user}, data.getvalue())

    def listing(self, folder: str) -> object:
        """For `changes`."""
        return self._json("list", {"folder": folder})

    def changes(self, folder: str, before: object) -> bytes:
        limits = {"bytes": ceilings.CHANGED_BYTES, "files": ceilings.CHANGED_FILES}
        return self._ask("changes", {"folder": folder, "before": before, **limits})

    def read(self, paths: Sequence[str], most: int = ceilings.MB) -> dict[str, str]:
        """The start of each file that exists."""
        found = self._json("read", {"paths": paths, "bytes": most})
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

    def _await_start(self, client: "subprocess.Popen[bytes]", order: bytes) -> None:
        assert client.stdin
        assert client.stdout
        assert client.stderr
        with suppress(BrokenPipeError):
            client.stdin.write(order)
        deadline = time.monotonic() + self.launcher.step_seconds
        while not select.select([client.stdout], [], [], _POLL_SECONDS)[0]:
            if self.launcher.stopped() or time.monotonic() > deadline:
                raise ContainerError("it did not start in time")
        if not client.stdout.read(1):
            raise ContainerError(last_line(client.stderr.read()) or "it did not start")
        self._steps = Steps(client.stdin.fileno(), client.stdout.fileno())

    def _exec(self) -> list[str]:
        return [str(self._engine), "exec", "--interactive", self._name, *_step("run")]

    def _ask(self, step: str, order: Mapping[str, Any], data: bytes = b"") -> bytes:
        assert self._steps is not None
        launcher = self.launcher
        return self._steps.ask(
            {**order, "step": step}, data, launcher.step_seconds, launcher.stopped
        )

    def _json(self, step: str, order: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return dict(json.loads(self._ask(step, order)))
        except (ValueError, TypeError) as error:  # its root can meddle with any process in it
            raise ContainerError(f"its answer to `{step}` cannot be read") from error

    def _output(self, argv: Sequence[str], stdin: bytes) -> bytes:
        launcher, output, said = self.launcher, bytearray(), bytearray()
        job = Job(
            argv=argv,
            env=os.environ,
            cwd=self._folder,
            stdin=stdin,
            seconds=launcher.step_seconds,
            marker=launcher.marker,
            grace=0.0,
        )
        ended = launcher.supervisor.run(
            job,
            lambda chunk: output.extend(chunk[: ceilings.DOCUMENT_BYTES - len(output)]),
            lambda chunk: said.extend(chunk[: _ERROR_BYTES - len(said)]),
            launcher.stopped,
        )
        if ended.exit_code != 0:
            why = "it did not answer in time" if ended.timed_out else "it has stopped"
            raise ContainerError(ended.failure or last_line(said) or why)
        return bytes(output)
