"""Reading what `claude -p` prints as `stream-json`."""

import json
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

import msgspec
from attrs import Factory, evolve, frozen
from msgspec import Meta, convert

from harness.agents.base import OPEN_TOOL_CALLS, ProviderError, Step, Stream, Typed, label
from harness.agents.steps import text_in, tool_call
from harness.base.words import exited
from harness.records.fields import Amount, Count
from harness.records.rows import Ending, Tokens
from harness.records.trajectory import TrajectoryStep
from harness.rules.calls.prices import same_model

_SYSTEM = ("init", "api_retry", "permission_denied", "compact_boundary")
_BLOCKS = ("text", "thinking", "redacted_thinking", "tool_use")
_TOOLS = ("Read", "Bash", "Write", "Edit", "Glob", "Grep", "Skill", "StructuredOutput")
_EDITING_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit")
_NO_OUTPUT = "(Bash completed with no output)"
_EMPTY_FILE = "<system-reminder>Warning: the file exists but the contents are empty."
# The reasons for ending that a provider gave, each with its code in the table of errors.
_OF_THE_PROVIDER = {
    "api_error": None,
    "prompt_too_long": "context_length_exceeded",
    "blocking_limit": "context_length_exceeded",
}


@frozen
class _CacheWrites:
    ephemeral_1h_input_tokens: Count = 0


@frozen(kw_only=True)
class _Usage:
    """The Messages API leaves both cache counts out of `input_tokens`."""

    input_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_creation: _CacheWrites | None = None

    @property
    def tokens(self) -> Tokens:
        cached, written = self.cache_read_input_tokens or 0, self.cache_creation_input_tokens or 0
        return Tokens.with_cache_apart(
            self.input_tokens or 0, cached, written, self.output_tokens or 0
        )


@frozen(kw_only=True)
class _Block:
    type: str
    id: str = ""
    name: str = ""
    text: str = ""
    thinking: str = ""
    input: dict[str, Any] = Factory(dict)
    tool_use_id: str = ""
    content: Any = None
    is_error: bool | None = None


@frozen(kw_only=True)
class _Message:
    id: str = ""
    model: str = ""
    content: str | tuple[_Block, ...] = ()
    usage: _Usage = _Usage()

    @property
    def blocks(self) -> tuple[_Block, ...]:
        return () if isinstance(self.content, str) else self.content


@frozen(kw_only=True)
class _Result:
    is_error: bool
    subtype: str = ""
    terminal_reason: str | None = None
    result: str | None = None
    errors: tuple[str, ...] = ()
    structured_output: Any = None
    total_cost_usd: Amount | None = None
    api_error_status: int | None = None
    error: Any = None
    stop_reason: str | None = None
    permission_denials: tuple[Any, ...] = ()

    @property
    def failed(self) -> bool:
        """Any one of its error fields counts, whatever the others say."""
        errors = self.is_error, self.api_error_status, self.errors, self.error
        return (
            any(errors) or self.subtype.startswith("error") or self.terminal_reason != "completed"
        )


class _ModelUsage(msgspec.Struct, rename="camel"):
    input_tokens: Count
    cache_read_input_tokens: Count
    cache_creation_input_tokens: Count
    output_tokens: Count


@frozen(kw_only=True)
class _Progress:
    type: str
    usage: _Usage = _Usage()


@frozen
class _Server:
    name: str
    status: str


@frozen
class _RateLimit:
    status: str
    resetsAt: Annotated[float, Meta(ge=0, lt=1e11)] | None = None  # noqa: N815 (its own name)


