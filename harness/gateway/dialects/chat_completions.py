"""OpenAI's Chat Completions API, which most other providers speak too."""

from collections.abc import Iterator, Sequence

from harness.agents.steps import text_in, tool_call
from harness.gateway.dialects.base import (
    Dialect,
    Json,
    Reply,
    said_steps,
    table,
    tables,
    text,
    texts,
    tool_result,
)
from harness.gateway.errors import error_in
from harness.records.trajectory import TrajectoryStep

_FAILURES = (
    "error",
    "network_error",
    "insufficient_system_resource",
    "content_filter",
    "model_context_window_exceeded",
)


class ChatCompletions(Dialect):
    name = "chat"
    cap_keys = ("max_completion_tokens", "max_tokens")
    server_side = (
        "web_search_options",
        "search_settings",
        "search_parameters",
        "plugins",
        "models",
        "preset",
    )
    client_tools = ("function", "custom")
    names_route = True

    def cap_key(self, host: str) -> str:
        # OpenAI's reasoning models reject the old name, and Ollama ignores the new one.
        return self.cap_keys[not host.endswith(("api.openai.com", ".azure.com"))]

    def additions(self, body: Json) -> Json:
        options = table(body.get("stream_options"))
        if body.get("stream") and not options.get("include_usage"):
            return {"stream_options": options | {"include_usage": True}}
        return {}

    def asking(self, instructions: str, message: str) -> Json:
        turns = (("system", instructions), ("user", message))
        return {"messages": [{"role": role, "content": content} for role, content in turns]}

    def shaped(self, schema: Json) -> Json:
        form = {"name": "reply", "strict": True, "schema": schema}
        return {"response_format": {"type": "json_schema", "json_schema": form}}

    def said(self, reply: Json) -> str:
        messages = (table(choice.get("message")) for choice in tables(reply.get("choices"))[:1])
        return "".join(texts(message.get("content"), "text") for message in messages)

    def steps_of_reply(self, events: Sequence[Json]) -> Iterator[TrajectoryStep]:
        choices = (
            c for event in events for c in tables(event.get("choices")) if not c.get("index")
        )
        pieces = [table(choice.get("delta") or choice.get("message")) for choice in choices]
        thoughts = (piece.get("reasoning_content") or piece.get("reasoning") for piece in pieces)
        yield from said_steps("reasoning", "".join(map(text, thoughts)))
        yield from said_steps("message", "".join(texts(p.get("content"), "text") for p in pieces))
        calls: dict[str, list[Json]] = {}
        for part in (part for piece in pieces for part in tables(piece.get("tool_calls"))):
            key = str(part.get("index", part.get("id")))
            calls.setdefault(key, []).append(table(part.get("function")) | {"id": part.get("id")})
        for parts in calls.values():
            arguments = "".join(text(part.get("arguments")) for part in parts)
            yield tool_call(text(parts[0]["id"]), text(parts[0].get("name")), arguments)

    def steps_of_item(self, item: Json) -> Iterator[TrajectoryStep]:
        if item.get("role") == "tool":
            yield tool_result(item.get("tool_call_id"), item.get("content"))
        else:
            yield from said_steps("notice", text_in(item.get("content")))

    def take(self, reply: Reply, event: Json, *, streamed: bool) -> None:
        reply.note_origin(event)
        choices = tables(event.get("choices"))
        for choice in choices:
            said = table(choice.get("delta") or choice.get("message"))
            reason = choice.get("finish_reason")
            reply.has_output |= any(value for key, value in said.items() if key != "role")
            reply.complete |= bool(reason)
            reply.capped |= reason in ("length", "model_length")
            if error := choice.get("error"):
                reply.error = error_in(error)
            if said.get("refusal") or reason in _FAILURES:
                reply.stopped_for("refusal" if said.get("refusal") else text(reason))
        reply.complete |= not streamed
        # Some servers send a running count, which is final only at the end.
        usage = table(event.get("usage") or table(event.get("x_groq")).get("usage"))
        if usage and (reply.complete or reply.error or not choices):
            reply.note_usage(usage, "prompt_tokens", "completion_tokens")
