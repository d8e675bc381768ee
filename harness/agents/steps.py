"""Collecting a call's steps: scrubbed, capped, and with each result beside its call."""

import json
import threading
from collections import deque
from collections.abc import Iterable
from typing import Any

from attrs import evolve

from harness.base import ceilings
from harness.base.scrub import Scrubber
from harness.records.codec import encode
from harness.records.trajectory import Trajectory, TrajectoryStep

_NAME_CHARACTERS = 200
_ARGUMENTS = 100
# The keys under which agents give a shell its command.
_COMMAND_KEYS = ("command", "cmd")


def tool_call(
    call_id: str | None, tool: str, given: object, *, edits: bool = False
) -> TrajectoryStep:
    """`given` is the tool's arguments, perhaps as the JSON text that the model wrote."""
    try:
        parsed = json.loads(given) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        parsed = given
    arguments: dict[str, Any] = {}
    if isinstance(parsed, dict):
        arguments = dict(parsed)
    elif given:
        arguments = {"input": given}
    key = next((key for key in _COMMAND_KEYS if isinstance(arguments.get(key), str)), None)
    return TrajectoryStep(
        kind="edit" if edits else "tool",
        id=call_id,
        tool=tool,
        command=arguments.pop(key) if key else None,
        arguments=arguments,
    )


def text_in(content: object) -> str:
    """The text of a string, a list of blocks or an object. A block with no text is only named."""
    if isinstance(content, dict):
        stated = (content.get(key) for key in ("text", "content", "message"))
        inner = next((value for value in stated if value is not None), None)
        return f"[{content.get('type', 'data')}]" if inner is None else text_in(inner)
    if isinstance(content, list):
        return "\n".join(map(text_in, content))
    return "" if content is None else str(content)


def storable_exit_code(stated: int | None) -> int | None:
    """A runtime's output may state a number of any size."""
    return stated if abs(stated or 0) < 2**32 else None


class StepRecorder:
    """Past its limit it keeps the first steps and the last. Any thread may add to it."""

    def __init__(self, scrubber: Scrubber, limit: int = ceilings.KEPT_BYTES) -> None:
        self._scrubber, self._limit = scrubber, limit
        self._steps: dict[int, TrajectoryStep] = {}
        self._sizes: dict[int, int] = {}
        self._size = self._count = 0
        self._by_id: dict[str, int] = {}
        # The numbers of the steps that came after half of the limit was used.
        self._later: deque[int] = deque()
        self._guard = threading.Lock()

    def add(self, steps: Iterable[TrajectoryStep]) -> None:
        """A step with the id of an earlier one is that one's result."""
        for step in map(self._fit_to_store, steps):
            with self._guard:
                number = self._by_id.get(step.id or "")
                # Some providers give a new tool call the id of one that has ended.
                if number is None or (step.tool and self._steps[number].status):
                    self._hold(self._begin(step), step)
                else:
                    self._hold(number, _merged(self._steps[number], step))
                while self._size > self._limit:
                    self._drop(self._later.popleft() if self._later else max(self._steps))

    def ends_with(self, message: str) -> bool:
        with self._guard:
            said = (step.text for step in reversed(self._steps.values()) if step.kind == "message")
            return (next(said, None) or "").strip() == message.strip()

    def trajectory(self, *, from_gateway: bool) -> Trajectory:
        steps, last = list[TrajectoryStep](), 0
        with self._guard:
            for number in (*self._steps, self._count + 1):
                if dropped := number - last - 1:
                    steps.append(TrajectoryStep(kind="gap", dropped=dropped))
                if number in self._steps:
                    steps.append(self._steps[number])
                last = number
        return Trajectory(source="gateway" if from_gateway else "adapter", steps=tuple(steps))

    def _begin(self, step: TrajectoryStep) -> int:
        self._count += 1
        if self._later or self._size > self._limit // 2:
            self._later.append(self._count)
        if step.id:
            self._by_id[step.id] = self._count
        return self._count

    def _hold(self, number: int, step: TrajectoryStep) -> None:
        size = len(encode(step))
        self._size += size - self._sizes.get(number, 0)
        self._steps[number], self._sizes[number] = step, size

    def _drop(self, number: int) -> None:
        self._size -= self._sizes.pop(number)
        self._by_id.pop(self._steps.pop(number).id or "", None)

    def _fit_to_store(self, step: TrajectoryStep) -> TrajectoryStep:
        was_cut = step.cut or len(step.arguments) > _ARGUMENTS

        def text(value: str) -> str:
            nonlocal was_cut
            whole, half = self._scrubber.text(value), ceilings.STEP_CHARACTERS // 2
            if (left_out := len(whole) - 2 * half) <= 0:
                return whole
            was_cut = True
            return f"{whole[:half]}\n[harness: {left_out} characters cut here]\n{whole[-half:]}"

        def argument(value: Any) -> Any:
            """An argument that is no string keeps its shape, unless it had to be cut."""
            if isinstance(value, str):
                return text(value)
            try:
                value = self._scrubber.value(value)
                written = json.dumps(value, ensure_ascii=False)
                is_plain = written.count("[") + written.count("{") <= ceilings.NESTING
            except RecursionError:
                return "[harness: nested too deeply]"
            stored = text(written)
            return value if stored == written and is_plain else stored

        def name(value: str) -> str:
            return self._scrubber.text(value)[:_NAME_CHARACTERS]

        arguments = {name(k): argument(v) for k, v in list(step.arguments.items())[:_ARGUMENTS]}
        return evolve(
            step,
            id=step.id and name(step.id),
            tool=step.tool and name(step.tool),
            model=step.model and name(step.model),
            text=step.text and text(step.text),
            command=step.command and text(step.command),
            output=step.output and text(step.output),
            arguments=arguments,
            exit_code=storable_exit_code(step.exit_code),
            cut=was_cut,
        )


def _merged(call: TrajectoryStep, result: TrajectoryStep) -> TrajectoryStep:
    return evolve(
        call,
        kind="edit" if result.kind == "edit" else call.kind,
        command=result.command or call.command,
        arguments=result.arguments or call.arguments,
        status=call.status if call.status == "declined" else result.status or call.status,
        exit_code=call.exit_code if result.exit_code is None else result.exit_code,
        output=call.output if result.output is None else result.output,
        tokens=result.tokens or call.tokens,
        model=result.model or call.model,
        cut=call.cut or result.cut,
    )
