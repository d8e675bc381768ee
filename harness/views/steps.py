"""A call's steps for a reader, from its trajectory or else from its stored transcript."""

import json
from collections.abc import Iterator, Sequence

from attrs import evolve, frozen

from harness.agents import AGENTS, agent_named
from harness.agents.evidence.trace import Trace
from harness.agents.steps import StepRecorder
from harness.analysis.verified import StoredRun
from harness.base.scrub import Scrubber
from harness.base.words import counted_noun
from harness.records.codec import decode
from harness.records.rows import Row, Tokens
from harness.records.trajectory import Trajectory, TrajectoryStep
from harness.rules.run_files import UnavailableError

# A tool's argument of up to so many characters is shown in the title of its step.
_IN_A_TITLE = 120
_TITLES = {"message": "The agent", "reasoning": "Reasoning", "notice": "The runtime"}


class NoStepsError(Exception):
    """A call has no steps to show. The message says why."""


@frozen(kw_only=True)
class ReadableStep:
    """`texts` are labelled. `result` says how a tool call ended, unless it simply worked."""

    kind: str
    title: str
    texts: tuple[tuple[str, str], ...] = ()
    result: str | None = None


def steps_of(run: StoredRun, row: Row) -> tuple[TrajectoryStep, ...]:
    try:
        if digest := row.trajectory:
            return decode(Trajectory, run.run_files.read(digest), f"blobs/{digest}").steps
        if "stdout" in row.logs:
            return _from_transcript(run, row)
    except UnavailableError as error:
        raise NoStepsError(f"This copy withholds {error}, and the steps with them.") from None
    if run.lock.keep.transcripts:
        raise NoStepsError("This call left no steps.")
    raise NoStepsError(
        "The steps were not kept. To keep them, set keep.transcripts = true in the plan."
    )


def _from_transcript(run: StoredRun, row: Row) -> tuple[TrajectoryStep, ...]:
    agent = run.lock.arms[row.arm].runtime.adapter
    if agent not in AGENTS:
        raise NoStepsError(f"This harness has no adapter {agent!r}, so there are only its logs.")
    stream = agent_named(agent).stream()
    if stream is None:
        raise NoStepsError("This runtime prints no steps, so there are only its logs.")
    recorder = StepRecorder(Scrubber())
    trace = Trace(stream, record=recorder.add)
    for chunk in run.run_files.chunks(row.logs["stdout"].sha256):
        trace.feed(chunk)
    trace.finish()
    if row.logs["stdout"].cut:
        recorder.add([TrajectoryStep(kind="gap")])
    return recorder.trajectory(from_gateway=False).steps


def readable(steps: Sequence[TrajectoryStep]) -> Iterator[ReadableStep]:
    requests = 0
    for step in steps:
        if step.kind == "request":
            requests += 1
            parts = f"Request {requests}", step.model, _usage(step.tokens)
            shown = ReadableStep(kind=step.kind, title=", ".join(filter(None, parts)))
        elif step.kind == "gap":
            lost = counted_noun(step.dropped, "step") if step.dropped else "Some steps"
            shown = ReadableStep(kind=step.kind, title=f"{lost} could not be kept")
        elif step.kind in _TITLES:
            texts = (("", step.text or ""),)
            shown = ReadableStep(kind=step.kind, title=_TITLES[step.kind], texts=texts)
        else:
            shown = _tool_call(step)
        yield evolve(shown, title=f"{shown.title} (a sub-agent)") if step.by_subagent else shown


def _usage(tokens: Tokens | None) -> str:
    if tokens is None:
        return "usage unknown"
    cached = f" ({tokens.cached:,} cached)" if tokens.cached else ""
    return f"{counted_noun(tokens.input, 'token')} in{cached} and {tokens.output:,} out"


def _tool_call(step: TrajectoryStep) -> ReadableStep:
    given = {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in step.arguments.items()
    }
    title = (step.tool or "An action") if step.command is None else f"$ {step.command}"
    texts = []
    for name, text in given.items():
        if step.command is None and len(text) <= _IN_A_TITLE and "\n" not in text:
            title += f" {name}={text}"
        else:
            texts.append((name, text))
    if step.output:
        texts.append(("", step.output))
    result = {"declined": "denied", "failed": "failed", None: "no result"}.get(step.status)
    return ReadableStep(
        kind=step.kind if step.command is None else "command",
        title=title,
        texts=tuple(texts),
        result=f"exit {step.exit_code}" if step.exit_code else result,
    )
