"""A sandbox with nothing of a case, to see whether a program starts and what it then does."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

from attrs import evolve

from harness.processes.jobs import Job, ProcessExit, Sink
from harness.records.lock import Environment
from harness.rooms.environments import Surroundings
from harness.rooms.workspace import Workspace
from harness.sandbox.base import Access, Sandbox, Session


@contextmanager
def empty_room(
    sandbox: Sandbox, access: Access, image: str | None = None
) -> Iterator[tuple[Session, str]]:
    """The session, and an empty home that its jobs may write in."""
    with closing(Workspace()) as workspace, workspace.launcher() as launcher:
        around = Surroundings.of(workspace.scratch, Environment(name="", image=image))
        home = f"{workspace.scratch}/home"
        for folder in (around.room_here, home):
            os.mkdir(folder)
        with sandbox.site(around, {}).open(evolve(access, writable=[home]), launcher) as session:
            yield session, home


def run_in_an_empty_room(
    sandbox: Sandbox, job: Job, access: Access, output: Sink, image: str | None = None
) -> ProcessExit:
    """The job gets an empty home, and the usual variables under its own."""
    with empty_room(sandbox, access, image) as (session, home):
        env = {**session.around.base_variables(home, home), **job.env}
        return session.run(evolve(job, env=env), output)
