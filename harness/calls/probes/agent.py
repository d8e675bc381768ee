"""The probes of what an agent said, did and was sent."""

from collections.abc import Iterator
from itertools import chain

from attrs import evolve

from harness.agents.base import Step
from harness.agents.evidence.context import strings
from harness.agents.evidence.files import Outside
from harness.base import ceilings
from harness.calls.context import CallContext
from harness.calls.evidence import Evidence
from harness.calls.launching import last_words_of
from harness.calls.probes import AgentExit, Probe
from harness.processes.capture import captured
from harness.records.codec import encode
from harness.records.rows import Context, Observation, Read, Scrubbed
from harness.records.trajectory import TrajectoryStep

# Enough for an answer at its cap in any script, and for the line that explains a failure.
ANSWER_BYTES = 8 * ceilings.ANSWER_CHARACTERS + 16


class Answer(Probe):
    """The final message, and what the runtime itself reports of models and usage."""

    def finish(self, seen: Observation, ended: AgentExit) -> Observation:
        stream, scrubber = self.evidence.stream, self.context.scrubber
        if stream is None:
            text = ended.stdout.data()[:ANSWER_BYTES].decode(errors="replace")
            return _with_answer(seen, text, was_scrubbed=ended.stdout.scrubbed)
        if stream.answer_lost:
            seen = evolve(seen, answer="", answer_cut=True)
        elif stream.answer is not None:
            held_secret = scrubber.finds(stream.answer.encode(errors="replace"))
            seen = _with_answer(seen, scrubber.text(stream.answer), was_scrubbed=held_secret)
        return evolve(
            seen,
            models_seen=tuple(map(scrubber.text, stream.models)),
            helper_models=tuple(map(scrubber.text, stream.helper_models)),
            provider_ids=tuple(map(scrubber.text, stream.ids)),
            reported=stream.tokens,
            reported_by_helpers={
                scrubber.text(model): used for model, used in stream.tokens_by_helper.items()
            },
            tokens_at_least=stream.tokens_at_least,
            usd_estimate=stream.usd_estimate,
            denied=stream.denied,
        )


def _with_answer(seen: Observation, text: str, *, was_scrubbed: bool) -> Observation:
    limit = ceilings.ANSWER_CHARACTERS
    scrubbed: tuple[Scrubbed, ...] = ("answer",) if was_scrubbed else ()
    return evolve(seen, answer=text[:limit], answer_cut=len(text) > limit, scrubbed=scrubbed)


class Actions(Probe):
    """The agent's events, the tools that it used and the files that it read."""

    def step(self, step: Step) -> None:
        if self.evidence.activity:
            self.evidence.activity.note(step)

    def finish(self, seen: Observation, ended: AgentExit) -> Observation:
        if (activity := self.evidence.activity) is None:  # with no stream, no read can be seen
            files = self.evidence.readable.files
            unseen = {path: Read(supplied_sha256=entry.sha256) for path, entry in files.items()}
            return evolve(seen, reads=unseen)
        return evolve(
            seen,
            reads=activity.reads.best,
            tools_used=tuple(sorted(activity.uses.succeeded)),
            events=tuple(activity.events),
            events_dropped=ended.steps - len(activity.events),
        )


class NamedOutside(Probe):
    """The pinned files outside the room that a command of the agent named."""

    def __init__(self, context: CallContext, evidence: Evidence) -> None:
        super().__init__(context, evidence)
        around = context.around
        allowed = (around.folder, *context.pinned.readable, *around.readable)
        self._outside = Outside(watched=context.run.watched, allowed=allowed, room=around.room)
        self._named: set[str] = set()

    @classmethod
    def is_wanted(cls, context: CallContext, evidence: Evidence) -> bool:
        return evidence.stream is not None and not context.is_in_place

    def step(self, step: Step) -> None:
        if words := step.command or step.opened:
            self._named |= self._outside.named_in(words)

    def finish(self, seen: Observation, ended: AgentExit) -> Observation:
        return evolve(seen, named_outside=tuple(sorted(self._named)))


