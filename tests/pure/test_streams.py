"""Every adapter's reading of a stream: real captures, and any bytes at all."""

import base64
import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import agents
from harness.agents import agent_named
from harness.agents.evidence.delivery import Uses
from harness.agents.evidence.files import Reads
from harness.agents.evidence.trace import Activity, Trace
from harness.agents.steps import StepRecorder
from harness.base import ceilings
from harness.base.digests import sha256
from harness.base.lines import LineSplitter
from harness.base.scrub import MARK, ScrubbedStream, Scrubber
from harness.calls.endings import ending_of
from harness.processes.jobs import ProcessExit
from harness.records.lock import Entry
from harness.rules.calls.causes import OUTCOME
from harness.rules.calls.reads import evidence_confirms
from support import shared

OUTCOMES = {
    "completed": "completed",
    "missing_structured_output": "completed",
    "failed": "provider_error",
    "api_error": "provider_error",
    "no_terminal_event": "runtime_error",
    "no_result": "runtime_error",
    "interrupted": "runtime_error",
    "max_turns": "limit",
    "max_budget": "limit",
}


def by_digest(files):
    return {sha256(data): data for data in files.values()}.__getitem__


def follow(adapter, chunks, files=None):
    stream = agent_named(adapter).stream()
    entries = {p: Entry(sha256=sha256(data), bytes=len(data)) for p, data in (files or {}).items()}
    reads = Reads(entries, {}, by_digest(files or {}), ["/room"], Scrubber())
    uses = Uses(tools={}, server_of={}.get, skills={})
    activity = Activity(reads, uses, Scrubber())
    recorder = StepRecorder(Scrubber())
    trace = Trace(stream, activity.note, recorder.add)
    for chunk in chunks:
        trace.feed(chunk)
    trace.finish()
    return stream, SimpleNamespace(
        reads=activity.reads.best,
        uses=uses,
        events=activity.events,
        events_dropped=trace.steps - len(activity.events),
        steps=recorder.trajectory(from_gateway=False).steps,
    )


def cause_of(stream, exit_code):
    return ending_of(ProcessExit(exit_code=exit_code), 60, stream, None, "").cause


def confirmed(trace, files):
    found = {path for path, read in trace.reads.items() if read.read == "confirmed"}
    assert found == {
        path for path, read in trace.reads.items() if evidence_confirms(read, by_digest(files))
    }
    return found


def content(spec):
    spec = spec.get("generate", spec)
    if "base64" in spec:
        return base64.b64decode(spec["base64"])
    if "rows" in spec:
        return "".join(
            f"row {n}".ljust(spec["width"], ".") + "\n" for n in range(1, spec["rows"] + 1)
        ).encode()
    if "repeat" in spec:
        return (
            spec["repeat"] * spec.get("times", spec.get("count")) + spec.get("then", "")
        ).encode()
    return spec.get("text", spec.get("content")).encode()


@pytest.mark.parametrize("number", range(20))
def test_each_real_codex_stream_gives_its_reads_usage_and_outcome(number):
    folder = shared("runtimes/codex")
    name, capture = list(json.loads((folder / "index.json").read_bytes())["captures"].items())[
        number
    ]
    files, expected = (
        {p: content(s) for p, s in capture["supplied_files"].items()},
        capture["expected"],
    )
    stream, trace = follow("codex", [(folder / name).read_bytes()], files)
    assert confirmed(trace, files) == {
        *expected["confirmed_reads"],
        *expected.get("policy_dependent_reads", ()),
    }
    outcome = (
        "runtime_error" if name == "sandbox-unavailable.jsonl" else OUTCOMES[expected["outcome"]]
    )
    assert OUTCOME[cause_of(stream, capture["exit_code"])] == outcome
    assert stream.answer == expected["final_message"]
    usage, tokens = expected["usage"], stream.tokens
    assert (tokens and (tokens.input, tokens.cached, tokens.output)) == (
        usage and (usage["input_tokens"], usage["cached_input_tokens"], usage["output_tokens"])
    )


