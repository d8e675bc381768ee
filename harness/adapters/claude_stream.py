"""Claude Code's `stream-json` output."""

import json
from collections.abc import Iterator
from typing import Any

from attrs import Factory, frozen
from msgspec import convert

from harness.adapters.base import Step, Stream, exited, label, provider_failure
from harness.records.fields import Amount, Count
from harness.records.rows import Ending, Tokens

_SYSTEM = ("init", "api_retry", "permission_denied", "compact_boundary")
_BLOCKS = ("text", "thinking", "redacted_thinking", "tool_use")
_TOOLS = ("Read", "Bash", "Write", "Edit", "Glob", "Grep", "Skill", "StructuredOutput")
_NO_OUTPUT = "(Bash completed with no output)"
_EMPTY_FILE = "<system-reminder>Warning: the file exists but the contents are empty."
_OPEN_TOOL_CALLS = 1_000


@frozen(kw_only=True)
class AnthropicUsage:
    """The Messages API leaves both cache counts out of `input_tokens`."""

    input_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    output_tokens: Count | None = None

    @property
    def tokens(self) -> Tokens:
        cached, written = self.cache_read_input_tokens or 0, self.cache_creation_input_tokens or 0
        return Tokens(
            input=(self.input_tokens or 0) + cached + written,
            cached=cached,
            cache_write=written,
            output=self.output_tokens or 0,
        )


@frozen(kw_only=True)
class _Block:
    type: str
    id: str = ""
    name: str = ""
    input: dict[str, Any] = Factory(dict)
    tool_use_id: str = ""
    content: Any = None
    is_error: bool | None = None


@frozen(kw_only=True)
class _Message:
    id: str = ""
    model: str = ""
    content: str | tuple[_Block, ...] = ()
    usage: AnthropicUsage = AnthropicUsage()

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


class ClaudeStream(Stream):
    def __init__(self) -> None:
        super().__init__()
        self._result: _Result | None = None
        self._tool_calls: dict[str, tuple[str, str]] = {}
        self._reply = ""
        self._earlier_replies = 0
        self._this_reply = Tokens()
        self._out_of_quota = False

    def read(self, message: dict[str, Any]) -> Iterator[Step]:
        # A sub-agent's reads never reach the model that answers.
        own = not message.get("parent_tool_use_id")
        match message["type"]:
            case "assistant":
                yield from self._assistant(convert(message["message"], _Message), own=own)
            case "user":
                blocks = convert(message["message"], _Message).blocks
                yield from (
                    self._tool_result(b, own=own) for b in blocks if b.type == "tool_result"
                )
            case "stream_event" if message["event"]["type"] == "message_delta":
                output = convert(message["event"]["usage"], AnthropicUsage).tokens.output
                self._count(Tokens(input=self._this_reply.input, output=output))
            case "system" if message["subtype"] in _SYSTEM:
                self.retrying = message["subtype"] == "api_retry"
                yield Step("system", message["subtype"])
            case "rate_limit_event":
                self._out_of_quota = message["rate_limit_info"]["status"] == "rejected"
                yield Step("rate_limit_event")
            case "result":
                self._finish(message)
                yield Step("result", status="failed" if message["is_error"] else "completed")
            case "stream_event" | "system":
                pass  # progress notes, which would crowd everything else out of the stored events
            case _:
                yield Step("other")

    def ending(self, exit_code: int | None) -> Ending:
        if (result := self._result) is None:
            return Ending("runtime", f"Claude Code {exited(exit_code)} with no result")
        if exit_code == 0 and not result.is_error and result.terminal_reason == "completed":
            return Ending("finished")
        said = result.result or "; ".join(result.errors) or result.subtype
        match result.terminal_reason:
            case "max_turns":
                return Ending("requests", "used up its requests_per_call")
            case "budget_exhausted":
                return Ending("tokens", "used up its --max-budget-usd")
            case "api_error":
                return Ending("quota", said) if self._out_of_quota else provider_failure(said)
        return Ending(
            "runtime", f"Claude Code {exited(exit_code)}: {result.terminal_reason}: {said}"
        )

    def _assistant(self, message: _Message, *, own: bool) -> Iterator[Step]:
        if message.model == "<synthetic>":
            yield Step("assistant", "synthetic")
            return
        self.retrying = False
        self.note_model(message.model)
        # Every block of one reply is an event of its own, with the same id and usage.
        is_new = message.id != self._reply
        if is_new:
            self._reply = message.id
            self._earlier_replies += self._this_reply.total
            self._count(message.usage.tokens)
        for block in message.blocks:
            command = None
            if block.type == "tool_use" and len(self._tool_calls) < _OPEN_TOOL_CALLS:
                subject = str(block.input.get("file_path") or block.input.get("command") or "")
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
        labels = "tool_result", label(tool, _TOOLS), "failed" if block.is_error else "completed"
        text = block.content if isinstance(block.content, str) and own else None
        exit_code = None if block.is_error else 0
        if tool == "Bash":
            return Step(
                *labels,
                command=subject,
                exit_code=exit_code,
                output="" if text == _NO_OUTPUT else text,
                rule="claude-bash-v1",
                awaits_delivery=True,
            )
        if tool == "Read":
            return Step(
                *labels,
                opened=subject,
                exit_code=exit_code,
                output=text and _without_line_numbers(text),
                rule="claude-read-v1",
                awaits_delivery=True,
            )
        return Step(*labels, exit_code=exit_code, output=text if tool == "Glob" else None)

    def _finish(self, message: dict[str, Any]) -> None:
        self.over = True
        self._result = result = convert(message, _Result)
        self.usd_estimate = result.total_cost_usd
        if not result.is_error:
            structured = result.structured_output
            self.answer = result.result if structured is None else json.dumps(structured)
        # `usage` can omit the last reply, and `modelUsage` does not.
        total = Tokens()
        for used in message["modelUsage"].values():
            counts = {
                "input_tokens": used["inputTokens"],
                "cache_read_input_tokens": used["cacheReadInputTokens"],
                "cache_creation_input_tokens": used["cacheCreationInputTokens"],
                "output_tokens": used["outputTokens"],
            }
            total += convert(counts, AnthropicUsage).tokens
        # Zeros are true only if no model ever replied.
        self.tokens = total if total.total or not self.models else None
        self.tokens_at_least = max(self.tokens_at_least, total.total)


def _without_line_numbers(text: str) -> str | None:
    if text.startswith(_EMPTY_FILE):
        return ""
    lines = [line.partition("\t") for line in text.split("\n")]
    if not all(number.isdecimal() and tab for number, tab, _ in lines):
        return None
    return "\n".join(line for _, _, line in lines)
