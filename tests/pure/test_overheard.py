"""The agents whose evidence comes from the gateway, Google's API, and the bounds on requests."""

import base64
import json
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import ValidationError

from harness.agents import agent_named
from harness.agents.evidence.trace import Trace
from harness.agents.steps import StepRecorder
from harness.base.scrub import Scrubber
from harness.gateway.bounds import Bounds, shape_of, why_unbounded
from harness.gateway.dialects import CHAT, GOOGLE, MESSAGES, RESPONSES, route_of
from harness.gateway.errors import ending_for
from harness.gateway.evidence import settings_in
from harness.gateway.models import most_output
from harness.gateway.wire import Reply
from harness.records.plan import Provider
from harness.records.rows import Tokens
from support import shared


def follow(adapter, messages):
    stream, steps, recorder = agent_named(adapter).stream(), [], StepRecorder(Scrubber())
    runtime = SimpleNamespace(settings={})
    task = SimpleNamespace(runtime=runtime, provider=None, servers=(), prompt=b"?", model=None)
    stdin = SimpleNamespace(write=len, close=list)
    stream.begin(stdin, task, SimpleNamespace(room="/room"))
    trace = Trace(stream, steps.append, recorder.add)
    trace.feed("".join(json.dumps(message) + "\n" for message in messages).encode())
    trace.finish()
    return stream, steps, recorder.trajectory(from_gateway=False).steps


