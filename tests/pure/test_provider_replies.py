"""Each shape that providers send: what it counts as, and whose doing an error is."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import ValidationError

from harness.agents import agent_named
from harness.agents.evidence.context import Fingerprinter
from harness.agents.evidence.delivery import Deliveries
from harness.agents.steps import StepRecorder
from harness.base.scrub import Scrubber
from harness.gateway.bounds import Bounds, shape_of, why_unbounded
from harness.gateway.call import Outgoing, trouble_with
from harness.gateway.dialects import route_of
from harness.gateway.errors import ending_for, error_in
from harness.gateway.evidence import RequestEvidence
from harness.gateway.exchange import ReplyReader
from harness.records.lock import Treatment
from harness.records.rows import Tokens

CHAT, RESPONSES, MESSAGES = "/chat/completions", "/responses", "/messages"
DONE = {"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}]}


def reply_to(path, *events):
    streamed = len(events) > 1
    outgoing = Outgoing(
        dialect=route_of(path, "").dialect,
        body={"max_tokens": 9, "max_output_tokens": 9},
        raw=b"",
        model="m",
        shape=None,
        bound=None,
        added_usage=False,
    )
    reader = ReplyReader(outgoing, streamed=streamed)
    for event in events:
        reader.feed(
            b"data: %b\n\n" % json.dumps(event).encode() if streamed else json.dumps(event).encode()
        )
    reader.finish()
    reader.reply.ended = True
    trouble = trouble_with(outgoing, reader.reply)
    return reader.reply, trouble and trouble.cause


@pytest.mark.parametrize(
    ("usage", "tokens", "usd"),
    [
        ({"prompt_tokens": 200, "completion_tokens": 12, "total_tokens": 8212}, (200, 8012), None),
        ({"prompt_tokens": 200, "completion_tokens": 12, "total_tokens": 5}, (200, 12), None),
        ({"total_tokens": 40}, (0, 40), None),
        ({"prompt_tokens": 2, "completion_tokens": 1, "cost": 0.5}, (2, 1), 0.5),
        (
            {
                "total_tokens": 3,
                "cost": 0.1,
                "is_byok": True,
                "cost_details": {"upstream_inference_cost": 0.4},
            },
            (0, 3),
            0.5,
        ),
        ({"total_tokens": 3, "cost": 0.1, "is_byok": True, "cost_details": None}, (0, 3), 0.1),
        ({"total_tokens": 3, "cost_in_usd_ticks": 2_500_000_000}, (0, 3), 0.25),
        ({"prompt_tokens": 200}, None, None),
        ({"prompt_tokens": -1, "completion_tokens": 1}, None, None),
    ],
)
def test_usage_is_never_less_than_the_providers_own_total_or_cost(usage, tokens, usd):
    reply, _ = reply_to(CHAT, DONE | {"usage": usage})
    assert (reply.tokens and (reply.tokens.input, reply.tokens.output), reply.usd) == (tokens, usd)


def test_what_is_billed_at_another_rate_is_kept_apart():
    usage = {
        "input_tokens": 5,
        "output_tokens": 1,
        "cache_creation_input_tokens": 30,
        "speed": "fast",
        "service_tier": "standard",
    }
    reply, _ = reply_to(
        MESSAGES, {"usage": usage | {"cache_creation": {"ephemeral_1h_input_tokens": 20}}}
    )
    assert (reply.tokens, reply.tiers) == (
        Tokens(input=35, cache_write=30, cache_write_1h=20, output=1),
        ["fast"],
    )
    spoken = {"total_tokens": 9, "completion_tokens_details": {"audio_tokens": 7}}
    reply, _ = reply_to(CHAT, DONE | {"usage": spoken, "service_tier": "priority"})
    assert (reply.other_tokens, reply.tiers) == ({"audio": 7}, ["priority"])
    steps = [{"input_tokens": 5, "output_tokens": 1}, {"input_tokens": 50, "output_tokens": 2}]
    assert reply_to(MESSAGES, {"usage": steps[0] | {"iterations": steps}})[0].tokens.total == 58


def choice(reason, **message):
    return {"choices": [{"message": {"content": "a scrap", **message}, "finish_reason": reason}]}


def failed(code):
    return {"type": "response.created"}, {
        "type": "response.failed",
        "response": {"error": {"code": code}},
    }


@pytest.mark.parametrize(
    ("path", "events", "cause"),
    [
        (CHAT, [DONE], None),
        (CHAT, [choice("error")], "provider"),
        (CHAT, [choice("insufficient_system_resource")], "provider"),
        (CHAT, [{"error": {"code": 429, "message": "slow down"}}], "outage"),
        (
            CHAT,
            [choice("length") | {"error": {"code": 400, "message": "Token limit reached"}}],
            "output",
        ),
        (CHAT, [choice("content_filter")], "refusal"),
        (CHAT, [choice("stop", refusal="I cannot.")], "refusal"),
        (RESPONSES, failed("rate_limit_exceeded"), "outage"),
        (RESPONSES, failed("context_length_exceeded"), "context_full"),
        (RESPONSES, failed("insufficient_quota"), "quota"),
        (RESPONSES, [{"output": [{"content": [{"type": "refusal"}]}]}], "refusal"),
        (
            RESPONSES,
            [{"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}],
            "refusal",
        ),
        (MESSAGES, [{"stop_reason": "refusal"}], "refusal"),
        (MESSAGES, [{"stop_reason": "model_context_window_exceeded"}], "context_full"),
        (
            MESSAGES,
            [{"type": "message_start"}, {"type": "error", "error": {"type": "overloaded_error"}}],
            "outage",
        ),
        (
            MESSAGES,
            [
                {"type": "content_block_delta"},
                {"type": "error", "error": {"type": "overloaded_error"}},
            ],
            "provider",
        ),
    ],
)
def test_whose_doing_a_reply_under_the_status_200_is(path, events, cause):
    assert reply_to(path, *events)[1] == cause


def gemini(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "21s"}]
    return [
        {"error": {"code": 429, "message": "You exceeded your current quota.", "details": details}}
    ]


@pytest.mark.parametrize(
    ("status", "said", "cause", "wait"),
    [
        (
            429,
            {"error": {"message": "Rate limit reached. Please try again in 1m14.5s."}},
            "outage",
            74.5,
        ),
        (429, gemini("GenerateRequestsPerMinutePerProject"), "outage", 21),
        (429, gemini("GenerateRequestsPerDayPerProject"), "quota", 21),
        (429, {"error": {"code": "insufficient_quota"}}, "quota", None),
        (429, {"error": "Your team has used all available credits."}, "quota", None),
        (
            429,
            {"error": {"message": "Request too large for m on tokens per min (TPM)"}},
            "account",
            None,
        ),
        (
            400,
            {"error": {"details": {"error_code": "contract_spend_limit_reached"}}},
            "quota",
            None,
        ),
        (
            400,
            {"error": {"message": "prompt is too long: 210000 tokens > 200000 maximum"}},
            "context_full",
            None,
        ),
        (400, {"error": {"code": "content_filter"}}, "refusal", None),
        (400, {"error": {"message": "no"}}, "provider", None),
        (400, "API key expired. Please renew the API key.", "account", None),
        (400, "This organization has been disabled.", "account", None),
        (400, "a/b is not a valid model ID", "account", None),
        (400, "User location is not supported for the API use.", "account", None),
        (429, "Rate limit reached on requests per day (RPD)", "quota", None),
        (429, "Rate limit exceeded: free-models-per-day", "quota", None),
        (401, "no", "account", None),
        (402, "no", "quota", None),
        (529, "<html>", "outage", None),
        (None, "Your workspace is out of credits.", "quota", None),
        (None, "You hit your spend cap.", "quota", None),
        (None, "unexpected status 401 Unauthorized", "account", None),
        (None, "exceeded retry limit, last status: 429 Too Many Requests", "outage", None),
        (None, "The response exceeded the 16000 output token maximum.", "output", None),
    ],
)
def test_the_table_of_errors(status, said, cause, wait):
    ending = ending_for(error_in(said, status))
    assert (ending.cause, ending.retry_after) == (cause, wait)


@pytest.mark.parametrize(
    ("model", "searches"),
    [("gpt-5-search-api", True), ("perplexity/sonar-pro", True), ("research-7b", False)],
)
def test_a_model_that_searches_has_no_bound(model, searches):
    assert bool(why_unbounded(route_of(CHAT, "").dialect, {}, model)) == searches


KEYS = (
    "type role content text tools messages input output usage choices delta message error code "
    "response source image_url n reasoning model iterations total_tokens stop_reason stream"
)
anything = st.recursive(
    st.sampled_from(
        [
            None,
            True,
            -1,
            7,
            10**30,
            0.5,
            "",
            "\ud800",
            "document",
            "image",
            "error",
            "message_delta",
        ]
    ),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=5)
    ),
    max_leaves=12,
)


@settings(max_examples=300)
@given(
    st.sampled_from([CHAT, "/responses", "/messages", "/models/m:generateContent"]),
    st.dictionaries(st.sampled_from(KEYS.split()), anything, max_size=6),
)
def test_a_request_or_a_reply_of_any_shape_is_read_or_refused_and_is_no_bug(path, document):
    reply_to(path, document)
    reply_to(path, document, document)
    dialect, adapter = route_of(path, "").dialect, agent_named("chat")
    fingerprinter = Fingerprinter(adapter, {}, None, {"own": "text"})
    server = Treatment(kind="server", name="a", arms=("a",))
    deliveries = Deliveries(adapter, "a", [server], ["a"], None)
    evidence = RequestEvidence(adapter, fingerprinter, "?", [("a", b"a")], deliveries)
    steps = [*dialect.steps_of_reply([document, document]), *dialect.steps_of_item(document)]
    StepRecorder(Scrubber()).add(steps)
    with suppress(ValidationError):
        evidence.first_request(dialect, document)
        evidence.accepted(dialect, document)
        why_unbounded(dialect, document, "m")
        assert Bounds().of(dialect, document, shape_of(dialect, document), b"{}").input >= 2
