"""Whether each arm's program can start in the images of its lock."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from harness.agents import agent_named
from harness.base.paths import shown
from harness.pins.arms.runtimes import PinnedRuntime
from harness.records.lock import Lock
from harness.sandbox.containers.trials import Launched, cannot_start


def programs_unfit_for_images(lock: Lock, runtimes: Mapping[str, PinnedRuntime]) -> Iterator[str]:
    """Why an arm's program cannot start in some of its images."""
    distinct = {runtime.programs: runtime for runtime in runtimes.values()}
    for runtime in distinct.values():
        sandbox, adapter = runtime.sandbox, runtime.sandbox.runtime.adapter
        facts = agent_named(adapter).facts
        if sandbox.has_image:
            launched = Launched(
                name=adapter if facts.executable else shown(Path(runtime.program[0])),
                argv=runtime.program,
                access=runtime.access,
                version_env=facts.version_env if facts.version_pattern else None,
            )
            yield from cannot_start(launched, sandbox, lock.environments.values())
