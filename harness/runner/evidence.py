"""Gathering what one call shows: its reads, context, treatments and steps."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any

from attrs import evolve

from harness.agents import adapter_named
from harness.agents.base import Places, Task
from harness.agents.probes.context import Fingerprinter, strings
from harness.agents.probes.delivery import Deliveries
from harness.agents.probes.outside import Outside
from harness.agents.probes.trace import Subjects, Trace
from harness.agents.steps import StepRecorder
from harness.base import ceilings
from harness.records.codec import encode
from harness.records.lock import CALL_FOLDER
from harness.records.rows import Context
from harness.records.trajectory import TrajectoryStep
from harness.rooms.environments import Surroundings
from harness.rules.teams.hand_overs import in_scratch
from harness.runner.context import RunContext
from harness.runner.executor import CallSpec, Coordinator
from harness.runner.launch_files import last_words_of, tools_folder
from harness.runner.observations import from_gateway, from_plain_output, from_stream
from harness.sandbox.capture import Capture, captured

if TYPE_CHECKING:
    from harness.gateway.call import GatewayCall
    from harness.gateway.evidence import RequestEvidence, RequestSteps


class CallEvidence:
    def __init__(
        self,
        context: RunContext,
        spec: CallSpec,
        coordinator: Coordinator,
        around: Surroundings,
        room: str,
    ) -> None:
        """`room` is the path by which the agent knows it."""
        lock, name = context.lock, spec.call.arm
        self._context, self._spec, self._coordinator = context, spec, coordinator
        self._arm, self._pinned, self._around = lock.arms[name], context.runtimes[name], around
        self._adapter = adapter_named(self._arm.runtime.adapter)
        self.stream = self._adapter.stream()
        followed = spec.followed if self.stream or self._arm.provider else ()
        self._files = {path: spec.room.files[path] for path in followed}
        self._repository = spec.room.files if spec.recipe.is_repository else {}
        treatments = lock.treatments_in(spec.call.case)
        self._deliveries = Deliveries(
            self._adapter, name, treatments, tuple(self._arm.mcp), self._content
        )
        # A measured command has logs, and no agent whose steps they are.
        has_steps = lock.keep.transcripts and not (lock.is_one_command and not self._arm.provider)
        self._steps = StepRecorder(context.scrubber) if has_steps else None
        self._fingerprinter: Fingerprinter | None = None
        record = self._record if self._steps else None
        self.trace = (
            Trace(self.stream, self._subjects(room), context.scrubber, record)
            if self.stream
            else None
        )

    def for_gateway(self) -> tuple["RequestEvidence", "RequestSteps | None"]:
        from harness.gateway.evidence import RequestEvidence, RequestSteps

        prompt = self._spec.prompt.decode()
        evidence = RequestEvidence(
            self._adapter,
            self._new_fingerprinter(),
            prompt,
            self._sendable(),
            self._deliveries,
            keeps_results=self._spec.recipe.is_repository,
        )
        if self._steps is None:
            return evidence, None
        return evidence, RequestSteps(self._steps, prompt, tells_all=self.stream is None)

    def gathered(
        self, stdout: Capture, gateway_call: "GatewayCall | None", task: Task, places: Places
    ) -> dict[str, Any]:
        """As the fields of an `Observation`, once the agent has ended."""
        if self.trace and self.stream:
            seen = from_stream(self.stream, self.trace, self._context.scrubber)
        else:
            seen = from_plain_output(stdout, self._files)
        if gateway_call:
            seen |= from_gateway(gateway_call, seen, self._repository, self._content)
        elif parts := self._adapter.recorded_context(task, places):
            seen["context"] = self._new_fingerprinter().context(parts, "session")
            names = (tool.get("name") for tool in parts["tools"] if isinstance(tool, dict))
            self._deliveries.take(strings(parts), list(map(str, names)))
        if self._deliveries.treatments:
            guides = (self._content(self._spec.room.files[p].sha256) for p in self._spec.loaded)
            told = (data.decode(errors="replace") for data in chain([self._spec.prompt], guides))
            taken_up = self.trace.uses.taken_up if self.trace else None
            perhaps = self.trace.uses.named if self.trace else ()
            seen["treatments"] = self._deliveries.result(taken_up, told, perhaps)
        if self._steps:
            self._steps.add(self._last_words_of_failing_servers(places))
            seen["trajectory"] = self._kept_steps(self._steps, seen)
            seen["context"] = seen.get("context") and self._with_its_text(seen["context"])
        return seen

    def _record(self, steps: Iterable[TrajectoryStep]) -> None:
        """Where there is a gateway, it knows each request better than the stream does."""
        assert self._steps is not None
        self._steps.add(
            step for step in steps if not (self._arm.provider and step.kind == "request")
        )

    def _last_words_of_failing_servers(self, places: Places) -> Iterator[TrajectoryStep]:
        failing = self.trace.uses.taken_up - self.trace.uses.succeeded if self.trace else ()
        for server in self._arm.mcp:
            if server in failing and (said := last_words_of(server, places)):
                text = f"No call of the MCP server {server} succeeded. Its stderr ends: {said}"
                yield TrajectoryStep(kind="notice", text=text)

    def _kept_steps(self, steps: StepRecorder, seen: Mapping[str, Any]) -> str:
        from_gateway = self.stream is None and self._arm.provider is not None
        if self.stream is None and seen["answer"] and not steps.ends_with(seen["answer"]):
            steps.add([TrajectoryStep(kind="message", text=seen["answer"], cut=seen["answer_cut"])])
        return self._coordinator.put(encode(steps.trajectory(from_gateway=from_gateway)))

    def _with_its_text(self, context: Context) -> Context:
        """Unless that may hold the user's own instructions, which are never stored."""
        is_the_users = context.leaked or self._arm.replica or self._arm.runtime.room != "fresh"
        if is_the_users or self._fingerprinter is None:
            return context
        text = captured(self._fingerprinter.text, self._context.scrubber, ceilings.KEPT_BYTES)
        return evolve(context, text=text.keep(self._coordinator.put).sha256)

    def _content(self, digest: str) -> bytes:
        return b"".join(self._coordinator.chunks(digest))

    def _team_files(self) -> list[str]:
        lock, paths = self._context.lock, self._spec.room.files
        return [path for path in paths if in_scratch(lock, path)] if lock.team else []

    def _sendable(self) -> Iterator[tuple[str, bytes]]:
        """The files that a request could hold."""
        loaded = {path: self._spec.room.files[path] for path in self._spec.loaded}
        for path, entry in (self._files | loaded).items():
            if entry.bytes <= ceilings.REQUEST_BYTES:
                yield path, self._content(entry.sha256)

    def _subjects(self, room: str) -> Subjects:
        folder = self._around.folder
        names = {
            spelling: tool
            for tool, argv in self._pinned.tools.items()
            for spelling in (tool, f"{tools_folder(folder)}/{tool}", argv[-1])
        }
        allowed = (folder, *self._pinned.readable, *self._around.readable)
        outside = Outside(watched=self._context.watched, allowed=allowed, room=room)
        return Subjects(
            files=self._files,
            repository=self._repository,
            content=self._content,
            rooms={room, os.path.realpath(room), room.removeprefix("/private")},
            tools=names,
            servers={self._adapter.server_prefix(name): name for name in self._arm.mcp},
            skills=self._deliveries.skills,
            artifact=self._context.lock.artifact_path(self._spec.call.arm),
            team_files=self._team_files(),
            outside=None if self._arm.runtime.room == "in-place" else outside,
        )

    def _new_fingerprinter(self) -> Fingerprinter:
        paths = dict.fromkeys((*self._pinned.readable, *self._around.readable[1:]), "{pinned}")
        for folder in (self._around.folder, CALL_FOLDER):
            paths |= dict.fromkeys(self._adapter.spellings(folder), "{call}")
        # Text that the plan itself supplies is no leak, even if the user's file has it too.
        private = self._context.private[self._spec.call.arm]
        for _, data in chain([("", self._spec.prompt)], self._sendable()) if private else ():
            supplied = data.decode(errors="replace").replace("\r\n", "\n")
            private = {name: text for name, text in private.items() if text not in supplied}
        self._fingerprinter = Fingerprinter(self._adapter, paths, self._spec.instructions, private)
        return self._fingerprinter
