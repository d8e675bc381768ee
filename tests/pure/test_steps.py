"""Keeping a call's steps, and showing the difference between two texts."""

import re

from hypothesis import given
from hypothesis import strategies as st

from harness.agents.steps import StepRecorder, tool_call
from harness.analysis.work import diffs
from harness.base import ceilings
from harness.base.scrub import Scrubber
from harness.records.codec import encode
from harness.records.trajectory import TrajectoryStep

SECRET = "s3cr3t-0123456789"


def recorded(steps, limit=ceilings.KEPT_BYTES):
    recorder = StepRecorder(Scrubber([SECRET]), limit)
    recorder.add(steps)
    return recorder.trajectory(from_gateway=False)


def result(name, output):
    return TrajectoryStep(kind="tool", id=name, status="completed", output=output)


def test_each_result_finds_its_call_in_any_order_even_where_an_id_is_used_again():
    calls = [tool_call(name, "bash", f'{{"command": "echo {name}"}}') for name in "ab"]
    again = [
        tool_call("a", "bash", {"command": "echo c"}),
        result("a", "c"),
        tool_call("d", "x", "{"),
    ]
    steps = recorded([*calls, result("b", "b"), result("a", "a"), *again]).steps
    assert [(step.command, step.output) for step in steps[:3]] == [(f"echo {n}", n) for n in "abc"]
    assert (steps[3].arguments, steps[3].status) == ({"input": "{"}, None)


@given(st.integers(-20, 20))
def test_a_secret_is_scrubbed_before_a_text_is_cut(offset):
    half = ceilings.STEP_CHARACTERS // 2
    text = "x" * (half + offset) + SECRET + "y" * 2 * half
    trajectory = recorded([tool_call(SECRET, SECRET, {SECRET: [{"deep": text}], "command": text})])
    assert not re.search(rb"s3c|6789", encode(trajectory))
    assert trajectory.steps[0].cut


@given(st.lists(st.integers(0, 900), max_size=60))
def test_past_its_limit_a_trajectory_keeps_both_ends_and_counts_the_rest(sizes):
    said = [
        TrajectoryStep(kind="message", text=f"{n} {'x' * size}") for n, size in enumerate(sizes)
    ]
    steps = recorded(said, limit=6000).steps
    kept = [step for step in steps if step.kind != "gap"]
    assert len(kept) + sum(step.dropped or 0 for step in steps) == len(said)
    assert sum(len(encode(step)) for step in kept) <= 6000
    assert (kept[:1], kept[-1:]) == (said[:1], said[-1:])


def patched(before, hunks):
    old, new, place = diffs._LINE.findall(before), [], 0
    for line in diffs._LINE.findall(hunks.replace("\n\\ No newline at end of file\n", "\0\n")):
        text = line[1:].replace("\0\n", "")
        if header := re.match(r"@@ -(\d+),(\d+)", line):
            start = int(header[1]) - (header[2] != "0")
            new, place = new + old[place:start], start
        elif line[0] == "+":
            new.append(text)
        else:
            assert old[place] == text
            new, place = new + [text] * (line[0] == " "), place + 1
    return "".join(new + old[place:])


texts = st.lists(st.sampled_from(["a\n", "b\n", "a\r\n", "\n", "-", "\x0c"]), max_size=30).map(
    "".join
)


@given(texts, texts, st.sampled_from(["", "same\n" * 9]), st.sampled_from([-1, 10**9]))
def test_a_difference_turns_the_one_text_into_the_other(before, after, around, most_work):
    before, after, usual = around + before + around, around + after + around, diffs._MOST_WORK
    diffs._MOST_WORK = most_work
    try:
        assert patched(before, diffs.hunks(before, after)) == after
    finally:
        diffs._MOST_WORK = usual


def test_changes_far_apart_in_a_long_file_are_short_hunks():
    lines = [f"line {number}\n" for number in range(100_000)]
    changed = ["first\n", *lines[1:-1], "last\n"]
    assert diffs.hunks("".join(lines), "".join(changed)).count("\n") == 12
