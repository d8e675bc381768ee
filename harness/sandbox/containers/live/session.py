"""A room in a live container: the image's own working folder, with the supplied files on top."""

import io
import json
import os
import posixpath
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress

import msgspec
from attrs import evolve, frozen

from harness.base import ceilings
from harness.base.errors import OUT_OF_RESOURCES, Problem
from harness.base.scrub import Scrubber
from harness.processes.capture import Capture
from harness.processes.jobs import Job, Launcher, Process, ProcessExit, Sink
from harness.processes.programs import SYSTEM_PATH
from harness.records.codec import fields_of
from harness.records.lock import Entry, Tree
from harness.records.plan import Live, Party
from harness.rooms.environments import Surroundings, wanted_secret
from harness.rooms.folders import RoomError, lay_over, make_way, stage
from harness.rooms.making import Room
from harness.rules.run_files import Chunks
from harness.rules.trees import newer_than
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
from harness.sandbox.containers.live import patches
from harness.sandbox.containers.live.container import LiveContainer

REWARDS = "/logs/verifier"
# Harbor's tasks count on being able to write in these.
_LOGS = ("/logs/agent", "/logs/artifacts", REWARDS)
_READY_PAUSE_SECONDS = 0.25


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
        # Nothing of this machine can be written in it, and the call's own files are copied in.
        shown = Access(
            readable=[path for path in access.readable if not path.startswith(f"{around.folder}/")],
            services=access.services,
            network=bool(around.terms.network),
        )
        with LiveContainer.started(self, self.terms, shown, launcher) as container:
            yield LiveSession(self, around, shown, container)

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
        self, sandbox: LiveSandbox, around: Surroundings, access: Access, container: LiveContainer
    ) -> None:
        super().__init__(sandbox, around, access, container.launcher)
        self.container, self.terms = container, sandbox.terms
        # How the working folder stood when the agent began.
        self._before: object = None

    def spawn(self, job: Job) -> AbstractContextManager[Process]:
        return self.container.spawn(evolve(job, cwd=self.around.room), self.terms.user)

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
        self.container.set_network(on=party in self.around.terms.network)

    def furnish(self, room: Room, skills_folder: str | None = None) -> None:
        self.connect_for("agent")
        self._bring_files(room, skills_folder)
        self.start_services()
        if self.terms.patch:
            patches.keep_one_commit(self)
        self._before = self.container.steps.ask_for_json("list", {"folder": self.around.room})

    def _bring_files(self, room: Room, skills_folder: str | None) -> None:
        folder, workdir = self.around.folder, self.around.room
        own = (f"{folder}/{name}" for name in os.listdir(folder) if name != "room")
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
        self.container.start_entrypoint(self.variables(), self.around.room)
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
            return self.container.read([path], limit, from_the_end=True).get(path)
        return None

    def patch(self, room: Room) -> Diff | None:
        if not self.terms.patch:
            return None
        # The supplied files are left out, since the grader's container lacks them.
        return patches.difference(self, [*room.recipe.start.files, *room.recipe.start.links])

    def bring_back(self) -> Unkept:
        """No grade rests on the copy, so one that cannot be made fails no call."""
        self.container.end_job()
        order = {"folder": self.around.room, "before": self._before}
        order |= {"bytes": ceilings.CHANGED_BYTES, "files": ceilings.CHANGED_FILES}
        head, _, rest = self.container.steps.ask("changes", order).partition(b"\n")
        try:
            unkept = _unkept(head)
            for path in unkept.removed:
                make_way(self.around.room_here, path)
            with tarfile.open(fileobj=io.BytesIO(rest), mode="r:") as archive:
                _lay_over(self.around.room_here, archive)
        except OSError as error:
            if error.errno in OUT_OF_RESOURCES:
                raise
            return ALL_UNKEPT
        except (RoomError, ValueError, tarfile.TarError):
            return ALL_UNKEPT
        return unkept


def _unkept(line: bytes) -> Unkept:
    """What the container says is unkept, less the names that are not text."""
    stated = msgspec.convert(json.loads(line), Unkept)
    return Unkept(
        removed=tuple(filter(str.isprintable, stated.removed)),
        left_out=tuple(filter(str.isprintable, stated.left_out)),
    )


def _lay_over(room: str, archive: tarfile.TarFile) -> None:
    """Unpack an archive and follow no link. A file's name stands in for its digest."""
    members = {member.name: member for member in archive}
    tree = Tree(
        files={
            name: Entry(sha256=name, bytes=member.size, executable=bool(member.mode & 0o100))
            for name, member in members.items()
            if member.isreg() and not member.issparse()
        },
        links={name: member.linkname for name, member in members.items() if member.issym()},
    )

    def chunks(name: str) -> Iterator[bytes]:
        if content := archive.extractfile(members[name]):
            yield content.read()

    lay_over(room, newer_than(tree, 0), chunks, None)
