"""The three APIs that the gateway speaks: where each keeps its history, cap and usage."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from attrs import Factory, define
from msgspec import convert

from harness.records.fields import Count
from harness.records.rows import Tokens

Json = dict[str, Any]


@define
class Reply:
    """What has been seen of a provider's reply so far."""

    # Set only once the provider has given its final count.
    tokens: Tokens | None = None
    complete: bool = False
    # The provider stopped sending. If it did not, it was the runtime that left.
    ended: bool = False
    capped: bool = False
    error: str | None = None
    models: dict[str, None] = Factory(dict)
    routes: dict[str, None] = Factory(dict)
    partial_usage: Json = Factory(dict)

    def note_origin(self, body: Json) -> None:
        for key, names in (("model", self.models), ("provider", self.routes)):
            if isinstance(name := body.get(key), str) and name and len(names) < 16:
                names[name[:200]] = None
        if error := body.get("error"):
            self.error = str(error)


class Dialect(ABC):
    name: ClassVar[str]
    history_key: ClassVar[str] = "messages"
    cap_keys: ClassVar[tuple[str, ...]]
    # Keys that make the provider add input of its own.
    server_side: ClassVar[tuple[str, ...]]
    # Tool types that the client runs. Any other is taken to be hosted.
    client_tools: ClassVar[tuple[str, ...]]
    # The status on which the runtimes of this API give up at once.
    refusal_status: ClassVar[int] = 400

    def history(self, body: Json) -> list[Json]:
        items = body.get(self.history_key) or []
        if isinstance(items, str):
            return [{"role": "user", "content": items}]
        return convert(items, list[Json])

    def cap(self, body: Json) -> int | None:
        given = [body[key] for key in self.cap_keys if body.get(key) is not None]
        return max(convert(given, list[Count]), default=None)

    def cap_key(self, host: str) -> str:
        return self.cap_keys[0]

    def hosted_tools(self, body: Json) -> Iterator[str]:
        pending = list(body.get("tools") or [])
        for item in self.history(body):
            pending += item.get("tools") or []
        for tool in pending:
            pending += tool.get("tools") or []  # a namespace
            kind = tool.get("type") or "custom"
            if not kind.startswith(self.client_tools) and tool.get("execution") != "client":
                yield kind

    @abstractmethod
    def take(self, reply: Reply, event: Json, *, streamed: bool) -> None:
        """Fold in one streamed event, or a whole plain reply."""


def _openai_tokens(usage: Json, input_name: str, output_name: str) -> Tokens:
    details = usage.get(f"{input_name}_details") or {}
    counts = {
        "input": usage[input_name],
        "cached": details.get("cached_tokens") or 0,
        "cache_write": details.get("cache_write_tokens") or 0,
        "output": usage[output_name],
    }
    return convert(counts, Tokens)


class Responses(Dialect):
    name = "responses"
    history_key = "input"
    cap_keys = ("max_output_tokens",)
    server_side = (
        "previous_response_id",
        "conversation",
        "prompt",
        "background",
        "plugins",
    )
    client_tools = ("function", "custom", "namespace", "local_shell", "apply_patch")

    def take(self, reply: Reply, event: Json, *, streamed: bool) -> None:
        response = (event.get("response") or {}) if streamed else event
        reply.note_origin(response)
        if event.get("type") == "error":
            reply.error = str(event)
        last = ("response.completed", "response.incomplete", "response.failed")
        if not streamed or event.get("type") in last:
            reply.complete = True
            why = response.get("incomplete_details") or {}
            reply.capped = why.get("reason") == "max_output_tokens"
            if usage := response.get("usage"):
                reply.tokens = _openai_tokens(usage, "input_tokens", "output_tokens")


class ChatCompletions(Dialect):
    name = "chat"
    cap_keys = ("max_completion_tokens", "max_tokens")
    server_side = ("web_search_options", "plugins")
    client_tools = ("function", "custom")

    def cap_key(self, host: str) -> str:
        # OpenAI's reasoning models reject the old name, and Ollama ignores the new one.
        return self.cap_keys[not host.endswith(("api.openai.com", ".azure.com"))]

    def take(self, reply: Reply, event: Json, *, streamed: bool) -> None:
        reply.note_origin(event)
        reasons = {choice.get("finish_reason") for choice in event.get("choices") or []} - {None}
        reply.capped |= "length" in reasons
        reply.complete |= bool(reasons) or not streamed
        # Some servers send a running count, which is final only at the end.
        if (usage := event.get("usage")) and (reply.complete or not event.get("choices")):
            reply.tokens = _openai_tokens(usage, "prompt_tokens", "completion_tokens")


class Messages(Dialect):
    name = "messages"
    cap_keys = ("max_tokens",)
    server_side = ("mcp_servers", "container", "thread", "compaction", "fallbacks")
    client_tools = ("custom", "bash_", "text_editor_", "memory_")
    refusal_status = 402  # a runtime may answer a 400 by trying other forms of the request

    def take(self, reply: Reply, event: Json, *, streamed: bool) -> None:
        message = event.get("message") or event
        reply.note_origin(message)
        usage = message.get("usage") or {}
        # Counts in a stream are cumulative, so each replaces the one before.
        reply.partial_usage |= {name: n for name, n in usage.items() if n is not None}
        stop = (event.get("delta") or message).get("stop_reason")
        if not streamed or (event.get("type") == "message_delta" and stop):
            reply.complete, reply.capped = True, stop == "max_tokens"
            if "output_tokens" in usage and "input_tokens" in reply.partial_usage:
                names = (
                    "input_tokens",
                    "cache_read_input_tokens",
                    "cache_creation_input_tokens",
                    "output_tokens",
                )
                counts = convert([reply.partial_usage.get(name, 0) for name in names], list[Count])
                reply.tokens = Tokens.with_cache_apart(*counts)


BY_PATH: dict[str, Dialect] = {
    "/responses": Responses(),
    "/chat/completions": ChatCompletions(),
    "/messages": Messages(),
}
COUNT_TOKENS = "/messages/count_tokens"
