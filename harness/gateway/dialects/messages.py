"""Anthropic's Messages API, which Bedrock and Vertex serve too."""

from collections.abc import Iterator, Sequence

from attrs import evolve

from harness.agents.steps import tool_call
from harness.gateway.wire import (
    Json,
    JudgesDialect,
    Reply,
    count,
    dearer_tiers_in,
    said_steps,
    table,
    tables,
    text,
    texts,
    thinking_budget,
    tool_result,
)
from harness.records.plan import Provider
from harness.records.rows import Tokens
from harness.records.trajectory import TrajectoryStep

_MESSAGE_OPENING = ("message_start", "content_block_start", "ping", "error")
_MESSAGE_FAILURES = ("refusal", "model_context_window_exceeded")


class Messages(JudgesDialect):
    name = "messages"
    path = "/messages"
    cap_keys = ("max_tokens",)
    server_side = ("mcp_servers", "container", "thread", "compaction", "fallbacks")
    client_tools = ("custom", "bash_", "text_editor_", "memory_")
    refusal_status = 402  # a runtime may answer a 400 by trying other forms of the request

    def effort(self, body: Json) -> str | None:
        thinking = table(body.get("thinking"))
        stated = text(table(body.get("output_config")).get("effort"))
        return stated or thinking_budget(thinking.get("budget_tokens"))

    def with_cap(self, body: Json, cap: int, provider: Provider) -> Json:
        thinking = table(body.get("thinking"))
        if count(thinking.get("budget_tokens")) >= cap:  # the API wants it below the cap
            body = body | {"thinking": thinking | {"budget_tokens": cap - 1}}
        return super().with_cap(body, cap, provider)

    def addressed(self, base: str, token: str) -> tuple[str, dict[str, str]]:
        headers = {"x-api-key": token, "anthropic-version": "2023-06-01"}
        return f"{base.removesuffix('/v1')}/v1{self.path}", headers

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
        yield from results_and_notices(item)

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


def results_and_notices(item: Json) -> Iterator[TrajectoryStep]:
    for block in tables(item.get("content")):
        if block.get("type") == "tool_result":
            content, failed = block.get("content"), block.get("is_error")
            yield tool_result(block.get("tool_use_id"), content, failed=failed)
    yield from said_steps("notice", texts(item.get("content"), "text"))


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
