"""A room in a live container: the image's own working folder, with the supplied files on top."""

import io
import json
import os
import posixpath
import tarfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import msgspec
from attrs import frozen

from harness.base import ceilings
from harness.base.errors import OUT_OF_RESOURCES
from harness.base.scrub import Scrubber
from harness.records.lock import Entry, Tree
from harness.records.plan import Live
from harness.rooms.environments import Surroundings
from harness.rooms.folders import RoomError
from harness.rooms.live_patches import START_FOLDER, LiveRepository, Work
from harness.rooms.making import Room
from harness.rooms.staging import lay_over, make_way
from harness.rules.trees import newer_than
from harness.sandbox.capture import Capture
from harness.sandbox.isolation import View
from harness.sandbox.live import Launcher, LiveContainer
from harness.sandbox.processes import Job, ProcessExit, Sink
from harness.sandbox.programs import SYSTEM_PATH
from harness.sandbox.steps import ContainerError

REWARDS = "/logs/verifier"
# Harbor's tasks count on being able to write in these.
_LOGS = ("/logs/agent", "/logs/artifacts", REWARDS)
_NOTHING_MORE = View(readable=(), writable=())
_READY_PAUSE_SECONDS = 0.25


@frozen
class Unkept:
    """What the room on this machine cannot show of the working folder."""

    removed: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()


# No grade rests on the copy, so one that cannot be made fails no call.
ALL_UNKEPT = Unkept(left_out=(".",))


class LiveRoom:
    def __init__(self, container: LiveContainer, around: Surroundings) -> None:
        assert around.terms.live is not None
        self.container, self.around = container, around
        self.terms: Live = around.terms.live
        self._before: object = None
        self._repository = LiveRepository(container, around.room, self.terms.user)

    @classmethod
    @contextmanager
    def started(
        cls, around: Surroundings, launcher: Launcher, view: View = _NOTHING_MORE
    ) -> Iterator["LiveRoom"]:
        assert around.terms.live is not None
        view = View(
            readable=view.readable,
            writable=(),
            gateway=view.gateway,
            network=bool(around.terms.network),
        )
        with LiveContainer.started(around.isolation, around.terms.live, view, launcher) as started:
            yield cls(started, around)

    @classmethod
    @contextmanager
    def for_an_agent(
        cls,
        room: Room,
        launcher: Launcher,
        view: View = _NOTHING_MORE,
        skills_folder: str | None = None,
    ) -> Iterator["LiveRoom"]:
        """`skills_folder` is where in its room the runtime looks for skills."""
        with cls.started(room.around, launcher, view) as live:
            live.container.set_network(on="agent" in room.around.terms.network)
            live._bring_files(room, skills_folder)
            live.start_services()
            if live.terms.patch:
                live._repository.keep_one_commit()
            live._before = live.container.listing(room.around.room)
            yield live

    def _bring_files(self, room: Room, skills_folder: str | None) -> None:
        folder, workdir, skills = self.around.folder, self.around.room, self.terms.skills
        own = (f"{folder}/{name}" for name in os.listdir(folder) if name != "room")
        self.container.put(
            {room.path: workdir} | {path: path for path in own},
            self.terms.user,
            removed=[posixpath.normpath(f"{workdir}/{path}") for path in room.recipe.removed],
            copied={skills: f"{workdir}/{skills_folder}"} if skills and skills_folder else {},
            open_folders=[*_LOGS, *[START_FOLDER] * self.terms.patch],
        )

    def start_services(self) -> None:
        self.container.start_entrypoint(self.variables(), self.around.room)
        launcher = self.container.launcher
        ready = self.terms.ready or self.container.image.healthcheck
        deadline = min(time.monotonic() + self.terms.ready_seconds, launcher.deadline)
        while ready:
            said = Capture(Scrubber(), ceilings.MB)
            ended = self.run(["sh", "-c", ready], None, said.feed, deadline - time.monotonic())
            if ended.exit_code == 0:
                return
            time.sleep(_READY_PAUSE_SECONDS)
            if ended.failure or launcher.stopped() or time.monotonic() > deadline:
                last = f": {said.last_line()}" if said.last_line() else ""
                raise ContainerError(f"it was not ready, by `{ready}`{last}")

    def variables(self, own: Mapping[str, str] | None = None) -> dict[str, str]:
        """On top of the image's."""
        return self.around.variables({"PATH": SYSTEM_PATH}, own)

    def run(
        self,
        argv: Sequence[str],
        user: str | None,
        output: Sink,
        seconds: float,
        env: Mapping[str, str] | None = None,
        output_file: str | None = None,
    ) -> ProcessExit:
        """In the working folder."""
        job = Job(
            argv=argv,
            env=self.variables() if env is None else env,
            cwd=self.around.room,
            seconds=seconds,
            marker=self.container.launcher.marker,
            grace=0.0,
        )
        return self.container.run(job, user, output, output_file=output_file)

    def patch(self, room: Room) -> Work:
        """Less the supplied files, which the grader's container lacks."""
        start = room.recipe.start
        return self._repository.work([*start.files, *start.links])

    def copy_changes(self, room: str) -> Unkept:
        """Lay what has changed since the agent started over the room on this machine."""
        head, _, rest = self.container.changes(self.around.room, self._before).partition(b"\n")
        try:
            unkept = _unkept(head)
            for path in unkept.removed:
                make_way(room, path)
            with tarfile.open(fileobj=io.BytesIO(rest), mode="r:") as archive:
                _lay_over(room, archive)
        except OSError as error:
            if error.errno in OUT_OF_RESOURCES:
                raise
            return ALL_UNKEPT
        except (RoomError, ValueError, tarfile.TarError):
            return ALL_UNKEPT
        return unkept


def _unkept(line: bytes) -> Unkept:
    """Without the names that are not text."""
    stated = msgspec.convert(json.loads(line), Unkept)
    return Unkept(
        *(tuple(filter(str.isprintable, paths)) for paths in (stated.removed, stated.left_out))
    )


def _lay_over(room: str, archive: tarfile.TarFile) -> None:
    """Through `lay_over`, which follows no link. A file's name stands in for its digest."""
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
