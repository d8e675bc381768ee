"""Following a runtime's stream: every step is passed on, and only the first few are stored."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec import ValidationError

from harness.agents.base import Step, Stream
from harness.agents.evidence.delivery import Uses
from harness.agents.evidence.files import Reads, digest_of
from harness.agents.steps import storable_exit_code
from harness.base import ceilings
from harness.base.lines import LineSplitter
from harness.base.scrub import Scrubber
from harness.records.rows import Event
from harness.records.trajectory import TrajectoryStep

_LOG_LINE_BYTES = 100_000


class Trace:
    """Reads a runtime's output as it arrives, and hands each step to `follow`.

    `record` takes the steps of the trajectory, where one is kept.
    """

    def __init__(
        self,
        stream: Stream,
        follow: Callable[[Step], None] = lambda _: None,
        record: Callable[[Iterable[TrajectoryStep]], None] = lambda _: None,
    ) -> None:
        self.steps = 0
        self._stream, self._follow, self._record = stream, follow, record
        self._lines = LineSplitter(ceilings.STREAM_LINE_BYTES)
        self._log_lines = LineSplitter(_LOG_LINE_BYTES)

    def feed(self, chunk: bytes) -> None:
        lines = self._lines.feed(chunk)
        if self.steps >= ceilings.EVENTS and len(lines) > 1 and b"{" not in chunk:
            self.steps += len(lines) - 1  # a flood of plain text, counted at once
            del lines[1:]
        for line in lines:
            self._line(line)

    def feed_stderr(self, chunk: bytes) -> None:
        self._log(self._log_lines.feed(chunk))

    def finish(self) -> None:
        for line in self._lines.flush():
            self._line(line)
        self._log(self._log_lines.flush())
        for step in self._stream.last_steps():
            self._step(step)

    def _log(self, lines: list[bytes | None]) -> None:
        for line in filter(None, lines):
            steps = list(self._stream.read_stderr(line.decode(errors="replace")))
            self._record(steps)

    def _line(self, line: bytes | None) -> None:
        if line is None:
            self._stream.overlong(self._lines.heads.pop(0))
            self._record([TrajectoryStep(kind="gap", dropped=1)])
            self._step(Step("oversized_line"))
            return
        if not line.lstrip().startswith(b"{"):
            self._step(Step("not_an_event"))
            return
        try:
            message = json.loads(line.decode(errors="replace"))
        except (ValueError, RecursionError):
            self._step(Step("not_an_event"))
            return
        try:
            for step in self._stream.read(message):
                self._step(step)
            with suppress(ValidationError):  # the checks have had what they need
                self._record(self._stream.steps_in(message))
        except (ValidationError, UnicodeEncodeError):  # the second is a key with half a character
            self._step(Step("not_an_event"))

    def _step(self, step: Step) -> None:
        self.steps += 1
        self._follow(step)


class Activity:
    """What an agent did: its reads, its use of tools, and the first of its events."""

    def __init__(self, reads: Reads, uses: Uses, scrubber: Scrubber) -> None:
        self.reads, self.uses, self._scrubber = reads, uses, scrubber
        self.events: list[Event] = []

    def note(self, step: Step) -> None:
        category = self.reads.note(step)
        if self.uses.note(step) and category != "read":
            category = "tool"
        if len(self.events) < ceilings.EVENTS:
            event = Event(
                type=step.type,
                item_type=step.item_type,
                status=step.status,
                exit_code=storable_exit_code(step.exit_code),
                category=category,
                command_sha256=digest_of(step.command or step.opened, self._scrubber),
                output_sha256=digest_of(step.output, self._scrubber),
            )
            self.events.append(event)
