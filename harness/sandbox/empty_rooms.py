"""Running one job in a sandbox with nothing of a case, to see whether its program starts."""

import os
from contextlib import closing

from attrs import evolve

from harness.processes.jobs import Job, ProcessExit, Sink
from harness.records.lock import Environment
from harness.rooms.environments import Surroundings
from harness.rooms.workspace import Workspace
from harness.sandbox.base import Access, Sandbox


def run_in_an_empty_room(
    sandbox: Sandbox, job: Job, access: Access, output: Sink, image: str | None = None
) -> ProcessExit:
    """The job gets an empty home, and the usual variables under its own."""
    with closing(Workspace()) as workspace, workspace.launcher() as launcher:
        around = Surroundings.of(workspace.scratch, Environment(name="", image=image))
        home = f"{workspace.scratch}/home"
        for folder in (around.room_here, home):
            os.mkdir(folder)
        env = {**around.base_variables(home, home), **job.env}
        with sandbox.site(around, {}).open(evolve(access, writable=[home]), launcher) as session:
            return session.run(evolve(job, env=env), output)
