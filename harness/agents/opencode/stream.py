"""Reading what `opencode run --format json` prints."""

import re
from collections.abc import Iterator
from typing import Any

from attrs import Factory, evolve, frozen
from msgspec import Struct, convert

from harness.agents.base import ProviderError, Step, Stream, Typed, label
from harness.agents.steps import tool_call
from harness.base.words import exited
from harness.records.fields import Count
from harness.records.rows import Ending, Tokens
from harness.records.trajectory import StepStatus, TrajectoryStep

_EVENTS = ("step_start", "step_finish", "text", "reasoning", "tool_use", "error")
_EDITING_TOOLS = ("edit", "write", "apply_patch")
_TOOLS = ("read", "bash", *_EDITING_TOOLS, "glob", "grep", "skill", "task")
_REFUSALS = ("The user has specified a rule which prevents", "The user rejected permission")
_FILE = re.compile(r"<type>file</type>\n<content>\n(.*?)\n\n\([^\n]*\)\n</content>", re.DOTALL)
_CODES = {"ContextOverflowError": "context_length_exceeded", "ContentFilterError": "refusal"}


@frozen
class _Cache:
    read: Count = 0
    write: Count = 0


@frozen(kw_only=True)
class _Usage:
    """`input` leaves the cache out, and `output` the reasoning."""

    input: Count
    output: Count
    reasoning: Count = 0
    cache: _Cache = _Cache()

    @property
    def counted(self) -> Tokens | None:
        """It prints zeros when the provider gave no usage."""
        output = self.output + self.reasoning
        tokens = Tokens.with_cache_apart(self.input, self.cache.read, self.cache.write, output)
        return tokens if tokens.total else None


@frozen(kw_only=True)
class _State:
    status: str = ""
    input: dict[str, Any] = Factory(dict)
    output: str = ""
    error: str = ""
    metadata: dict[str, Any] = Factory(dict)

    @property
    def outcome(self) -> StepStatus:
        if self.error.startswith(_REFUSALS):
            return "declined"
        return "completed" if self.status == "completed" else "failed"


@frozen(kw_only=True)
class _Part:
    text: str = ""
    reason: str = ""
    tool: str = ""
    state: _State = Factory(_State)
    tokens: _Usage | None = None


class _Details(Struct, rename="camel"):
    message: str = ""
    status_code: int | None = None


@frozen
class _Error:
    name: str
    data: _Details = Factory(_Details)


class OpencodeStream(Stream):
    never_the_answer = ("tool_use", "reasoning")

    def __init__(self) -> None:
        super().__init__()
        self._texts: list[str] = []
        self._reason: str | None = None
        self._error: _Error | None = None
        self._is_counted = True
        self._requests = 0
        self.denied = 0

    def read(self, message: dict[str, Any]) -> Iterator[Step]:
        kind = label(convert(message, Typed).type, _EVENTS) or "other"
        if not self.ids:
            self.note_id(message.get("sessionID"))
        if kind == "error":
            self._error = convert(message.get("error"), _Error)
        part = convert(message.get("part") or {}, _Part)
        if kind == "step_start":
            self._texts, self._reason, self._error = [], None, None
            self.answer, self.over, self.answer_lost = None, False, False
        elif kind == "text":
            self._texts = [*self._texts[-15:], part.text]
        elif kind == "step_finish":
            self._finish(part)
        yield self._tool(part) if kind == "tool_use" else Step(kind, delivers=kind == "step_start")

    def steps_in(self, message: dict[str, Any]) -> Iterator[TrajectoryStep]:
        part, kind = convert(message.get("part") or {}, _Part), message["type"]
        if kind in ("step_start", "step_finish"):
            self._requests += kind == "step_start"
            tokens = part.tokens.counted if part.tokens else None
            yield TrajectoryStep(kind="request", id=f"request-{self._requests}", tokens=tokens)
        elif kind in ("text", "reasoning") and part.text:
            yield TrajectoryStep(kind="message" if kind == "text" else "reasoning", text=part.text)
        elif kind == "error" and self._error:
            yield TrajectoryStep(kind="notice", text=self._error.data.message or self._error.name)
        elif kind == "tool_use":
            state, edits = part.state, part.tool in _EDITING_TOOLS
            yield evolve(
                tool_call(None, part.tool, state.input, edits=edits),
                status=state.outcome,
                exit_code=convert(state.metadata.get("exit"), int | None),
                output=state.error or state.output,
            )

    def ending(self, exit_code: int | None) -> Ending | ProviderError:
        if error := self._error:
            said, code = error.data.message or error.name, _CODES.get(error.name)
            if code or error.name in ("APIError", "ProviderAuthError"):
                return ProviderError(said, error.data.status_code, (code,) if code else ())
            return Ending("runtime", f"opencode failed: {said}")
        if self._reason == "length":
            return Ending("output", "a reply was cut at its cap on output tokens")
        if exit_code == 0 and self.over:
            return Ending("finished")
        when = "" if self.over else " before its last step"
        return Ending("runtime", f"opencode {exited(exit_code)}{when}")

    def _finish(self, part: _Part) -> None:
        self._reason = part.reason
        if part.reason == "stop":
            self.answer, self.over = "\n".join(self._texts), True
        more = part.tokens.counted if part.tokens else None
        self.tokens_at_least += more.total if more else 0
        self._is_counted &= more is not None
        self.tokens = (self.tokens or Tokens()) + more if more and self._is_counted else None

    def _tool(self, part: _Part) -> Step:
        state, status = part.state, part.state.outcome
        self.denied = (self.denied or 0) + (status == "declined")
        labels = "tool_use", label(part.tool, _TOOLS), status
        exit_code = 0 if status == "completed" else None
        if part.tool == "bash":
            return Step(
                *labels,
                command=convert(state.input.get("command"), str | None),
                exit_code=convert(state.metadata.get("exit"), int | None),
                output="" if state.output == "(no output)" else state.output,
                awaits_delivery=True,
            )
        if part.tool == "read" and "<type>directory</type>" not in state.output[:5000]:
            lines = _FILE.search(state.output)
            return Step(
                *labels,
                opened=convert(state.input.get("filePath"), str | None),
                exit_code=exit_code,
                output=re.sub(r"(?m)^\d+: ", "", lines[1]) if lines else None,
                rule="claude-read-v1",
                awaits_delivery=True,
            )
        lists = part.tool in ("read", "glob")
        return Step(
            *labels,
            tool=part.tool,
            skill=convert(state.input.get("name"), str | None) if part.tool == "skill" else None,
            exit_code=exit_code,
            output=state.output if lists else None,
            lists=lists,
        )
