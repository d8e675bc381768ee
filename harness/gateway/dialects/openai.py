"""OpenAI's two APIs: Responses and Chat Completions."""

from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from harness.agents.steps import text_in, tool_call
from harness.gateway.errors import error_in
from harness.gateway.wire import (
    Json,
    JudgesDialect,
    Reply,
    said_steps,
    table,
    tables,
    text,
    texts,
    tool_result,
)
from harness.records.plan import Provider
from harness.records.trajectory import TrajectoryStep

# These only announce what follows.
_RESPONSE_OPENING = (
    *("response.created", "response.in_progress", "response.queued", "keepalive"),
    *("response.output_item.added", "response.content_part.added"),
    "response.reasoning_summary_part.added",
)
_OF_AN_EMPTY_ITEM = ("id", "type", "status", "role", "phase")
_RESPONSE_ENDS = ("response.completed", "response.incomplete", "response.failed")


class Responses(JudgesDialect):
    """OpenAI's Responses API."""

    name = "responses"
    path = "/responses"
    history_key = "input"
    cap_keys = ("max_output_tokens",)
    server_side = ("previous_response_id", "conversation", "prompt", "background", "plugins")
    client_tools = ("function", "custom", "namespace", "local_shell", "apply_patch")

    def asking(self, instructions: str, message: str) -> Json:
        return {"instructions": instructions, "input": message, "store": False}

    def shaped(self, schema: Json) -> Json:
        form = {"type": "json_schema", "name": "reply", "strict": True, "schema": schema}
        return {"text": {"format": form}}

    def said(self, reply: Json) -> str:
        items = tables(reply.get("output"))
        return "".join(texts(item.get("content"), "output_text") for item in items)

    def steps_of_reply(self, events: Sequence[Json]) -> Iterator[TrajectoryStep]:
        done = [
            table(e.get("item")) for e in events if e.get("type") == "response.output_item.done"
        ]
        last = events[-1] if events else {}
        response = table(last.get("response")) or last
        for item in done or tables(response.get("output")):
            kind = text(item.get("type"))
            if kind.endswith("_call"):
                given = item.get("arguments") or item.get("input") or item.get("action")
                yield tool_call(text(item.get("call_id")), text(item.get("name")) or kind, given)
            elif kind == "reasoning":
                thought = item.get("content") or item.get("summary")
                yield from said_steps("reasoning", text_in(thought))
            else:
                yield from said_steps("message", texts(item.get("content"), "output_text"))

    def steps_of_item(self, item: Json) -> Iterator[TrajectoryStep]:
        if "output" in item:
            yield tool_result(item.get("call_id"), item["output"])
        else:
            yield from said_steps("notice", text_in(item.get("content")))

    def take(self, reply: Reply, event: Json, *, streamed: bool) -> None:
        kind, response = event.get("type"), table(event.get("response")) if streamed else event
        reply.note_origin(response)
        if streamed and (kind == "error" or event.get("error")):
            reply.error = error_in(event)
        elif streamed and kind not in _RESPONSE_ENDS:
            reply.has_output |= kind not in _RESPONSE_OPENING
        else:
            self._end(reply, response)

    def _end(self, reply: Reply, response: Json) -> None:
        output, why = tables(response.get("output")), table(response.get("incomplete_details"))
        reply.complete = True
        reply.has_output |= any(
            item[key] for item in output for key in item if key not in _OF_AN_EMPTY_ITEM
        )
        reply.capped = why.get("reason") == "max_output_tokens"
        parts = (part for item in output for part in tables(item.get("content")))
        if any(part.get("type") == "refusal" for part in parts):
            reply.stopped_for("refusal")
        elif response.get("status") in ("failed", "incomplete") and not reply.capped:
            reply.stopped_for(text(why.get("reason")) or "no stated reason")
        if usage := table(response.get("usage")):
            reply.note_usage(usage, "input_tokens", "output_tokens")


_CHAT_FAILURES = (
    "error",
    "network_error",
    "insufficient_system_resource",
    "content_filter",
    "model_context_window_exceeded",
)


class ChatCompletions(JudgesDialect):
    """OpenAI's Chat Completions API, which most other providers speak too."""

    name = "chat"
    path = "/chat/completions"
    cap_keys = ("max_completion_tokens", "max_tokens")
    server_side = ("web_search_options", "search_settings", "search_parameters", "plugins")
    client_tools = ("function", "custom")
    names_route = True

    def cap_key(self, provider: Provider) -> str:
        # OpenAI's reasoning models reject the old name, and Ollama ignores the new one.
        is_azure = (urlsplit(provider.url).hostname or "").endswith(".azure.com")
        return "max_completion_tokens" if is_azure or provider.service == "openai" else "max_tokens"

    def additions(self, body: Json) -> Json:
        options = table(body.get("stream_options"))
        # OpenRouter's clients have a way of their own to ask for it.
        asks_for_usage = options.get("include_usage") or table(body.get("usage")).get("include")
        if body.get("stream") and not asks_for_usage:
            return {"stream_options": options | {"include_usage": True}}
        return {}

    def asking(self, instructions: str, message: str) -> Json:
        system = {"role": "system", "content": instructions}
        return {"messages": [system, {"role": "user", "content": message}]}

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
            if said.get("refusal") or reason in _CHAT_FAILURES:
                reply.stopped_for("refusal" if said.get("refusal") else text(reason))
        reply.complete |= not streamed
        # Some servers send a running count, which is final only at the end.
        usage = table(event.get("usage") or table(event.get("x_groq")).get("usage"))
        if usage and (reply.complete or reply.error or not choices):
            reply.note_usage(usage, "prompt_tokens", "completion_tokens")