@pytest.mark.parametrize("number", range(20))
def test_each_real_claude_stream_gives_its_reads_usage_and_outcome(number):
    folder = shared("runtimes/claude-code")
    capture = json.loads((folder / "index.json").read_bytes())["captures"][number]
    files, expected = (
        {path: content(spec) for path, spec in capture["files"].items()},
        capture["expected"],
    )
    stream, trace = follow("claude", [(folder / capture["capture"]).read_bytes()], files)
    by_policy = {"empty.txt"} & set(expected["policy_dependent"])
    assert confirmed(trace, files) == {*expected["confirmed"], *by_policy}
    assert OUTCOME[cause_of(stream, expected["exit_code"])] == OUTCOMES[expected["outcome"]]
    usage, tokens = expected["usage"], stream.tokens
    assert (tokens and (tokens.total, tokens.cached, tokens.output)) == (
        usage and (sum(usage.values()), usage["cache_read_input_tokens"], usage["output_tokens"])
    )
    if capture["capture"] in ("read-silently-truncated.jsonl", "cat-persisted-output.jsonl"):
        assert trace.reads["big.txt"].read == "partial"


TEXT = "é\u2028\x85 private text\n"
FILES = {"a.txt": TEXT.encode()}
SOUND = {
    "external": [
        {"type": "command", "command": "cat a.txt", "exit_code": 0, "output": TEXT},
        {"type": "usage", "input_tokens": 7, "output_tokens": 2},
        {"type": "answer", "text": "42"},
    ],
    "codex": [
        {
            "type": "item.completed",
            "item": {
                "type": "command_execution",
                "command": "/bin/zsh -lc 'cat a.txt'",
                "aggregated_output": TEXT,
                "exit_code": 0,
                "status": "completed",
            },
        },
        {"type": "item.completed", "item": {"type": "agent_message", "text": "42"}},
        {"type": "turn.completed", "usage": {"input_tokens": 7, "output_tokens": 2}},
    ],
    "claude": [
        {
            "type": "assistant",
            "message": {
                "id": "1",
                "model": "m",
                "content": [
                    {
                        "type": "tool_use",
                        "id": "t",
                        "name": "Bash",
                        "input": {"command": "cat a.txt"},
                    }
                ],
            },
        },
        {
            "type": "user",
            "message": {
                "content": [{"type": "tool_result", "tool_use_id": "t", "content": TEXT.rstrip()}]
            },
        },
        {"type": "assistant", "message": {"id": "2", "model": "m", "content": [{"type": "text"}]}},
        {
            "type": "result",
            "is_error": False,
            "terminal_reason": "completed",
            "result": "42",
            "modelUsage": {
                "m": {
                    "inputTokens": 7,
                    "outputTokens": 2,
                    "cacheReadInputTokens": 0,
                    "cacheCreationInputTokens": 0,
                }
            },
        },
    ],
    "opencode": [
        {
            "type": "tool_use",
            "part": {
                "tool": "bash",
                "state": {
                    "status": "completed",
                    "input": {"command": "cat a.txt"},
                    "output": TEXT,
                    "metadata": {"exit": 0},
                },
            },
        },
        {"type": "step_start"},
        {"type": "text", "part": {"text": "42"}},
        {
            "type": "step_finish",
            "part": {
                "reason": "stop",
                "tokens": {"input": 4, "output": 1, "reasoning": 1, "cache": {"read": 3}},
            },
        },
    ],
}
SOUND |= dict.fromkeys(("baseline", "chat"), SOUND["external"])
every_adapter = pytest.mark.parametrize(
    "adapter",
    [
        name
        for name in agents.AGENTS
        # `test_overheard.py` has those that rely on the gateway.
        if agent_named(name).stream() and not agent_named(name).facts.has_no_evidence_of_its_own
    ],
)
cuts = st.lists(st.integers(0, 1200), max_size=12)


def as_bytes(messages):
    return "".join(json.dumps(message, ensure_ascii=False) + "\n" for message in messages).encode(
        errors="backslashreplace"
    )


