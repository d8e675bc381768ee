"""OpenAI's Responses API."""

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

# These only announce what follows.
_OPENING = (
    *("response.created", "response.in_progress", "response.queued", "keepalive"),
    *("response.output_item.added", "response.content_part.added"),
    "response.reasoning_summary_part.added",
)
_OF_AN_EMPTY_ITEM = ("id", "type", "status", "role", "phase")
_LAST = ("response.completed", "response.incomplete", "response.failed")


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
        "models",
        "preset",
    )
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
        last = table(events[-1].get("response")) or events[-1] if events else {}
        for item in done or tables(last.get("output")):
            kind = text(item.get("type"))
            if kind.endswith("_call"):
                given = item.get("arguments") or item.get("input") or item.get("action")
                yield tool_call(text(item.get("call_id")), text(item.get("name")) or kind, given)
            elif kind == "reasoning":
                yield from said_steps(
                    "reasoning", text_in(item.get("content") or item.get("summary"))
                )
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
        elif streamed and kind not in _LAST:
            reply.has_output |= kind not in _OPENING
        else:
            self._end(reply, response)

    def _end(self, reply: Reply, response: Json) -> None:
        output, why = tables(response.get("output")), table(response.get("incomplete_details"))
        reply.complete = True
        reply.has_output |= any(
            item[key] for item in output for key in item if key not in _OF_AN_EMPTY_ITEM
        )
        reply.capped = why.get("reason") == "max_output_tokens"
        if any(
            part.get("type") == "refusal" for item in output for part in tables(item.get("content"))
        ):
            reply.stopped_for("refusal")
        elif response.get("status") in ("failed", "incomplete") and not reply.capped:
            reply.stopped_for(text(why.get("reason")) or "no stated reason")
        if usage := table(response.get("usage")):
            reply.note_usage(usage, "input_tokens", "output_tokens")
