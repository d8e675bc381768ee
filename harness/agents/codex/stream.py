"""Reading what `codex exec --json` prints."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from attrs import evolve, frozen
from msgspec import convert

from harness.agents import shell
from harness.agents.base import ProviderError, Step, Stream, Typed, label
from harness.agents.steps import text_in, tool_call
from harness.base.words import exited
from harness.records.fields import Count
from harness.records.rows import Ending, Tokens
from harness.records.trajectory import StepStatus, TrajectoryStep

# How an error of its own sandbox begins.
SANDBOX_ERRORS = ("bwrap:", "sandbox-exec:")
# An action that Codex refuses, and a server that does not start, are only in its log.
_REFUSED = re.compile(r"\S+ ERROR codex_core::tools::router: error=(.*\b[Rr]eject(?:ed)?\b.*)")
_NO_SERVER = re.compile(r"required MCP servers failed to initialize: ([\w-]+)")
_EVENTS = (
    *("thread.started", "turn.started", "turn.completed", "turn.failed", "error"),
    *("item.started", "item.updated", "item.completed"),
)
_ITEMS = (
    *("agent_message", "reasoning", "command_execution", "file_change", "web_search"),
    *("collab_tool_call", "mcp_tool_call", "todo_list", "error"),
)
_TEXTS: dict[str, Literal["message", "reasoning", "notice"]] = {
    "agent_message": "message",
    "reasoning": "reasoning",
    "error": "notice",
}
_STATUSES = ("in_progress", "completed", "failed", "declined")


def tool_prefix(server: str) -> str:
    return f"mcp__{server.replace('-', '_')}__"


@frozen(kw_only=True)
class _Item:
    type: str
    status: str | None = None
    text: str | None = None
    message: str = ""
    command: str | None = None
    aggregated_output: str | None = None
    exit_code: int | None = None
    server: str = ""
    tool: str = ""
    id: str | None = None
    result: Any = None
    error: Any = None


def _tool_call(item: _Item, stated: dict[str, Any]) -> TrajectoryStep:
    if item.type == "command_execution":
        return tool_call(item.id, "exec_command", {"command": shell.unwrapped(item.command or "")})
    if item.type == "mcp_tool_call":
        return tool_call(item.id, tool_prefix(item.server) + item.tool, stated.get("arguments"))
    if item.type == "file_change":  # the stream names the files, and has none of their text
        changes = convert(stated.get("changes", []), list[dict[str, Any]])
        named = "\n".join(f"{change.get('kind')} {change.get('path')}" for change in changes)
        return tool_call(item.id, item.type, {"changes": named}, edits=True)
    own = {key: value for key, value in stated.items() if key not in ("id", "type", "status")}
    return tool_call(item.id, item.type, own)


def _with_result(step: TrajectoryStep, item: _Item) -> TrajectoryStep:
    output = item.aggregated_output
    if item.type == "mcp_tool_call":
        output = text_in(item.error or item.result)
    status: StepStatus = "completed" if item.status in ("completed", None) else "failed"
    status = "declined" if item.status == "declined" else status
    return evolve(step, status=status, exit_code=item.exit_code, output=output)


@frozen(kw_only=True)
class _Usage:
    input_tokens: Count
    output_tokens: Count
    cached_input_tokens: Count = 0
    cache_write_input_tokens: Count = 0


@frozen
class _Failure:
    message: str


class CodexStream(Stream):
    never_the_answer = tuple(kind for kind in _ITEMS if kind != "agent_message")

    def __init__(self) -> None:
        super().__init__()
        self._last_message: str | None = None
        self._completed = False
        self._failure: str | None = None
        self._sandbox_error: str | None = None
        self._a_command_ran = False
        self.denied = 0

    def read_stderr(self, line: str) -> Iterator[TrajectoryStep]:
        if refused := _REFUSED.match(line):
            self.denied = (self.denied or 0) + 1
            yield TrajectoryStep(kind="tool", status="declined", output=refused[1])
        if server := _NO_SERVER.search(line):
            self.failed_servers = [server[1]]

    def read(self, message: dict[str, Any]) -> Iterator[Step]:
        kind = label(convert(message, Typed).type, _EVENTS) or "other"
        self.retrying = kind == "error"
        if kind.startswith("item."):
            yield self._item(kind, convert(message.get("item"), _Item))
            return
        if kind == "thread.started":
            self.note_id(message.get("thread_id"))
        elif kind == "turn.failed":
            self.over, self._failure = True, "the turn failed"
            self._failure = convert(message.get("error"), _Failure).message
        elif kind == "turn.completed":
            self.over = self._completed = True
            self.answer = self._last_message
            self._take_usage(convert(message.get("usage"), _Usage))
        yield Step(kind)

    def steps_in(self, message: dict[str, Any]) -> Iterator[TrajectoryStep]:
        if not message["type"].startswith("item."):
            if message["type"] == "error":
                yield TrajectoryStep(kind="notice", text=convert(message, _Failure).message)
            return
        item, has_ended = convert(message["item"], _Item), message["type"] == "item.completed"
        if item.type not in _TEXTS:
            step = _tool_call(item, message["item"])
            yield _with_result(step, item) if has_ended else step
        elif has_ended:
            yield TrajectoryStep(kind=_TEXTS[item.type], text=item.text or item.message)

    def ending(self, exit_code: int | None) -> Ending | ProviderError:
        if self._failure:
            return ProviderError(self._failure)
        if self._sandbox_error and not self._a_command_ran:
            return Ending("runtime", f"Codex's sandbox cannot start: {self._sandbox_error}")
        if not self._completed:
            return Ending("runtime", f"Codex {exited(exit_code)} before its turn completed")
        if exit_code != 0:
            return Ending("runtime", f"Codex {exited(exit_code)}")
        return Ending("finished")

    def _item(self, kind: str, item: _Item) -> Step:
        labels = kind, label(item.type, _ITEMS), label(item.status, _STATUSES)
        if kind != "item.completed":
            return Step(*labels, command=item.command)
        output = item.aggregated_output
        if item.type == "agent_message":
            self._last_message, self.answer_lost = item.text, False
        elif item.type == "error" and item.message.startswith("model rerouted:"):
            other = re.search(r"-> (\S+)", item.message)
            self.note_model(other[1] if other else "another model")
        elif item.type == "command_execution":
            if item.exit_code and output and output.startswith(SANDBOX_ERRORS):
                self._sandbox_error = output.partition("\n")[0]
            else:
                self._a_command_ran = True
            succeeded = item.status == "completed"
            exit_code = item.exit_code if succeeded else item.exit_code or None
            return Step(*labels, command=item.command, exit_code=exit_code, output=output)
        elif item.type == "mcp_tool_call":
            exit_code = 0 if item.status == "completed" else None
            return Step(*labels, tool=tool_prefix(item.server) + item.tool, exit_code=exit_code)
        return Step(*labels)

    def _take_usage(self, usage: _Usage) -> None:
        # Codex prints zeros when the provider gave no usage.
        if usage.input_tokens or usage.output_tokens:
            self.tokens = (self.tokens or Tokens()) + Tokens(
                input=usage.input_tokens,
                cached=usage.cached_input_tokens,
                cache_write=usage.cache_write_input_tokens,
                output=usage.output_tokens,
            )
            self.tokens_at_least = self.tokens.total
