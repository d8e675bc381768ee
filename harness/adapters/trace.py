"""Following a runtime's stream: every step is checked, and only the first few are stored."""

import json
import posixpath
import re
from collections.abc import Collection, Mapping

from attrs import frozen

from harness import ceilings
from harness.adapters.base import Step, Stream
from harness.digests import sha256, sha256_text
from harness.judge import shell
from harness.judge.reads import is_part, whole_forms
from harness.lines import LineSplitter
from harness.records.rows import Category, Event, Read
from harness.scrub import Scrubber

_LISTERS = ("ls", "find", "tree")
_LISTS = re.compile(r"\b(?:ls|find|tree|rg --files)\b")
_SHOW_A_PART = ("head", "tail", "sed")
_RANK = {None: 0, "none": 0, "partial": 1, "confirmed": 2}


@frozen(kw_only=True)
class Subjects:
    """What to look out for in one call."""

    files: Mapping[str, bytes]
    # The room's path, in each spelling that reaches it.
    rooms: Collection[str]
    # Each way to name a tool in a command, and the tool that it names.
    tools: Mapping[str, str]
    artifact: str | None = None


class Trace:
    def __init__(self, stream: Stream, subjects: Subjects, scrubber: Scrubber) -> None:
        self.events: list[Event] = []
        self.events_dropped = 0
        self.reads = {
            path: Read(read="none", supplied_sha256=sha256(c)) for path, c in subjects.files.items()
        }
        self.tools_used: set[str] = set()
        self.artifact_listed = False
        self._stream = stream
        self._subjects = subjects
        self._scrubber = scrubber
        self._lines = LineSplitter(ceilings.STREAM_LINE_BYTES)
        self._undelivered: dict[str, Read] = {}

    def feed(self, chunk: bytes) -> None:
        lines = self._lines.feed(chunk)
        if len(self.events) == ceilings.EVENTS and len(lines) > 1 and b"{" not in chunk:
            self.events_dropped += len(lines) - 1  # a flood of plain text, counted at once
            del lines[1:]
        for line in lines:
            self._line(line)

    def finish(self) -> None:
        for line in self._lines.flush():
            self._line(line)

    def _line(self, line: bytes | None) -> None:
        if line is None or not line.lstrip().startswith(b"{"):
            self._step(Step("oversized_line" if line is None else "not_an_event"))
            return
        try:
            for step in self._stream.read(json.loads(line.decode(errors="replace"))):
                self._step(step)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            self._step(Step("not_an_event"))

    def _step(self, step: Step) -> None:
        if step.delivers:
            for path, read in self._undelivered.items():
                _keep_best(self.reads, path, read)
            self._undelivered.clear()
        category = self._check(step)
        if len(self.events) == ceilings.EVENTS:
            self.events_dropped += 1
            return
        plausible = step.exit_code is None or abs(step.exit_code) < 2**32
        event = Event(
            type=step.type,
            item_type=step.item_type,
            status=step.status,
            exit_code=step.exit_code if plausible else None,
            category=category,
            command_sha256=self._digest(step.command or step.opened),
            output_sha256=self._digest(step.output),
        )
        self.events.append(event)

    def _check(self, step: Step) -> Category | None:
        artifact = self._subjects.artifact
        if artifact and step.output and posixpath.basename(artifact) in step.output:
            lists = step.item_type == "Glob" or _LISTS.search(step.command or "")
            self.artifact_listed |= bool(lists) and step.exit_code == 0
        if step.opened is not None:
            return "read" if self._attempt(step, step.opened, whole=True) else "other"
        if step.command is None:
            return None
        if not (words := shell.simple_command(step.command)):
            return "unrecognised"
        if (operand := shell.cat_operand(words)) and self._attempt(step, operand, whole=True):
            return "read"
        if tool := self._subjects.tools.get(words[0]):
            self.tools_used.update([tool] if step.exit_code == 0 else [])
            return "tool"
        if words[0] in _SHOW_A_PART:
            self._attempt(step, words[-1], whole=False)
        return "listing" if words[0] in _LISTERS else "other"

    def _attempt(self, step: Step, operand: str, *, whole: bool) -> bool:
        """Weigh a step as a read. False if it is not aimed at a supplied file."""
        path = shell.path_in_room(operand, self._subjects.rooms)
        if path is None or path not in self.reads:
            return False
        if step.exit_code != 0 or step.output is None:
            return True
        forms = whole_forms(step.rule, self._subjects.files[path])
        confirmed = whole and step.output in forms
        if confirmed or (forms and step.output not in forms and is_part(step.output, forms[0])):
            read = Read(
                read="confirmed" if confirmed else "partial",
                rule=step.rule,
                supplied_sha256=self.reads[path].supplied_sha256,
                command_sha256=self._digest(step.command or step.opened),
                # A whole read is the supplied file, whose digest is known anyway.
                output_sha256=sha256_text(step.output) if confirmed else self._digest(step.output),
                exit_code=0,
            )
            _keep_best(self._undelivered if step.awaits_delivery else self.reads, path, read)
        return True

    def _digest(self, text: str | None) -> str | None:
        return None if text is None else sha256_text(self._scrubber.text(text))


def _keep_best(reads: dict[str, Read], path: str, read: Read) -> None:
    if path not in reads or _RANK[read.read] > _RANK[reads[path].read]:
        reads[path] = read
