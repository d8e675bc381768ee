"""A room in a live container: the image's own working folder, with the supplied files on top."""

import io
import os
import posixpath
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec
from attrs import evolve, frozen

from harness.base import ceilings
from harness.base.errors import OUT_OF_RESOURCES, Problem
from harness.base.scrub import Scrubber
from harness.processes.capture import Capture
from harness.processes.jobs import Job, Launcher, Process, ProcessExit, Sink
from harness.processes.programs import SYSTEM_PATH
from harness.records.codec import fields_of
from harness.records.lock import Tree
from harness.records.plan import Live, Party
from harness.rooms.environments import Surroundings, wanted_secret
from harness.rooms.folders import RoomError, make_way, stage
from harness.rooms.making import Room
from harness.rules.run_files import Chunks
from harness.sandbox.base import (
    ALL_UNKEPT,
    Access,
    Diff,
    Sandbox,
    SandboxError,
    Session,
    Site,
    Unkept,
)
from harness.sandbox.containers import engines
from harness.sandbox.containers.inside import files
from harness.sandbox.containers.live import bashrc, patches
from harness.sandbox.containers.running import Running, Setting, TooMuchError, as_sandbox_error

REWARDS = "/logs/verifier"
# Harbor's tasks count on being able to write in these.
_LOGS = ("/logs/agent", "/logs/artifacts", REWARDS)
_READY_PAUSE_SECONDS = 0.25
_STARTED = "/dev/shm/harness-started"
_HOST = "sandbox"


def live_site(
    container: Sandbox, around: Surroundings, terms: Live, environ: Mapping[str, str]
) -> Site:
    secrets = {name: environ[name] for name in container.runtime.secrets if name in environ}
    return Site(
        LiveSandbox(**fields_of(container, Sandbox), terms=terms),
        _LiveSurroundings(**fields_of(around, Surroundings), secrets=secrets),
    )


@frozen(kw_only=True)
class _LiveSurroundings(Surroundings):
    """A secret goes only to a variable that asks for it by name."""

    is_a_copy = True
    passes_secrets_on = False

    secrets: Mapping[str, str]

    def base_variables(self, home: str, tmp: str) -> dict[str, str]:
        return {"PATH": SYSTEM_PATH}  # the rest are the image's

    def with_secrets(self, variables: dict[str, str]) -> dict[str, str]:
        filled = {}
        for name, written in variables.items():
            wanted = wanted_secret(written)
            value = self.secrets.get(*wanted) if wanted else written
            if value is not None:
                filled[name] = value
        return filled


@frozen(kw_only=True)
class LiveSandbox(Sandbox):
    has_image = True

    terms: Live

    @contextmanager
    def open(
        self, around: Surroundings, access: Access, launcher: Launcher
    ) -> Iterator["LiveSession"]:
        """A container that starts with the network can lose it, and be given it again."""
        engine, terms, limits = Path(str(self.program)), self.terms, self.runtime
        options = [f"--network={'bridge' if around.terms.network else 'none'}"]
        # A name that resolves also after the network has been taken away.
        options += [f"--hostname={_HOST}", f"--add-host={_HOST}:127.0.0.1"]
        with as_sandbox_error():
            memory_mb = terms.memory_mb or limits.memory_mb
            options += engines.limit_options(engine, limits.processes, memory_mb, terms.cpus)
            options += engines.file_limit(engine)
        setting = Setting(options=options, own_volume={}, is_confined=False)
        with Running.started(self, around, access, launcher, setting) as container:
            yield LiveSession(self, around, access, container)

    def try_to_start(self, around: Surroundings, launcher: Launcher) -> Iterator[Problem]:
        try:
            with self.open(around, Access(), launcher) as session:
                session.connect_for("agent")
                session.connect_for("grader")
        except SandboxError as error:
            message = f"the container of {around.terms.name} cannot start here: {error}"
            yield Problem("sandbox-cannot-start", "isolation", message)


