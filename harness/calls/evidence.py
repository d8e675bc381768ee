"""The collectors that the agent's stream and the gateway both feed, and that probes report on."""

import os
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING

from harness.agents.evidence.context import Fingerprinter
from harness.agents.evidence.delivery import Deliveries, Uses, server_of
from harness.agents.evidence.files import Reads
from harness.agents.evidence.trace import Activity
from harness.agents.steps import StepRecorder
from harness.base import ceilings
from harness.calls.context import CallContext
from harness.records.lock import CALL_FOLDER
from harness.records.plan import Provider

if TYPE_CHECKING:
    from harness.gateway.call import GatewayCall


class Evidence:
    def __init__(self, context: CallContext) -> None:
        self._context = context
        lock, spec, arm = context.lock, context.spec, context.arm
        # None if the agent prints only its answer.
        self.stream = context.agent.stream()
        followed = spec.followed if self.stream or arm.provider else ()
        # The files whose reads are always recorded, and those whose reads are recorded if seen.
        self.files = {path: spec.room.files[path] for path in followed}
        self.repository = spec.room.files if spec.recipe.is_repository else {}
        self.deliveries = Deliveries(
            context.agent,
            spec.call.arm,
            lock.treatments_in(spec.call.case),
            tuple(arm.mcp),
            context.content,
        )
        self.steps = StepRecorder(context.scrubber) if lock.keeps_steps(spec.call.arm) else None
        self.activity = self._activity() if self.stream else None
        # None if the arm has no provider.
        self.requests = self._requests(arm.provider) if arm.provider else None

    @cached_property
    def fingerprinter(self) -> Fingerprinter:
        context, around = self._context, self._context.around
        paths = dict.fromkeys((*context.pinned.readable, *around.readable[1:]), "{pinned}")
        for folder in (around.folder, CALL_FOLDER):
            paths |= dict.fromkeys(context.agent.spellings(folder), "{call}")
        return Fingerprinter(context.agent, paths, context.spec.instructions, self._private())

    def _private(self) -> dict[str, str]:
        """The user's own instructions, less any that the plan itself supplies and so may send."""
        spec = self._context.spec
        private = self._context.run.private[spec.call.arm]
        if not private:
            return {}
        for data in chain([spec.prompt], (data for _, data in self._sendable())):
            supplied = data.decode(errors="replace").replace("\r\n", "\n")
            private = {name: text for name, text in private.items() if text not in supplied}
        return private

    def _sendable(self) -> Iterator[tuple[str, bytes]]:
        """The files that a request could hold."""
        spec = self._context.spec
        for path in dict.fromkeys((*self.files, *spec.loaded)):
            entry = spec.room.files[path]
            if entry.bytes <= ceilings.REQUEST_BYTES:
                yield path, self._context.content(entry.sha256)

    def _activity(self) -> Activity:
        context = self._context
        tools = {
            spelling: tool
            for tool, argv in context.pinned.tools.items()
            for spelling in (tool, f"{context.tools_folder}/{tool}", argv[-1])
        }
        owner = partial(server_of, context.agent, context.arm.mcp)
        uses = Uses(tools=tools, server_of=owner, skills=self.deliveries.skills)
        room = context.around.room
        rooms = {room, os.path.realpath(room), room.removeprefix("/private")}
        reads = Reads(self.files, self.repository, context.content, rooms, context.scrubber)
        return Activity(reads, uses, context.scrubber)

    def _requests(self, provider: Provider) -> "GatewayCall":
        # A run with no provider need not load the gateway.
        from harness.gateway.call import CallTerms, GatewayCall, Waits
        from harness.gateway.evidence import RequestEvidence, RequestSteps

        context, call, spec = self._context, self._context.call, self._context.spec
        prompt = spec.prompt.decode()
        terms = CallTerms(
            call=spec.call.call,
            provider=provider,
            model=context.task.model,
            served_as=spec.call.served_as,
            has_helpers=context.agent.facts.has_helper_models,
            limits=context.limits,
            cap=context.task.cap,
            prices=context.lock.prices,
            golden=spec.golden,
        )
        evidence = RequestEvidence(
            context.agent,
            self.fingerprinter,
            prompt,
            self._sendable(),
            self.deliveries,
            keeps_results=spec.recipe.is_repository,
        )
        steps = None
        if self.steps or (self.stream and self.stream.overhears):
            steps = RequestSteps(self.steps, prompt, self.stream)
        waits = Waits(context.seconds, call.launcher.deadline, call.launcher.supervisor.grant)
        scrub, stop = context.scrubber.text, call.control.soon
        return GatewayCall(terms, call.coordinator, evidence, waits, scrub, stop, steps)