def recorded(name):
    lines = shared(f"outside/recordings/{name}.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))


@pytest.mark.parametrize("name", ["claude", "codex", "copilot"])
def test_a_real_agents_conversation_gives_its_answer_its_read_and_its_failed_command(name):
    heard = [one["message"] for one in recorded(f"{name}-acp") if one["direction"] == "incoming"]
    # Its client numbered its requests from 0.
    heard = [one | {"id": one["id"] + 1} if "result" in one else one for one in heard]
    stream, steps, _ = follow("acp", heard)
    read, ran = (step for step in steps if step.type == "tool_call")
    assert (stream.answer, stream.ending(0).cause) == ("Done.", "finished")
    assert (read.opened or read.command).endswith("a.txt")
    assert (ran.command, ran.status, ran.exit_code) == ('printf "  x\\n"; exit 3', "failed", 3)


def test_the_real_streams_of_gemini_cli_and_copilot():
    for name in ("gemini", "copilot"):
        stream, *_ = follow(name, recorded(f"{name}-stream"))
        assert (stream.answer, stream.ending(0).cause) == ("Done.", "finished")
        assert stream.ending(1).cause == "runtime"
        assert follow(name, recorded(f"{name}-stream")[:-1])[0].ending(0).cause == "runtime"
    assert ending_for(follow("gemini", recorded("gemini-quota"))[0].ending(173)).cause == "quota"


def shapes(keys, words):
    leaves = st.none() | st.booleans() | st.integers(-1, 3) | st.sampled_from(words.split())
    names = st.sampled_from(keys.split())
    inner = st.recursive(
        leaves,
        lambda one: st.lists(one, max_size=2) | st.dictionaries(names, one, max_size=4),
        max_leaves=10,
    )
    return st.dictionaries(names, inner, max_size=5)


FIELDS = shapes(
    """type data content role status error message toolCallId toolName arguments result success
    shellExecution exitCode servers name kind rawInput rawOutput locations path command title
    options optionId protocolVersion agentCapabilities sessionId configOptions stopReason""",
    "message result assistant completed failed read execute edit view bash allow_once diff",
)
KINDS = ("message", "result", "error", "tool.execution_start", "tool.execution_complete")
UPDATES = ("tool_call", "tool_call_update", "agent_message_chunk")
MESSAGES_OF_ANY_SHAPE = st.one_of(
    st.builds(lambda kind, a: a | {"type": kind, "data": a}, st.sampled_from(KINDS), FIELDS),
    st.builds(
        lambda n, a: {"id": n, "result": {"protocolVersion": 1} | a}, st.integers(1, 3), FIELDS
    ),
    st.builds(lambda a: {"id": 1, "method": "session/request_permission", "params": a}, FIELDS),
    st.builds(
        lambda kind, a: {
            "method": "session/update",
            "params": {"update": a | {"sessionUpdate": kind}},
        },
        st.sampled_from(UPDATES),
        FIELDS,
    ),
)


@pytest.mark.parametrize("adapter", ["acp", "gemini", "copilot"])
@settings(max_examples=150)
@given(st.lists(MESSAGES_OF_ANY_SHAPE, max_size=5))
def test_output_of_any_shape_is_no_bug_and_gives_no_usage(adapter, messages):
    stream, *_ = follow(adapter, messages)
    assert stream.tokens is None
    assert getattr(stream.ending(1), "cause", None) != "finished"


@settings(max_examples=200)
@given(
    shapes(
        """contents parts text functionCall functionResponse response name args inlineData mimeType
        data tools functionDeclarations generationConfig generation_config maxOutputTokens role
        thinkingConfig candidates content finishReason usageMetadata promptTokenCount""",
        "model user STOP image/png application/pdf",
    )
)
def test_a_google_request_or_reply_of_any_shape_is_read_or_refused(body):
    list(GOOGLE.steps_of_reply([body]))
    with suppress(ValidationError):
        GOOGLE.take(Reply(), body, streamed=True)
    with suppress(ValidationError):
        capped = GOOGLE.with_cap(body, 7, Provider(url="http://a"))
        why_unbounded(GOOGLE, capped, "m")
        [step for turn in GOOGLE.history(capped) for step in GOOGLE.steps_of_item(turn)]
        assert settings_in(GOOGLE, capped).cap == 7


def test_googles_thinking_counts_as_output_and_only_the_last_count_is_final():
    reply, usage = Reply(), {"promptTokenCount": 100, "cachedContentTokenCount": 40}
    piece = {"content": {"parts": [{"text": "a"}]}}
    GOOGLE.take(reply, {"candidates": [piece], "usageMetadata": usage}, streamed=True)
    assert (reply.has_output, reply.tokens) == (True, None)
    usage |= {"candidatesTokenCount": 10, "thoughtsTokenCount": 5, "totalTokenCount": 115}
    last = {"candidates": [{"finishReason": "MAX_TOKENS"}], "usageMetadata": usage}
    GOOGLE.take(reply, last, streamed=True)
    assert (reply.tokens, reply.capped) == (Tokens(input=100, cached=40, output=15), True)


def with_part(part):
    return {"contents": [{"role": "user", "parts": [part]}]}


@pytest.mark.parametrize(
    "body",
    [
        {"tools": [{"googleSearch": {}}]},
        {"tools": {"url_context": {}}},
        {"cachedContent": "cachedContents/1"},
        with_part({"file_data": {"fileUri": "https://example.com/a.mp4"}}),
        with_part({"inlineData": {"mimeType": "video/mp4", "data": "AAAA"}}),
    ],
)
def test_what_google_adds_by_itself_has_no_bound(body):
    assert why_unbounded(GOOGLE, body, "m")


DAMAGED = base64.b64encode(b"%PDF-1.4 " + bytes(100)).decode()
PDF, PNG = f"data:application/pdf;base64,{DAMAGED}", f"data:image/png;base64,{'A' * 900_000}"


@pytest.mark.parametrize(
    ("dialect", "body", "tokens"),
    [
        (RESPONSES, {"input": [{"content": [{"type": "input_file", "file_data": PDF}]}]}, 20_000),
        (CHAT, {"messages": [{"content": [{"type": "file", "file": {"file_data": PDF}}]}]}, 20_000),
        (
            GOOGLE,
            with_part({"inlineData": {"mimeType": "application/pdf", "data": DAMAGED}}),
            20_000,
        ),
        (
            CHAT,
            {"messages": [{"content": [{"type": "image_url", "image_url": {"url": PNG}}]}]},
            6_000,
        ),
    ],
)
def test_an_image_or_a_pdf_is_reserved_for_by_what_it_shows(dialect, body, tokens):
    assert why_unbounded(dialect, body, "m") is None
    bound = Bounds().of(dialect, body, shape_of(dialect, body), json.dumps(body).encode())
    assert tokens < bound.input < tokens + 200


@pytest.mark.parametrize(
    ("path", "route"),
    [
        ("/base/v1beta/models/gemini-3-pro:streamGenerateContent", (GOOGLE, "gemini-3-pro")),
        ("/base/models/m:countTokens", (None, "m")),
        ("/base/publishers/anthropic/models/a-4%402025:rawPredict", (MESSAGES, "a-4@2025")),
        ("/base/v1beta/models/m:batchGenerateContent", None),
        ("/base/v1beta/models/../files:generateContent", None),
        ("/base/v1beta/models/m%2F..:generateContent", None),
        ("/other/v1/messages", None),
    ],
)
def test_the_paths_that_the_gateway_serves(path, route):
    assert route_of(path, "/base") == route


@pytest.mark.parametrize(
    ("model", "most"),
    {
        "gpt-6-luna": 128_000,
        "openai/gpt-5.2-chat-latest": 16_384,
        "gpt-4o-mini": 16_384,
        "o3-mini": 100_000,
        "us.anthropic.claude-sonnet-5": 128_000,
        "anthropic/claude-sonnet-4.5": 64_000,
        "claude-haiku-4-5-20251001": 64_000,
        "claude-sonnet-4-20250514": 64_000,
        "claude-opus-4-1": 32_000,
        "claude-opus-4-6": 128_000,
        "gemini-3.1-pro-preview": 65_536,
        "gpt-oss-120b": None,
        "claude-3-haiku-20240307": None,
        "my-deployment": None,
    }.items(),
)
def test_a_models_maximum_is_known_by_its_family(model, most):
    assert most_output(model) == most
