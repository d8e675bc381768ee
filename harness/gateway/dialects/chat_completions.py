"""OpenAI's Chat Completions API, which most other providers speak too."""

from harness.gateway.dialects.base import Dialect, Json, Reply, table, tables, text, texts
from harness.gateway.errors import error_in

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

    def said(self, reply: Json) -> str:
        messages = (table(choice.get("message")) for choice in tables(reply.get("choices"))[:1])
        return "".join(texts(message.get("content"), "text") for message in messages)

    def take(self, reply: Reply, event: Json, *, streamed: bool) -> None:
        reply.note_origin(event)
        choices = tables(event.get("choices"))
        for choice in choices:
            said, reason = (
                table(choice.get("delta") or choice.get("message")),
                choice.get("finish_reason"),
            )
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