def chunked(data, places):
    edges = [0, *sorted(place % (len(data) + 1) for place in places), len(data)]
    return [data[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


@every_adapter
@given(cuts, st.sampled_from([b"", b"noise\n" * 80, b"\xff\xfe\n", b'{"type": "private text"}\n']))
def test_any_chunking_gives_the_same_events_and_they_hold_no_text(adapter, places, noise):
    data = noise + as_bytes(SOUND[adapter])
    (stream, trace), (_, whole) = (
        follow(adapter, chunked(data, places), FILES),
        follow(adapter, [data], FILES),
    )
    assert (trace.events, trace.events_dropped) == (whole.events, whole.events_dropped)
    assert (stream.answer, stream.tokens.total, stream.ending(0).cause) == ("42", 9, "finished")
    assert confirmed(trace, FILES) == {"a.txt"}
    assert "private" not in repr(trace.events)
    (ran,) = (step for step in trace.steps if step.kind == "tool")
    assert (ran.command, ran.output.strip(), ran.status) == ("cat a.txt", TEXT.strip(), "completed")


@every_adapter
def test_completion_needs_the_last_event_and_exit_zero(adapter):
    assert follow(adapter, [as_bytes(SOUND[adapter])])[0].ending(1).cause == "runtime"
    assert follow(adapter, [as_bytes(SOUND[adapter][:-1])])[0].ending(0).cause == "runtime"
    assert follow(adapter, [])[0].tokens is None


junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)


@pytest.mark.parametrize("adapter", ["external", "codex", "claude", "opencode"])
@settings(max_examples=300)
@given(st.data())
def test_a_field_of_any_shape_never_confirms_another_file(adapter, data):
    messages = json.loads(json.dumps(SOUND[adapter]))
    holder = data.draw(st.sampled_from(messages))
    key = data.draw(st.sampled_from(sorted(holder)))
    while isinstance(holder[key], dict | list) and data.draw(st.booleans()):
        holder = holder[key]
        key = data.draw(st.sampled_from(sorted(holder) if isinstance(holder, dict) else [0]))
    holder[key] = data.draw(junk | st.just("\ud800") | st.just({"\ud800": 1}))
    if data.draw(st.booleans()):
        del holder[key]
    other = {"a.txt": b"what the file really holds"}
    stream, trace = follow(adapter, [as_bytes(messages)], other)
    assert cause_of(stream, 0) in OUTCOME
    assert not confirmed(trace, other)


@given(st.binary(max_size=40).map(lambda data: data.replace(b"\0", b"\n")), cuts, st.integers(1, 9))
def test_the_splitter_agrees_with_splitting_the_whole(data, places, limit):
    splitter = LineSplitter(limit)
    lines = [line for chunk in chunked(data + b"\n", places) for line in splitter.feed(chunk)]
    assert lines == [line if len(line) <= limit else None for line in data.split(b"\n")]


@settings(max_examples=400)
@given(st.lists(st.text('ab"', min_size=4, max_size=6), min_size=1, max_size=3), st.data(), cuts)
def test_no_chunking_lets_a_secret_through(secrets, data, places):
    pieces = st.sampled_from(
        [*secrets, *(json.dumps(s)[1:-1] for s in secrets), "a", "b", "-", secrets[0][:-1]]
    )
    text = "".join(data.draw(st.lists(pieces, max_size=8))).encode()
    scrubber = Scrubber(secrets)
    stream = ScrubbedStream(scrubber)
    scrubbed = b"".join(map(stream.feed, chunked(text, places))) + stream.flush()
    assert scrubbed == scrubber.scrub(text)
    assert not any(secret.encode() in part for secret in secrets for part in scrubbed.split(MARK))


@pytest.mark.parametrize(
    ("command", "is_read"),
    [
        *(
            (f"{wrapper} 'cat a.txt'", True)
            for wrapper in ("bash -lc", "/usr/bin/sh -c", "/bin/zsh -lc")
        ),
        *(
            (f"cat {operand}", True)
            for operand in ("./a.txt", "-- a.txt", "/room/a.txt", "'a'.t\"xt\"")
        ),
        *(
            (f"cat {operand}", False)
            for operand in ("-n a.txt", "a.txt a.txt", "< a.txt", "a.tx?", "a.txt/")
        ),
        *(
            (f"cat {operand}", False)
            for operand in ("/roomy/a.txt", "x/../a.txt", "a.txt; true", "a.txt\nls")
        ),
        *(
            (command, False)
            for command in ("./cat a.txt", "ls a.txt", "./bash -c 'cat a.txt'", "X=1 cat a.txt")
        ),
    ],
)
def test_only_a_plain_cat_of_the_supplied_path_is_a_read(command, is_read):
    event = SOUND["external"][0] | {"command": command}
    assert bool(confirmed(follow("external", [as_bytes([event])], FILES)[1], FILES)) == is_read


def read_of(adapter, messages, files):
    return follow(adapter, [as_bytes(messages)], files)[1].reads["a.txt"]


def by_tool(name, given, result, **more):
    """Claude Code's stream for one use of a tool."""
    use, returned, *rest = json.loads(json.dumps(SOUND["claude"]))
    use["message"]["content"][0] |= {"name": name, "input": given}
    returned["message"]["content"][0]["content"] = result
    return [use | more, returned | more, *rest]


@pytest.mark.parametrize(
    "path", ["docs/../a.txt", "/room/docs/../a.txt", "./docs/./../a.txt", "../room/a.txt"]
)
def test_a_path_through_a_supplied_folder_is_the_same_file(path):
    files = {"a.txt": b"text", "docs/b.txt": b""}
    assert (
        read_of("claude", by_tool("Read", {"file_path": path}, "1\ttext"), files).read
        == "confirmed"
    )
    assert (
        read_of("claude", by_tool("Bash", {"command": f"cat {path}"}, "text"), files).read
        == "confirmed"
    )


def test_a_reading_tool_tidies_a_path_where_a_shell_could_follow_a_link():
    files, path = {"a.txt": b"text"}, "link/../a.txt"
    assert (
        read_of("claude", by_tool("Read", {"file_path": path}, "1\ttext"), files).read
        == "confirmed"
    )
    assert (
        read_of("claude", by_tool("Bash", {"command": f"cat {path}"}, "text"), files).read == "none"
    )


@pytest.mark.parametrize(
    ("change", "read", "missed"),
    [
        ({"command": "true"}, "none", None),
        ({"output": None}, None, "no_output"),
        ({"output": ""}, None, "no_output"),
        ({"exit_code": None}, "none", "no_result"),
        ({"exit_code": 1}, "none", "failed"),
        ({"output": "another text"}, "none", "other_output"),
    ],
)
def test_a_read_that_shows_nothing_is_told_apart_from_a_file_never_opened(change, read, missed):
    found = read_of("external", [SOUND["external"][0] | change], FILES)
    assert (found.read, found.missed, found.command_sha256 is None) == (
        read,
        missed,
        missed is None,
    )


def test_a_read_that_the_answering_model_never_got_is_undelivered():
    by_subagent = by_tool("Bash", {"command": "cat a.txt"}, TEXT.rstrip(), parent_tool_use_id="x")
    for messages in (SOUND["claude"][:2], by_subagent):
        found = read_of("claude", messages, FILES)
        assert (found.read, found.missed) == ("none", "undelivered")


def test_the_real_stream_with_a_lost_output_says_so():
    folder, name = shared("runtimes/codex"), "event-output-lost-0.155.0.jsonl"
    supplied = json.loads((folder / "index.json").read_bytes())["captures"][name]["supplied_files"]
    trace = follow(
        "codex", [(folder / name).read_bytes()], {p: content(s) for p, s in supplied.items()}
    )[1]
    assert "no_output" in {read.missed for read in trace.reads.values()}


def with_result(**fields):
    *before, said, result = json.loads(json.dumps(SOUND["claude"]))
    said["message"]["content"][0]["text"] = "streamed"
    return follow("claude", [as_bytes([*before, said, result | fields])])[0]


def test_the_last_text_is_the_answer_when_the_result_is_empty():
    assert [with_result(result=said).answer for said in ("", None, "42")] == [
        "streamed",
        "streamed",
        "42",
    ]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"api_error_status": 401}, "account"),
        ({"api_error_status": 529}, "outage"),
        ({"errors": ["it broke"]}, "runtime"),
        ({"subtype": "error_during_execution"}, "runtime"),
        ({"stop_reason": "refusal"}, "refusal"),
        ({"terminal_reason": "prompt_too_long"}, "context_full"),
    ],
)
def test_any_error_field_of_the_result_counts(fields, cause):
    assert cause_of(with_result(**fields), 0) == cause


