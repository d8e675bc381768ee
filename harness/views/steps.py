"""A call's steps for a reader."""

import json
from collections.abc import Iterator, Sequence

from attrs import evolve, frozen

from harness.analysis.work.symptoms import error_of
from harness.base.words import counted_noun
from harness.records.rows import Tokens
from harness.records.trajectory import TrajectoryStep
from harness.views.edits import edit_in

# A tool's argument of up to so many characters is shown in the title of its step.
_IN_A_TITLE = 120
_TITLES = {"message": "The agent", "reasoning": "Reasoning", "notice": "The runtime"}
_ACTIONS = ("command", "tool", "edit")


@frozen(kw_only=True)
class ReadableStep:
    """`texts` are labelled. `result` says how a tool call ended, unless it simply worked."""

    kind: str
    title: str
    texts: tuple[tuple[str, str], ...] = ()
    result: str | None = None
    # What went wrong, in the words by which failures are grouped.
    error: str | None = None
    # Of an edit. It stands for the arguments that hold its text.
    diff: str | None = None

    @property
    def searched(self) -> str:
        """All that the agent wrote or was shown in this step. The page's search has the same."""
        title = self.title if self.kind in _ACTIONS else ""
        return "\n".join(filter(None, (title, self.diff, *(text for _, text in self.texts))))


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
    edit = edit_in(step)
    if edit:
        step = evolve(edit.rest, kind="edit", tool=f"{step.tool or 'edit'} {edit.path}".rstrip())
    given = {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in step.arguments.items()
    }
    title = (step.tool or "An action") if step.command is None else f"$ {step.command}"
    if edit and step.command:
        title = f"{step.tool}: {step.command}"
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
        kind=step.kind if edit or step.command is None else "command",
        title=title,
        texts=tuple(texts),
        result=f"exit {step.exit_code}" if step.exit_code else result,
        error=error_of(step),
        diff=edit.diff if edit else None,
    )
