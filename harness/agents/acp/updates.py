"""A session's updates, and the tool calls that they build up piece by piece."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

from attrs import evolve
from msgspec import Struct, field, structs

from harness.agents.base import OPEN_TOOL_CALLS, Step, label
from harness.agents.evidence.files import SENT_RULE
from harness.agents.steps import text_in, tool_call
from harness.records.trajectory import StepStatus, TrajectoryStep

_EDITS = ("edit", "delete", "move")
_KINDS = ("read", "execute", "search", "think", "fetch", *_EDITS)
_PATH_KEYS = ("file_path", "filePath", "path", "absolute_path")
# The protocol has no place for an exit code, so each agent gives it a name of its own.
_EXIT_KEYS = ("exitCode", "exit_code", "exit", "returncode")
_EXIT_IN_WORDS = re.compile(r"(?im)^Exit code:? (\d{1,9})$")


class _Location(Struct):
    path: str


class Update(Struct, rename="camel"):
    """A field that is None stays as an earlier update of the same tool call had it."""

    session_update: str = ""
    tool_call_id: str = ""
    name: str | None = None
    title: str | None = None
    kind: str | None = None
    status: str | None = None
    content: Any = None
    locations: tuple[_Location, ...] | None = None
    raw_input: Any = None
    raw_output: Any = None
    meta: Any = field(default=None, name="_meta")


class ToolCall:
    def __init__(self) -> None:
        self._now = Update()
        self._tool = ""

    @property
    def has_ended(self) -> bool:
        return self._now.status in ("completed", "failed")

    def take(self, update: Update) -> None:
        stated = {key: value for key, value in structs.asdict(update).items() if value is not None}
        self._now = structs.replace(self._now, **stated)
        # A later title says what was done, and the first is more often the tool's name.
        self._tool = self._now.name or self._tool or update.title or ""

    def trajectory(self) -> Iterator[TrajectoryStep]:
        """The call as it stands. Its arguments may come only after it has begun."""
        now = self._now
        given = now.raw_input or self._stated_otherwise()
        step = tool_call(now.tool_call_id, self._tool or "tool", given, edits=now.kind in _EDITS)
        step = evolve(step, command=self._command or step.command)
        if self.has_ended:
            step = evolve(step, status=self._status, exit_code=self._exit, output=self._output)
        yield step

    def as_step(self) -> Step:
        exit_code = self._exit
        if exit_code is None and self._status == "completed":
            exit_code = 0
        return Step(
            "tool_call",
            label(self._now.kind, _KINDS),
            self._status,
            command=self._command,
            opened=self._path if self._now.kind == "read" else None,
            tool=self._tool,
            exit_code=exit_code,
            output=self._output,
            rule=SENT_RULE,
            lists=self._now.kind == "search",
        )

    def _stated_otherwise(self) -> dict[str, Any]:
        """The protocol does not require a tool's input, but has a place for a path and a diff."""
        blocks = self._now.content if isinstance(self._now.content, list) else []
        diffs = (one for one in blocks if isinstance(one, dict) and one.get("type") == "diff")
        return next(diffs, {"path": self._path} if self._path else {})

    @property
    def _given(self) -> dict[str, Any]:
        return self._now.raw_input if isinstance(self._now.raw_input, dict) else {}

    @property
    def _path(self) -> str | None:
        named = (
            *map(self._given.get, _PATH_KEYS),
            *(one.path for one in self._now.locations or ()),
        )
        return next((path for path in named if isinstance(path, str)), None)

    @property
    def _command(self) -> str | None:
        if self._now.kind != "execute":
            return None
        command = self._given.get("command") or self._given.get("cmd") or self._now.title or ""
        return shlex.join(map(str, command)) if isinstance(command, list) else str(command)

    @property
    def _output(self) -> str:
        raw = self._now.raw_output
        return raw if isinstance(raw, str) else text_in(self._now.content or raw)

    @property
    def _exit(self) -> int | None:
        if self._now.kind != "execute":
            return None
        in_words = map(int, _EXIT_IN_WORDS.findall(self._output))
        return next(_exit_codes([self._now.raw_output, self._now.meta]), next(in_words, None))

    @property
    def _status(self) -> StepStatus:
        return "completed" if self._now.status == "completed" and not self._exit else "failed"


def _exit_codes(value: object, depth: int = 4) -> Iterator[int]:
    if isinstance(value, dict):
        yield from (value[key] for key in _EXIT_KEYS if type(value.get(key)) is int)
        value = list(value.values())
    if isinstance(value, list) and depth:
        for inner in value:
            yield from _exit_codes(inner, depth - 1)


class ToolCalls:
    """Those that have not ended yet."""

    def __init__(self) -> None:
        self._open: dict[str, ToolCall] = {}

    def note(self, update: Update) -> ToolCall:
        call = self._open.pop(update.tool_call_id, None) or ToolCall()
        call.take(update)
        if not call.has_ended and len(self._open) < OPEN_TOOL_CALLS:
            self._open[update.tool_call_id] = call
        return call