def test_a_model_that_only_the_usage_names_is_a_helper_with_tokens_of_its_own():
    used = SOUND["claude"][-1]["modelUsage"]["m"]
    stream = with_result(modelUsage={"m[1m]": used, "small": used})
    assert (list(stream.models), list(stream.helper_models)) == (["m"], ["small"])
    assert (stream.tokens.total, stream.tokens_by_helper["small"].total) == (18, 9)
    assert list(follow("claude", [as_bytes(SOUND["claude"][-1:])])[0].models) == ["m"]


@pytest.mark.parametrize("adapter", ["external", "codex", "claude"])
@pytest.mark.parametrize(("swollen", "lost"), [("42", True), (TEXT.rstrip(), False)])
def test_a_final_message_over_the_cap_is_lost_and_an_earlier_long_line_is_not(
    monkeypatch, adapter, swollen, lost
):
    monkeypatch.setattr(ceilings, "STREAM_LINE_BYTES", 1000)
    earlier = as_bytes([m for m in SOUND[adapter] if adapter != "claude" and "42" in str(m)])
    data = as_bytes(SOUND[adapter]).replace(swollen.encode(), b"x" * 2000)
    stream = follow(adapter, chunked(earlier + data, [300, 700, 1500]))[0]
    assert (stream.answer_lost, cause_of(stream, 0)) == (lost, "finished")