class ClaudeStream(Stream):
    never_the_answer = ("user", "system", "stream_event", "tool_use", "thinking")

    def __init__(self) -> None:
        super().__init__()
        self._result: _Result | None = None
        self._tool_calls: dict[str, tuple[str, str]] = {}
        self._reply = ""
        self._earlier_replies = 0
        self._this_reply = Tokens()
        self._usage_limit: _RateLimit | None = None
        self._last_text = ""
        self._started_with: str | None = None
        self._error_code: str | None = None
        self._denied_calls: set[str] = set()
        self.denied: int = 0

    def read(self, message: dict[str, Any]) -> Iterator[Step]:
        own = not message.get("parent_tool_use_id")
        match convert(message, Typed).type:
            case "assistant":
                if own:
                    self._error_code = convert(message.get("error"), str | None)
                yield from self._assistant(convert(message.get("message"), _Message), own=own)
            case "user":
                for block in convert(message.get("message"), _Message).blocks:
                    if block.type == "tool_result":
                        yield self._tool_result(block, own=own)
            case "stream_event":
                event = convert(message.get("event"), _Progress)
                if event.type == "message_delta":
                    self._count(evolve(self._this_reply, output=event.usage.tokens.output))
            case "system" if message.get("subtype") in _SYSTEM:
                self._system(message)
                yield Step("system", message["subtype"])
            case "rate_limit_event":
                limit = convert(message.get("rate_limit_info"), _RateLimit)
                self._usage_limit = limit if limit.status == "rejected" else None
                yield Step("rate_limit_event")
            case "result":
                result = self._finish(message)
                yield Step("result", status="failed" if result.failed else "completed")
            case "system":
                pass  # progress notes, which would crowd everything else out of the stored events
            case _:
                yield Step("other")

    def steps_in(self, message: dict[str, Any]) -> Iterator[TrajectoryStep]:
        kind, by_subagent = message["type"], bool(message.get("parent_tool_use_id"))
        if kind in ("assistant", "user"):
            said = convert(message["message"], _Message)
            is_the_models = kind == "assistant" and said.model != "<synthetic>"
            if is_the_models:
                yield TrajectoryStep(kind="request", id=said.id, model=said.model)
            blocks = said.blocks or [_Block(type="text", text=text_in(said.content or ""))]
            steps = (_step_of(block, is_the_models=is_the_models) for block in blocks)
            yield from (evolve(step, by_subagent=by_subagent) for step in steps if step)
        elif kind == "stream_event" and message["event"]["type"] == "message_delta":
            # Only here is the count of output more than a placeholder.
            yield TrajectoryStep(kind="request", id=self._reply, tokens=self._this_reply)
        elif message.get("subtype") == "permission_denied":
            call = convert(message.get("tool_use_id"), str | None)
            yield TrajectoryStep(kind="tool", id=call, status="declined")

    def ending(self, exit_code: int | None) -> Ending | ProviderError:
        if (result := self._result) is None:
            if self.answer_lost and exit_code == 0:
                return Ending("finished")
            return Ending("runtime", f"Claude Code {exited(exit_code)} with no result")
        said = result.result or "; ".join(result.errors) or str(result.error or result.subtype)
        if result.stop_reason == "refusal":
            return ProviderError(said, codes=("refusal",))
        if exit_code == 0 and not result.failed:
            return Ending("finished")
        if result.terminal_reason == "max_turns":
            return Ending("requests", "used up its requests_per_call")
        if result.terminal_reason == "budget_exhausted":
            return Ending("tokens", "used up its --max-budget-usd")
        if result.terminal_reason in _OF_THE_PROVIDER or result.api_error_status:
            code = _OF_THE_PROVIDER.get(result.terminal_reason or "") or self._error_code
            if self._usage_limit:
                code = "usage_limit_reached"
            if self._usage_limit and self._usage_limit.resetsAt:
                reset = datetime.fromtimestamp(self._usage_limit.resetsAt, UTC)
                said = f"the usage limit resets at {reset:%Y-%m-%d %H:%M %Z}: {said}"
            return ProviderError(said, result.api_error_status, (code,) if code else ())
        return Ending(
            "runtime", f"Claude Code {exited(exit_code)}: {result.terminal_reason}: {said}"
        )

    def _system(self, message: dict[str, Any]) -> None:
        self.retrying = message["subtype"] == "api_retry"
        if message["subtype"] == "init":
            self._started_with = convert(message.get("model"), str | None)
            servers = convert(message.get("mcp_servers") or (), tuple[_Server, ...])
            self.failed_servers = [server.name for server in servers if server.status == "failed"]
        elif message["subtype"] == "permission_denied":
            self.denied += 1
            if (call := convert(message.get("tool_use_id"), str | None)) in self._tool_calls:
                self._denied_calls.add(str(call))

    def _assistant(self, message: _Message, *, own: bool) -> Iterator[Step]:
        if message.model == "<synthetic>":
            yield Step("assistant", "synthetic")
            return
        self.retrying = False
        if own:
            self.over = False
            self.note_model(message.model)
        elif len(self.helper_models) < 16:
            self.helper_models[message.model[:200]] = None
        # Every block of one reply is an event of its own, with the same id and usage.
        is_new = message.id != self._reply
        if is_new:
            self._reply = message.id
            self.note_id(message.id)
            self._earlier_replies += self._this_reply.total
            self._count(message.usage.tokens)
        for block in message.blocks:
            command = None
            if own and block.text:
                self._last_text, self.answer_lost = block.text, False
            if block.type == "tool_use" and len(self._tool_calls) < OPEN_TOOL_CALLS:
                stated = map(block.input.get, ("file_path", "command", "skill"))
                subject = str(next(filter(None, stated), ""))
                self._tool_calls[block.id] = block.name, subject[:20_000]
                command = subject if block.name == "Bash" else None
            yield Step(
                "assistant", label(block.type, _BLOCKS), command=command, delivers=is_new and own
            )

    def _count(self, reply: Tokens) -> None:
        self._this_reply = reply
        self.tokens_at_least = self._earlier_replies + reply.total

    def _tool_result(self, block: _Block, *, own: bool) -> Step:
        tool, subject = self._tool_calls.pop(block.tool_use_id, ("", ""))
        status = "failed" if block.is_error else "completed"
        if block.tool_use_id in self._denied_calls:
            self._denied_calls.remove(block.tool_use_id)
            status = "declined"
        text = block.content if isinstance(block.content, str) else None
        exit_code = None if block.is_error else 0
        result = partial(Step, "tool_result", label(tool, _TOOLS), status, exit_code=exit_code)
        possible_read = partial(result, awaits_delivery=True, by_subagent=not own)
        if tool == "Bash":
            output = "" if text == _NO_OUTPUT else text
            return possible_read(command=subject, output=output, rule="claude-bash-v1")
        if tool == "Read":
            output = _without_line_numbers(text) if text else text
            return possible_read(opened=subject, output=output, rule="claude-read-v1")
        if tool == "Glob" and own:
            return result(tool=tool, output=text, lists=True)
        return result(tool=tool, skill=subject if tool == "Skill" else None)

    def _finish(self, message: dict[str, Any]) -> _Result:
        self.over = True
        self._result = result = convert(message, _Result)
        self.denied = max(self.denied, len(result.permission_denials))
        self.usd_estimate = result.total_cost_usd
        if (session := message.get("session_id")) not in self.ids:
            self.note_id(session)
        self.answer = None
        if not result.failed:
            structured = result.structured_output
            stated = result.result if structured is None else json.dumps(structured)
            self.answer = stated or self._last_text
            if stated:
                self.answer_lost = False
        # `usage` can omit the last reply, and `modelUsage` does not.
        by_model = {
            model[:200]: Tokens.with_cache_apart(*msgspec.structs.astuple(used))
            for model, used in convert(message.get("modelUsage"), dict[str, _ModelUsage]).items()
        }
        total = sum(by_model.values(), Tokens())
        writes = convert(message.get("usage") or {}, _Usage).cache_creation or _CacheWrites()
        self.tokens = None
        if total.total or not self.models:  # zeros are true only if no model ever replied
            self.tokens = evolve(total, cache_write_1h=writes.ephemeral_1h_input_tokens)
        self.tokens_at_least = max(self.tokens_at_least, total.total)
        self._note_helpers(by_model)
        return result

    def _note_helpers(self, by_model: Mapping[str, Tokens]) -> None:
        """`modelUsage` has the names asked for, and alone shows a model that did a side task."""
        if len(by_model) == 1 and not self.helper_models:
            if not self.models:
                self.note_model(*by_model)
            return
        own = (*self.models, *filter(None, [self._started_with]))
        for model, used in list(by_model.items())[:16]:
            if not any(same_model(model, name) for name in own):
                self.tokens_by_helper[model] = used
                if not any(same_model(model, name) for name in self.helper_models):
                    self.helper_models[model] = None


def _step_of(block: _Block, *, is_the_models: bool) -> TrajectoryStep | None:
    if block.type == "tool_use":
        return tool_call(block.id, block.name, block.input, edits=block.name in _EDITING_TOOLS)
    if block.type == "tool_result":
        output = text_in(block.content)
        failed = re.match(r"Exit code (\d{1,9})\b", output) if block.is_error else None
        return TrajectoryStep(
            kind="tool",
            id=block.tool_use_id,
            status="failed" if block.is_error else "completed",
            exit_code=int(failed[1]) if failed else None,
            output=output,
        )
    if block.thinking:
        return TrajectoryStep(kind="reasoning", text=block.thinking)
    if block.text:
        return TrajectoryStep(kind="message" if is_the_models else "notice", text=block.text)
    return None


def _without_line_numbers(text: str) -> str | None:
    if text.startswith(_EMPTY_FILE):
        return ""
    lines = [line.partition("\t") for line in text.split("\n")]
    if not all(number.isdecimal() and tab for number, tab, _ in lines):
        return None
    return "\n".join(line for _, _, line in lines)
