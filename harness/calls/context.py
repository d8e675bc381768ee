"""What the calls of a run share on one machine, and what the parts of one call share."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import evolve

from harness.agents import agent_named, every_agent, instruction_files
from harness.agents.base import Task
from harness.agents.evidence.context import private_texts
from harness.base.paths import user_home
from harness.calls.logins import Login, Logins
from harness.calls.network import Tunnels, WayOut
from harness.calls.spec import CallInProgress
from harness.gateway.keys import Keys
from harness.grading.base import Grader, GraderTask
from harness.integrity.envelopes import Signed
from harness.integrity.layout import Layout
from harness.pins.arms.launches import task_of
from harness.pins.arms.runtimes import PinnedRuntime
from harness.pins.arms.secrets import login_files, scrubber_of, signing_secrets
from harness.pins.collecting import PinSet
from harness.records.lock import Lock
from harness.records.statements import Approval
from harness.rooms.folders import CallFolders
from harness.rooms.making import Room
from harness.rooms.workspace import Workspace

if TYPE_CHECKING:
    from harness.gateway.server import Gateway

_WATCHED_ROLES = (
    *("corpus", "source", "repository", "plan", "file", "arm file"),
    *("grader", "artifact", "run"),
)

Echo = Callable[[str, bytes], None]


def marker_of(first_approval: Signed[Approval]) -> str:
    """The marker that tells one run's processes, containers and folders from any other's."""
    return first_approval.sha256[:16]


def watched_paths(pin_set: PinSet, layout: Layout) -> dict[str, str]:
    """What no command of an agent should name, each with its name in a row."""
    names = {layout.root: "the project"}
    for label, path in pin_set.paths.items():
        role = pin_set.pins[label].role
        # The agent may well run the grader's interpreter too.
        is_interpreter = role == "grader" and path.parent.name == "bin"
        if role in _WATCHED_ROLES and not is_interpreter:
            names[path] = label
    return {
        place: name for path, name in names.items() for place in (str(path), os.path.realpath(path))
    }


class RunContext:
    def __init__(
        self,
        lock: Lock,
        runtimes: Mapping[str, PinnedRuntime],
        layout: Layout,
        environ: Mapping[str, str],
        marker: str,
        watched: Mapping[str, str],
        echo: Echo | None = None,
        signing_key: Path | None = None,
    ) -> None:
        self.lock, self.runtimes, self.layout = lock, runtimes, layout
        self.watched, self.echo = watched, echo
        # A call in place gets the whole environment, and only the gateway may see this key.
        judges_key = lock.judge.provider.key_env if lock.judge and lock.judge.provider else None
        own_keys = {arm.provider.key_env for arm in lock.arms.values() if arm.provider}
        self.environ = {n: v for n, v in environ.items() if n != judges_key or n in own_keys}
        credentials = [found for runtime in runtimes.values() for found in runtime.credentials]
        secrets = [*credentials, *signing_secrets(signing_key)]
        isolated = (task_of(lock, n) for n, arm in lock.arms.items() if arm.runtime.is_isolated)
        self.gateway: Gateway | None = None
        if any(arm.runtime.reach == "machine" for arm in lock.arms.values()):
            with suppress(OSError):  # a mount can hide only what is there when a call starts
                layout.reports.mkdir(exist_ok=True)
        with ExitStack() as held:
            self.logins = held.enter_context(
                closing(Logins(login_files(isolated, environ), marker))
            )
            copies = [login.copy for login in self.logins.by_file.values()]
            self.scrubber = scrubber_of(lock, secrets, environ, copies)
            self.workspace = held.enter_context(
                closing(Workspace(marker, self.scrubber, instruction_files()))
            )
            self.call_folders = CallFolders(self.workspace.scratch)
            self.tunnels = held.enter_context(closing(Tunnels(environ)))
            if any(arm.provider for arm in lock.arms.values()):
                from harness.gateway import server  # aiohttp is slow to import

                keys = Keys(environ, next(iter(runtimes.values())).plan_folder, self.scrubber)
                self.gateway = held.enter_context(closing(server.Gateway(environ, keys)))
            self.private = {name: self._private(name) for name in lock.arms}
            self._held = held.pop_all()

    def close(self) -> None:
        self._held.close()

    def _private(self, name: str) -> dict[str, str]:
        """The user's own instructions, which must not turn up in this arm's context."""
        arm = self.lock.arms[name]
        has_context = arm.provider or agent_named(arm.runtime.adapter).facts.loadable
        if arm.replica or arm.runtime.room != "fresh" or not has_context:
            return {}
        files: dict[str, Path] = {}
        for agent in every_agent():
            if config := agent.user_config(self.environ):
                files |= {label: config / own for label, own in agent.facts.user_files.items()}
        for label, folder in (("~", user_home()), ("the project", self.layout.root)):
            for own in sorted(instruction_files()):
                if folder and folder / own not in files.values():
                    files[f"{label}/{own}"] = folder / own
        return private_texts(files)


class CallContext:
    """One call, with its arm's agent and the site at which it works."""

    def __init__(self, run: RunContext, call: CallInProgress, folder: str) -> None:
        self.run, self.call, self.spec = run, call, call.spec
        self.lock, self.scrubber, self.put = run.lock, run.scrubber, call.coordinator.put
        case, arm = call.spec.call.case, call.spec.call.arm
        self.arm, self.pinned = run.lock.arms[arm], run.runtimes[arm]
        self.agent = agent_named(self.arm.runtime.adapter)
        self.limits, self.seconds = run.lock.limits_of(arm), run.lock.seconds_for(case, arm)
        self.is_in_place = self.arm.runtime.room == "in-place"
        around = self.pinned.environments.around(call.spec.recipe.environment, folder)
        if self.is_in_place:
            around = evolve(around, room=str(run.layout.workdir), room_here=str(run.layout.workdir))
        self.site = self.pinned.sandbox.site(around, run.environ)
        self.around = self.site.around
        self.tools_folder, self.servers_folder = f"{folder}/bin", f"{folder}/servers"
        self.home, self.tmp = f"{folder}/home", f"{folder}/tmp"

    @cached_property
    def task(self) -> Task:
        spec = self.spec
        task = task_of(self.lock, spec.call.arm, spec.call.step, spec.prompt, spec.files)
        # The lock's copies of these two lack the credentials in their addresses.
        runtime = evolve(task.runtime, env=self.pinned.env, settings=self.pinned.settings)
        limits = evolve(task.limits, seconds_per_call=self.seconds)
        return evolve(task, runtime=runtime, limits=limits)

    @cached_property
    def way_out(self) -> WayOut:
        terms, in_image = self.around.terms, self.site.sandbox.has_image
        return self.run.tunnels.way_out(self.arm, terms, self.pinned.env, in_image=in_image)

    @cached_property
    def logins(self) -> dict[str, Login]:
        """Those that an isolated agent uses, by the path at which its own home shows each."""
        if not self.arm.runtime.is_isolated:
            return {}
        files = self.agent.login_files(self.task, self.pinned.user_config)
        known = self.run.logins.by_file
        return {f"{self.home}/{name}": known[path] for name, path in files.items() if path in known}

    def make_room(self) -> Room | None:
        """None for a call that works in the project's own folder."""
        if self.is_in_place:
            return None
        rooms = self.run.workspace.rooms
        return rooms.make(self.spec.recipe, self.around, self.call.coordinator.chunks)

    def grader(self, task: GraderTask) -> Grader:
        call = self.call
        return self.pinned.graders.grader(
            task, call.coordinator.chunks, call.workspace, call.launcher
        )

    def content(self, digest: str) -> bytes:
        return b"".join(self.call.coordinator.chunks(digest))
