"""The three wire protocols that the gateway speaks."""

from collections.abc import Iterator, Sequence

from attrs import evolve

from harness.agents.steps import text_in, tool_call
from harness.gateway.errors import error_in
from harness.gateway.wire import (
    Dialect,
    Json,
    Reply,
    count,
    dearer_tiers_in,
    said_steps,
    table,
    tables,
    text,
    texts,
    tool_result,
)
from harness.records.rows import Tokens
from harness.records.trajectory import TrajectoryStep

# These only announce what follows.
_RESPONSE_OPENING = (
    *("response.created", "response.in_progress", "response.queued", "keepalive"),
    *("response.output_item.added", "response.content_part.added"),
    "response.reasoning_summary_part.added",
)
_OF_AN_EMPTY_ITEM = ("id", "type", "status", "role", "phase")
_RESPONSE_ENDS = ("response.completed", "response.incomplete", "response.failed")


class Responses(Dialect):
    """OpenAI's Responses API."""

    name = "responses"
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


class ChatCompletions(Dialect):
    """OpenAI's Chat Completions API, which most other providers speak too."""

    name = "chat"
    cap_keys = ("max_completion_tokens", "max_tokens")
    server_side = ("web_search_options", "search_settings", "search_parameters", "plugins")
    client_tools = ("function", "custom")
    names_route = True

    def cap_key(self, host: str) -> str:
        # OpenAI's reasoning models reject the old name, and Ollama ignores the new one.
        is_openai = host.endswith(("api.openai.com", ".azure.com"))
        return "max_completion_tokens" if is_openai else "max_tokens"

    def additions(self, body: Json) -> Json:
        options = table(body.get("stream_options"))
        if body.get("stream") and not options.get("include_usage"):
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


_MESSAGE_OPENING = ("message_start", "content_block_start", "ping", "error")
_MESSAGE_FAILURES = ("refusal", "model_context_window_exceeded")


class Messages(Dialect):
    """Anthropic's Messages API."""

    name = "messages"
    cap_keys = ("max_tokens",)
    server_side = ("mcp_servers", "container", "thread", "compaction", "fallbacks")
    client_tools = ("custom", "bash_", "text_editor_", "memory_")
    refusal_status = 402  # a runtime may answer a 400 by trying other forms of the request

    def addressed(self, base: str, path: str, token: str) -> tuple[str, dict[str, str]]:
        headers = {"x-api-key": token, "anthropic-version": "2023-06-01"}
        return f"{base.removesuffix('/v1')}/v1{path}", headers

    def asking(self, instructions: str, message: str) -> Json:
        return {"system": instructions, "messages": [{"role": "user", "content": message}]}

    def shaped(self, schema: Json) -> Json:
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}

    def said(self, reply: Json) -> str:
        return texts(reply.get("content"), "text")

    def steps_of_reply(self, events: Sequence[Json]) -> Iterator[TrajectoryStep]:
        # Each block, and then its deltas.
        blocks = [[block] for event in events for block in tables(event.get("content"))]
        for event in events:
            if block := table(event.get("content_block")):
                blocks.append([block])
            elif blocks and event.get("type") == "content_block_delta":
                blocks[-1].append(table(event.get("delta")))
        for parts in blocks:
            thought, said, given = (
                "".join(text(part.get(key)) for part in parts)
                for key in ("thinking", "text", "partial_json")
            )
            yield from said_steps("reasoning", thought)
            yield from said_steps("message", said)
            if (first := parts[0]).get("type") == "tool_use":
                given_whole = given or first.get("input")
                yield tool_call(text(first.get("id")), text(first.get("name")), given_whole)

    def steps_of_item(self, item: Json) -> Iterator[TrajectoryStep]:
        for block in tables(item.get("content")):
            if block.get("type") == "tool_result":
                content, failed = block.get("content"), block.get("is_error")
                yield tool_result(block.get("tool_use_id"), content, failed=failed)
        yield from said_steps("notice", texts(item.get("content"), "text"))

    def take(self, reply: Reply, event: Json, *, streamed: bool) -> None:
        message = table(event.get("message")) or event
        reply.note_origin(message)
        if streamed:
            reply.has_output |= event.get("type") not in _MESSAGE_OPENING
        else:
            reply.has_output |= bool(event.get("content"))
        usage = table(message.get("usage"))
        # Counts in a stream are cumulative, so each replaces the one before.
        reply.partial_usage |= {name: n for name, n in usage.items() if n is not None}
        stop = (table(event.get("delta")) or message).get("stop_reason")
        if streamed and not (event.get("type") == "message_delta" and stop):
            return
        reply.complete, reply.capped = True, stop == "max_tokens"
        if stop in _MESSAGE_FAILURES:
            reply.stopped_for(text(stop))
        if "output_tokens" in usage and "input_tokens" in reply.partial_usage:
            _note_message_usage(reply, reply.partial_usage)


def _note_message_usage(reply: Reply, usage: Json) -> None:
    reply.note_cost(usage)
    reply.tiers = dearer_tiers_in(usage)
    # The top-level counts leave out the further requests that the provider made by itself.
    in_all = sum(map(_message_tokens, tables(usage.get("iterations"))), Tokens())
    reply.tokens = max(_message_tokens(usage), in_all, key=lambda tokens: tokens.total)


def _message_tokens(usage: Json) -> Tokens:
    tokens = Tokens.with_cache_apart(
        count(usage.get("input_tokens")),
        count(usage.get("cache_read_input_tokens")),
        count(usage.get("cache_creation_input_tokens")),
        count(usage.get("output_tokens")),
    )
    for_an_hour = count(table(usage.get("cache_creation")).get("ephemeral_1h_input_tokens"))
    return evolve(tokens, cache_write_1h=for_an_hour)


BY_PATH: dict[str, Dialect] = {
    "/responses": Responses(),
    "/chat/completions": ChatCompletions(),
    "/messages": Messages(),
}
COUNT_TOKENS = "/messages/count_tokens"
