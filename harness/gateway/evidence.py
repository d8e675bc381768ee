"""What a call's requests show: the injected context, and which files reached the model whole."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain, count, takewhile
from typing import Any

from attrs import evolve

from harness.agents.base import Agent, Stream
from harness.agents.evidence.context import Fingerprinter, strings
from harness.agents.evidence.delivery import Deliveries
from harness.agents.steps import StepRecorder
from harness.base import ceilings
from harness.gateway.wire import Dialect, Json, Reply, is_the_models, tool_name
from harness.records.lock import Effective
from harness.records.rows import Context
from harness.records.trajectory import TrajectoryStep

# A file of up to so many characters could stand in a prompt by chance.
_BY_CHANCE = 100
_MOST_TOOLS = 200
_NAME_CHARACTERS = 100


def settings_in(dialect: Dialect, body: Json, scrub: Callable[[str], str] = str) -> Effective:
    def name(text: str) -> str:
        return scrub(text)[:_NAME_CHARACTERS]

    effort = dialect.effort(body)
    tools = [name(tool_name(tool)) for tool in dialect.tools(body) if not tool.get("tools")]
    return Effective(
        effort=effort and name(effort), cap=dialect.cap(body), tools=tuple(tools[:_MOST_TOOLS])
    )


class RequestEvidence:
    def __init__(
        self,
        agent: Agent,
        fingerprinter: Fingerprinter,
        prompt: str,
        files: Iterable[tuple[str, bytes]],
        deliveries: Deliveries,
        *,
        keeps_results: bool = False,
    ) -> None:
        """With `keeps_results`, other files than these can be asked about afterwards."""
        self._results: set[str] = set()
        self._space = ceilings.REQUEST_BYTES if keeps_results else 0
        self.context: Context | None = None
        self.effective: Effective | None = None
        self.sent: set[str] = set()
        self.deliveries = deliveries
        self._agent = agent
        self._fingerprinter = fingerprinter
        self._prompt = prompt.strip()
        self._unsent: dict[str, set[str]] = {}
        for path, content in files:
            with suppress(UnicodeDecodeError):  # such a file cannot be sent as it is
                text = content.decode()
                trimmed = {text.strip()} if agent.facts.loads(path) else set()
                self._unsent[path] = agent.framings(text) | trimmed

    def first_request(self, dialect: Dialect, body: Json) -> Context:
        volatile = self._fingerprinter.volatile_keys
        left_out = (dialect.history_key, "tools", *dialect.system_keys, *volatile)
        parts: dict[str, Any] = {
            "system": [body.get(key) for key in dialect.system_keys],
            "tools": [body.get("tools")],
            "attachments": [],
            "parameters": {key: value for key, value in body.items() if key not in left_out},
        }
        for item in dialect.history(body):
            # A runtime may send its attachments as messages with the role "system".
            is_system = item.get("role") in ("system", "developer") and not body.get("system")
            part = "system" if is_system else "attachments"
            if "tools" in item:
                part = "tools"
            parts[part].append({key: value for key, value in item.items() if key not in volatile})
        parts["attachments"] = self._without_prompt(parts["attachments"])
        self.context = self._fingerprinter.context(parts, "gateway")
        return self.context

    def note_settings(self, dialect: Dialect, body: Json, scrub: Callable[[str], str]) -> None:
        """A request for a title or the like may come before the first one of the work."""
        if self.effective is None or (not self.effective.tools and dialect.tool_names(body)):
            self.effective = settings_in(dialect, body, scrub)

    def missing_servers(self, dialect: Dialect, body: Json) -> list[str]:
        texts = strings(dialect.history(body))
        return self.deliveries.missing_servers(texts, dialect.tool_names(body))

    def accepted(self, dialect: Dialect, body: Json) -> None:
        if not (self._unsent or self._space > 0 or self.deliveries.treatments):
            return
        results: list[str] = []
        injected = list(strings([body.get(key) for key in dialect.system_keys]))
        for item in dialect.history(body):
            if is_the_models(item):
                continue
            content = item.get("content") or item.get("output") or ""
            for block in content if isinstance(content, list) else [content]:
                is_result = "output" in item or item.get("role") == "tool"
                if isinstance(block, dict):
                    is_result = is_result or block.get("type") == "tool_result"
                    block = _texts(block)
                (results if is_result else injected).extend(strings(block))
        described = (str(tool.get("description")) for tool in dialect.tools(body))
        self.deliveries.take(chain(injected, results, described), dialect.tool_names(body))
        if self._space > 0:
            new = set(results) - self._results
            self._results |= new
            self._space -= sum(map(len, new))
        # A short file could also be a word of the question. A long one there was really sent.
        beside_prompt = [text.replace(self._prompt, "") for text in injected]
        for path, forms in list(self._unsent.items()):
            # A short file could stand in a CLI's long system prompt by chance.
            inlined = not self._agent.facts.loadable or self._agent.facts.loads(path)
            others = injected if min(map(len, forms)) > _BY_CHANCE else beside_prompt
            texts = [*results, *others] if inlined else results
            if any(form in text for text in texts for form in forms):
                self.sent.add(path)
                del self._unsent[path]

    def look_back(self, path: str, content: bytes) -> None:
        forms = self._agent.framings(content.decode(errors="replace"))
        if any(form in text for text in self._results for form in forms):
            self.sent.add(path)

    def _without_prompt(self, messages: list[Json]) -> list[Json]:
        """Mask the prompt's last occurrence alone, since a short one may also be a common word."""
        prompt = self._prompt  # `mask` refers to itself, so all that it names outlives the call
        masked = not prompt

        def mask(value: Any) -> Any:
            nonlocal masked
            if isinstance(value, list):
                return [mask(inner) for inner in reversed(value)][::-1]
            if isinstance(value, dict):
                return value | {
                    key: mask(value[key]) for key in ("content", "text") if key in value
                }
            if masked or not isinstance(value, str) or prompt not in value:
                return value
            masked = True
            before, _, after = value.rpartition(prompt)
            return f"{before.strip()}{{prompt}}{after.strip()}"

        result: list[Json] = mask(messages)
        return result