class LiveSession(Session):
    def __init__(
        self, sandbox: LiveSandbox, around: Surroundings, access: Access, container: Running
    ) -> None:
        super().__init__(sandbox, around, access, container.launcher)
        self.container, self.terms = container, sandbox.terms
        self._has_network = bool(around.terms.network)
        # The writable folders that have been copied in, and that come back after each job.
        self._folders: list[str] = []
        # What the user's `.bashrc` sets. Only the agent gets it, as under Harbor.
        self._of_bashrc: dict[str, str] = {}

    @contextmanager
    def spawn(self, job: Job) -> Iterator[Process]:
        job = evolve(job, cwd=self.around.room, env=bashrc.laid_under(job.env, self._of_bashrc))
        with self.container.spawn(job, self.terms.user) as process:

            def wait(stdout: Sink, stderr: Sink) -> ProcessExit:
                ended = process.wait(stdout, stderr)
                self._bring_back_folders()
                return ended

            yield Process(process.stdin, wait)

    def _bring_back_folders(self) -> None:
        """No grade rests on them, so one that cannot be copied fails no call."""
        try:
            for folder in self._folders:
                self.container.mirror(folder, os.path.realpath(folder))
        except (OSError, SandboxError) as error:
            if isinstance(error, OSError) and error.errno in OUT_OF_RESOURCES:
                raise

    def run_as(
        self, user: str | None, job: Job, output: Sink, output_file: str | None = None
    ) -> ProcessExit:
        """Run a job with its stdout and stderr in their true order."""
        job = evolve(job, cwd=self.around.room, grace=0.0)
        with self.container.spawn(job, user, merged=True, output_file=output_file) as process:
            process.stdin.close()
            return process.wait(output, output)

    def variables(self, own: Mapping[str, str] | None = None) -> dict[str, str]:
        """What a job gets on top of the image's variables."""
        return self.around.variables({"PATH": SYSTEM_PATH}, own)

    def connect_for(self, party: Party) -> None:
        if (is_wanted := party in self.around.terms.network) == self._has_network:
            return
        engine, verb = self.container.engine, "connect" if is_wanted else "disconnect"
        network = "bridge" if engine.name == "docker" else "podman"
        with as_sandbox_error():
            engines.do(engine, "network", verb, network, self.container.name)
        self._has_network = is_wanted

    def furnish(self, room: Room, skills_folder: str | None = None) -> None:
        self.connect_for("agent")
        self._bring_files(room, skills_folder)
        self.start_services()
        if self.sandbox.runtime.preset:  # an older lock's calls had none of it
            self._of_bashrc = bashrc.variables(partial(self.run_as, self.terms.user))
        if self.terms.patch:
            patches.keep_one_commit(self)
        self._folders = list(self.access.writable)
        self.container.step("note", {"folders": [self.around.room, *self._folders]})

    def _bring_files(self, room: Room, skills_folder: str | None) -> None:
        folder, workdir = self.around.folder, self.around.room
        beside = {f"{folder}/{name}" for name in os.listdir(folder) if name != "room"}
        own = sorted(beside.union(self.access.writable).difference(self.access.readable))
        copied = {}
        if self.terms.skills and skills_folder:
            copied[self.terms.skills] = f"{workdir}/{skills_folder}"
        self.container.put(
            {room.path: workdir} | {path: path for path in own},
            self.terms.user,
            removed=[posixpath.normpath(f"{workdir}/{path}") for path in room.recipe.removed],
            copied=copied,
            open_folders=[*_LOGS, patches.START_FOLDER] if self.terms.patch else _LOGS,
        )

    def start_services(self) -> None:
        if entrypoint := self.container.image.entrypoint:
            # It starts the image's services, and is given a command that never ends.
            argv = [*entrypoint, "sh", "-c", f": > {_STARTED}; sleep infinity"]
            order = self.container.job_order(argv, self.variables(), self.around.room, None)
            self.container.step("detach", order | {"sign": _STARTED})
        ready = self.terms.ready or self.container.image.healthcheck
        deadline = min(time.monotonic() + self.terms.ready_seconds, self.launcher.deadline)
        while ready:
            said, seconds = Capture(Scrubber(), ceilings.MB), deadline - time.monotonic()
            job = Job(argv=["sh", "-c", ready], env=self.variables(), seconds=seconds)
            ended = self.run_as(None, job, said.feed)
            if ended.exit_code == 0:
                return
            time.sleep(_READY_PAUSE_SECONDS)
            if ended.failure or self.launcher.stopped() or time.monotonic() > deadline:
                last = f": {said.last_line()}" if said.last_line() else ""
                raise SandboxError(f"it was not ready, by `{ready}`{last}")

    def put(self, tree: Tree, at: str, chunks: Chunks) -> None:
        with tempfile.TemporaryDirectory(dir=self.around.folder) as folder:
            stage(f"{folder}/files", tree, chunks)
            self.container.put({f"{folder}/files": at}, self.terms.user)

    def read(self, path: str, limit: int) -> str | None:
        with suppress(SandboxError):
            for data in self.container.read([path], limit, from_the_end=True).values():
                return data.decode(errors="replace")
        return None

    def patch(self, room: Room) -> Diff | None:
        if not self.terms.patch:
            return None
        # The supplied files are left out, since the grader's container lacks them.
        return patches.difference(self, [*room.recipe.start.files, *room.recipe.start.links])

    def bring_back(self) -> Unkept:
        """No grade rests on the copy, so one that cannot be made fails no call."""
        room, unkept = self.around.room_here, ALL_UNKEPT

        def receive(stream: io.BufferedIOBase) -> None:
            nonlocal unkept
            unkept = _unkept(files.read_record(stream))
            for path in unkept.removed:
                make_way(room, path)
            files.Receiver(room, None, ceilings.CHANGED_FILES, ceilings.CHANGED_BYTES).take(stream)

        order = {"bytes": ceilings.CHANGED_BYTES, "files": ceilings.CHANGED_FILES}
        try:
            self.container.step("changes", order | {"folder": self.around.room}, receive=receive)
        except OSError as error:
            if error.errno in OUT_OF_RESOURCES:
                raise
            return ALL_UNKEPT
        except (RoomError, ValueError, TooMuchError):
            return ALL_UNKEPT
        return unkept


def _unkept(record: object) -> Unkept:
    """What the container says is unkept, less the names that are not text."""
    stated = msgspec.convert(record, Unkept)
    return Unkept(
        removed=tuple(filter(str.isprintable, stated.removed)),
        left_out=tuple(filter(str.isprintable, stated.left_out)),
    )
