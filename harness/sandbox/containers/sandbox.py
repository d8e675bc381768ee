"""Podman or Docker: a new container for each job, with the room mounted in it."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Self

from attrs import evolve, frozen

from harness.base.errors import Problem
from harness.processes.jobs import Job, Launcher
from harness.processes.programs import SYSTEM_PATH
from harness.records.lock import Environment
from harness.records.plan import Conditions
from harness.rooms.environments import Surroundings
from harness.sandbox.base import Access, Sandbox, Session, Site, not_installed, on_path
from harness.sandbox.containers import engines
from harness.sandbox.containers.images import digest_of, image_id, to_run
from harness.sandbox.containers.live.session import live_site
from harness.sandbox.mounts import MountedSession

_ENGINES = ("podman", "docker")


@frozen(kw_only=True)
class Container(Sandbox):
    description = (
        "container: only its image, its room and its pinned programs; no network but the gateway"
    )
    has_image = True

    @classmethod
    def find(cls, runtime: Conditions, hidden: Iterable[Path], images: Sequence[str]) -> Self:
        """The engine is the first that has the runtime's image, or else an environment's."""
        found, wanted = on_path(*_choices(runtime)), runtime.image or next(iter(images), "")
        for engine in found:
            if own_id := image_id(engine, wanted):
                image = None
                if runtime.image:  # a lock of release two holds the engine's own id
                    image = own_id if own_id in images else digest_of(engine, own_id)
                return cls(runtime=runtime, hidden=tuple(hidden), program=engine, image=image)
        return cls(runtime=runtime, hidden=tuple(hidden), program=next(iter(found), None))

    @classmethod
    def clean_up(cls, run_marker: str) -> None:
        for engine in on_path(*_ENGINES):
            engines.remove_containers(engine, run_marker)

    def problems(self, terms: Environment | None = None) -> Iterator[Problem]:
        if self.program is None:
            yield not_installed("container", *_choices(self.runtime))
        elif terms and terms.image and not image_id(self.program, terms.image):
            message = f"{self.program.name} has no image {terms.image[:12]}"
            yield Problem("image-missing", "image", message)
        elif self.runtime.image and not self.image:
            message = (
                f"{self.program.name} is not running or has no image {self.runtime.image!r}; "
                "pull or build it first"
            )
            yield Problem("image-missing", "image", message)

    def site(self, around: Surroundings, environ: Mapping[str, str]) -> Site:
        inside = super().site(around, environ).around
        sandbox = evolve(self, image=around.terms.image or self.image)
        if around.terms.live:
            return live_site(sandbox, inside, around.terms.live, environ)
        return Site(sandbox, inside)

    def open(
        self, around: Surroundings, access: Access, launcher: Launcher
    ) -> AbstractContextManager[Session]:
        return nullcontext(_Session(self, around, access, launcher))

    def trials(self, environments: Collection[Environment]) -> list[Environment]:
        """Each image, but only one live container for each setting of the network."""
        live = {terms.network: terms for terms in environments if terms.live}
        own_images = (terms.image for terms in environments if not terms.live)
        images = dict.fromkeys([*own_images, self.image])
        return [*live.values(), *(Environment(name="", image=image) for image in images if image)]


def _choices(runtime: Conditions) -> tuple[str, ...]:
    return (runtime.engine,) if runtime.engine else _ENGINES


class _Session(MountedSession):
    def ticket(self, job: Job) -> dict[str, object]:
        argv = engines.with_the_hosts_python(job.argv)
        return super().ticket(job) | {"argv": argv, "image_path": SYSTEM_PATH}

    def wrapped(self, job: Job, start: list[str]) -> Job:
        engine, limits = Path(str(self.sandbox.program)), self.sandbox.runtime
        argv, removal = engines.run_command(engine, self.launcher.marker, self.mounts())
        argv += [f"--network={'host' if self.access.network else 'none'}", "--cap-drop=ALL"]
        argv += ["--security-opt=no-new-privileges", "--ulimit=nofile=1024:1024"]
        argv += [f"--memory={limits.memory_mb}m", *engines.process_limit(engine, limits.processes)]
        argv += [*engines.as_the_user(engine), f"--workdir={self.around.room}"]
        program, *words = engines.with_the_hosts_python(start)
        argv += [f"--entrypoint={program}", to_run(engine, str(self.sandbox.image)), *words]
        return evolve(job, argv=argv, env=dict(os.environ), cleanup=removal)
