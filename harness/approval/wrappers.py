"""Finding, before a run, that a script in the place of a known CLI cannot work in its sandbox."""

import os
from contextlib import closing
from pathlib import Path

from harness.agents import agent_named
from harness.base.paths import shown
from harness.base.scrub import Scrubber
from harness.pins.arms.runtimes import PinnedRuntime
from harness.processes.capture import Capture
from harness.processes.jobs import Job
from harness.rooms.environments import Surroundings
from harness.rooms.workspace import Workspace
from harness.sandbox.base import Access


def wrapper_problem(runtime: PinnedRuntime) -> str | None:
    """The script is pinned and shown. The harness cannot know what it goes on to start."""
    sandbox, program = runtime.sandbox, runtime.program
    facts = agent_named(sandbox.runtime.adapter).facts
    if not facts.version_pattern or len(program) == 1 or sandbox.runtime.sees_machine:
        return None
    said = Capture(Scrubber(runtime.credentials), 4000)
    with closing(Workspace()) as workspace, workspace.launcher() as launcher:
        site = sandbox.site(Surroundings.of(workspace.scratch), {})
        home = f"{workspace.scratch}/home"
        for folder in (site.around.room_here, home):
            os.mkdir(folder)
        env = site.around.base_variables(home, home) | dict(facts.version_env) | runtime.env
        with site.open(Access(readable=runtime.readable, writable=[home]), launcher) as session:
            ended = session.run(Job(argv=[*program, "--version"], env=env, seconds=60), said.feed)
    said.finish()
    if ended.exit_code == 0:
        return None
    return (
        f"the script {shown(Path(program[-1]))} fails under {sandbox.runtime.isolation}, which "
        f"hides what it starts: {said.last_line() or ended.failure}; use runtime.install or the "
        'real program, or set runtime.reach = "machine"'
    )