def _texts(block: Json) -> list[str]:
    inner = block.get("content") or block.get("text") or ""
    if isinstance(inner, list):
        return [text for part in inner if isinstance(part, dict) for text in _texts(part)]
    return [str(inner)]


class RequestSteps:
    """Adds each request's usage to a trajectory, and the steps that only the gateway sees.

    Those are all the steps of an agent with no stream, and any that a stream asks to overhear.
    """

    def __init__(self, recorder: StepRecorder | None, prompt: str, stream: Stream | None) -> None:
        self._recorder, self._prompt, self._stream = recorder, prompt.strip(), stream
        self._reads_steps = stream is None or stream.overhears
        self._numbers = count(1)
        # By the hash of each message: the other model that wrote it, or None for the call's own.
        self._writers: dict[int, str | None] = {}

    def other_writer_of(self, answer: str) -> str | None:
        """The model of a side request, if that alone wrote this text."""
        return self._writers.get(hash(answer.strip()))

    def follow(self, reply: Reply, side_model: str | None) -> None:
        reply.side_model = side_model
        reply.events = [] if self._reads_steps else None

    def began(self, dialect: Dialect, body: Json, reply: Reply) -> None:
        """This comes before the runtime sees any of the reply, and so before it can act on it."""
        if self._reads_steps:
            new = takewhile(lambda item: not is_the_models(item), reversed(dialect.history(body)))
            items = [item for item in new if item.get("role") not in ("system", "developer")]
            steps = (step for item in reversed(items) for step in dialect.steps_of_item(item))
            reply.conversation = dialect.conversation(body)
            said = (s for s in steps if s.text is None or s.text.strip() != self._prompt)
            self._overhear(said, reply)
        reply.step = f"request-{next(self._numbers)}"
        self._record([TrajectoryStep(kind="request", id=reply.step)])
        if reply.complete:
            self.ended(dialect, reply)

    def ended(self, dialect: Dialect, reply: Reply) -> None:
        """It may be called again, once a reply's usage has followed its end."""
        if reply.step is None:
            return
        model = next(iter(reply.models), None)
        usage = TrajectoryStep(kind="request", id=reply.step, model=model, tokens=reply.counted)
        self._record([usage])
        if reply.events:
            steps = list(dialect.steps_of_reply(reply.events))
            self._note_writer(steps, reply.side_model)
            self._overhear(steps, reply)
        reply.events = None

    def _note_writer(self, steps: Iterable[TrajectoryStep], side_model: str | None) -> None:
        for key in (hash(step.text.strip()) for step in steps if step.text):
            self._writers[key] = side_model and self._writers.get(key, side_model)

    def _overhear(self, steps: Iterable[TrajectoryStep], reply: Reply) -> None:
        if reply.conversation:
            steps = (evolve(s, id=f"{reply.conversation}/{s.id}") if s.id else s for s in steps)
        if stream := self._stream:
            steps = [kept for step in steps for kept in stream.overheard(step)]
        self._record(steps)

    def _record(self, steps: Iterable[TrajectoryStep]) -> None:
        if self._recorder:
            self._recorder.add(steps)