class Requests(Probe):
    """What the gateway saw: the context, the models, and which files reached them whole."""

    @classmethod
    def is_wanted(cls, context: CallContext, evidence: Evidence) -> bool:
        return evidence.requests is not None

    def finish(self, seen: Observation, ended: AgentExit) -> Observation:
        requests, repository = self.evidence.requests, self.evidence.readable.repository
        assert requests is not None
        assert requests.evidence is not None
        sent, reads = requests.evidence.sent, dict(seen.reads)
        for path in sorted(sent & repository.keys() - reads.keys()):  # as an instruction file
            reads[path] = Read(supplied_sha256=repository[path].sha256, in_repository=True)
        for path, read in reads.items():
            if read.in_repository and read.read == "confirmed":
                requests.evidence.look_back(path, self.context.content(read.supplied_sha256))
        if requests.scrubbed_a_reply:
            seen = with_scrubbed(seen, "reply")
        # The stream shows some of the same replies, and the conversation's id besides.
        other_ids = (name for name in seen.provider_ids if name not in requests.reply_ids)
        return evolve(
            seen,
            context=requests.evidence.context,
            models_seen=tuple(dict.fromkeys((*requests.models, *seen.models_seen))),
            helper_models=tuple(dict.fromkeys((*requests.helper_models, *seen.helper_models))),
            provider_ids=(*requests.reply_ids, *other_ids),
            reads={path: evolve(read, sent=path in sent) for path, read in reads.items()},
        )


def with_scrubbed(seen: Observation, part: Scrubbed) -> Observation:
    return evolve(seen, scrubbed=(*(seen.scrubbed or ()), part))


class RecordedContext(Probe):
    """With no gateway, the context as the runtime's own record of the call has it."""

    @classmethod
    def is_wanted(cls, context: CallContext, evidence: Evidence) -> bool:
        return evidence.requests is None and context.agent.facts.records_context

    def finish(self, seen: Observation, ended: AgentExit) -> Observation:
        parts = self.context.agent.recorded_context(self.context.task, ended.places)
        if not parts:
            return seen
        tools = [str(tool.get("name")) for tool in parts["tools"] if isinstance(tool, dict)]
        self.evidence.deliveries.take(strings(parts), tools)
        return evolve(seen, context=self.evidence.fingerprinter.context(parts, "session"))


class Treatments(Probe):
    """Which of the lock's treatments the model was offered, and which it used."""

    @classmethod
    def is_wanted(cls, context: CallContext, evidence: Evidence) -> bool:
        return bool(evidence.deliveries.treatments)

    def finish(self, seen: Observation, ended: AgentExit) -> Observation:
        spec, deliveries = self.context.spec, self.evidence.deliveries
        guides = (self.context.content(spec.room.files[path].sha256) for path in spec.loaded)
        told = (data.decode(errors="replace") for data in chain([spec.prompt], guides))
        if (activity := self.evidence.activity) is None:
            return evolve(seen, treatments=deliveries.result(None, told))
        uses = activity.uses
        return evolve(seen, treatments=deliveries.result(uses.taken_up, told, uses.named))


class KeptSteps(Probe):
    """The trajectory, and the text of the context."""

    @classmethod
    def is_wanted(cls, context: CallContext, evidence: Evidence) -> bool:
        return evidence.steps is not None

    def finish(self, seen: Observation, ended: AgentExit) -> Observation:
        steps, has_stream = self.evidence.steps, self.evidence.stream is not None
        assert steps is not None
        steps.add(self._failing_servers(ended))
        if not has_stream and seen.answer and not steps.ends_with(seen.answer):
            steps.add([TrajectoryStep(kind="message", text=seen.answer, cut=seen.answer_cut)])
        from_gateway = not has_stream and self.evidence.requests is not None
        trajectory = self.context.put(encode(steps.trajectory(from_gateway=from_gateway)))
        context = self._with_its_text(seen.context) if seen.context else None
        return evolve(seen, trajectory=trajectory, context=context)

    def _failing_servers(self, ended: AgentExit) -> Iterator[TrajectoryStep]:
        if (activity := self.evidence.activity) is None:
            return
        failing = activity.uses.taken_up - activity.uses.succeeded
        for server in self.context.arm.mcp:
            if server in failing and (said := last_words_of(server, self.context, ended.session)):
                text = f"No call of the MCP server {server} succeeded. Its stderr ends: {said}"
                yield TrajectoryStep(kind="notice", text=text)

    def _with_its_text(self, seen: Context) -> Context:
        if seen.leaked or self.context.arm.replica or self.context.is_in_place:
            return seen  # it may hold the user's own instructions, which are never stored
        text = self.evidence.fingerprinter.text
        kept = captured(text, self.context.scrubber, ceilings.KEPT_BYTES).keep(self.context.put)
        return evolve(seen, text=kept.sha256)
