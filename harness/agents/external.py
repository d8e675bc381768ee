"""A user's own agent, which takes a JSON request and prints JSON events."""

import json
from collections.abc import Iterator
from typing import Any

from attrs import evolve, frozen
from msgspec import ValidationError, convert

from harness.agents.base import Launch, Places, ProviderError, Step, Stream, Task, Typed
from harness.agents.command import Command
from harness.agents.steps import tool_call
from harness.base.words import exited
from harness.records.fields import Amount, Count
from harness.records.rows import Ending, Tokens
from harness.records.trajectory import StepStatus, TrajectoryStep


class External(Command):
    def launch(self, task: Task, places: Places) -> Launch:
        request = {
            "prompt": task.prompt.decode(),
            "files": task.files,
            "model": task.model,
            "settings": task.runtime.settings,
        }
        return evolve(super().launch(task, places), stdin=json.dumps(request).encode() + b"\n")

    def stream(self) -> Stream:
        return ExternalStream()


@frozen(kw_only=True)
class _Ran:
    command: str
    exit_code: int | None = None
    output: str | None = None
    denied: bool | None = None


@frozen(kw_only=True)
class _Spent:
    input_tokens: Count
    output_tokens: Count
    cached_tokens: Count = 0
    model: str | None = None

    @property
    def tokens(self) -> Tokens:
        cached = min(self.cached_tokens, self.input_tokens)
        return Tokens(input=self.input_tokens, cached=cached, output=self.output_tokens)


@frozen(kw_only=True)
class _Failed:
    message: str = "the agent reported an error"
    provider: bool = False
    limit: bool = False
    retry_after: Amount | None = None
    status: int | None = None
    code: str | None = None


class ExternalStream(Stream):
    never_the_answer = ("command", "usage", "error", "message", "reasoning", "edit")

    def __init__(self) -> None:
        super().__init__()
        self._error: _Failed | None = None
        self._sum: Tokens | None = Tokens()

    def read(self, message: dict[str, Any]) -> Iterator[Step]:
        match convert(message, Typed).type:
            case "command":
                ran = convert(message, _Ran)
                self.retrying = False
                if ran.denied is not None:
                    self.denied = (self.denied or 0) + ran.denied
                yield Step(
                    "command",
                    status="declined" if ran.denied else None,
                    command=ran.command,
                    exit_code=None if ran.denied else ran.exit_code,
                    output=ran.output,
                )
            case "usage":
                self._add(message)
                yield Step("usage")
            case "answer":
                self.answer = convert(message.get("text"), str)
                self._error, self.retrying, self.answer_lost = None, False, False
                yield Step("answer")
            case "error":
                self._error = _Failed()  # stands even if the rest of the line is unreadable
                self._error = convert(message, _Failed)
                self.retrying = self._error.provider
                yield Step("error")
            case "message" | "reasoning" | "edit" as kind:
                yield Step(kind)
            case _:
                yield Step("other")

    def steps_in(self, message: dict[str, Any]) -> Iterator[TrajectoryStep]:
        match message["type"]:
            case "command":
                ran = convert(message, _Ran)
                status: StepStatus = "failed" if ran.exit_code else "completed"
                yield evolve(
                    tool_call(None, "shell", {"command": ran.command}),
                    status="declined" if ran.denied else status,
                    exit_code=ran.exit_code,
                    output=ran.output,
                )
            case "edit":
                stated = {key: value for key, value in message.items() if key != "type"}
                yield evolve(tool_call(None, "edit", stated, edits=True), status="completed")
            case "usage":
                spent = convert(message, _Spent)
                yield TrajectoryStep(kind="request", model=spent.model, tokens=spent.tokens)
            case "message" | "answer":
                yield TrajectoryStep(kind="message", text=convert(message.get("text"), str))
            case "reasoning":
                yield TrajectoryStep(kind="reasoning", text=convert(message.get("text"), str))
            case "error" if self._error:
                yield TrajectoryStep(kind="notice", text=self._error.message)

    def ending(self, exit_code: int | None) -> Ending | ProviderError:
        if error := self._error:
            if error.provider:
                codes = (error.code,) if error.code else ()
                return ProviderError(error.message, error.status, codes, error.retry_after)
            return Ending("requests" if error.limit else "runtime", error.message)
        if exit_code != 0:
            return Ending("runtime", f"the agent {exited(exit_code)}")
        if self.answer is None and not self.answer_lost:
            return Ending("runtime", "the agent ended with no answer event")
        return Ending("finished")

    def _add(self, message: dict[str, Any]) -> None:
        try:
            spent = convert(message, _Spent)
            self.tokens_at_least = convert(self.tokens_at_least + spent.tokens.total, Count)
        except ValidationError:
            self.tokens = self._sum = None  # one unreadable part makes the total unknown
            raise
        if self._sum is not None:
            self.tokens = self._sum = self._sum + spent.tokens
        if spent.model:
            self.note_model(spent.model)
