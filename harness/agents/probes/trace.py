"""Following a runtime's stream: every step is checked, and only the first few are stored."""

import json
import posixpath
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from itertools import chain

from attrs import Factory, evolve, frozen
from msgspec import ValidationError

from harness.agents import shell
from harness.agents.base import Step, Stream
from harness.agents.probes.listings import Listings
from harness.agents.probes.outside import Outside
from harness.agents.probes.uses import Uses
from harness.agents.steps import storable_exit_code
from harness.base import ceilings
from harness.base.digests import sha256_text
from harness.base.lines import LineSplitter
from harness.base.scrub import Scrubber
from harness.records.lock import Entry
from harness.records.rows import Category, Event, Read
from harness.records.trajectory import TrajectoryStep
from harness.rules.calls.reads import is_part, whole_forms
from harness.rules.trees import folders_of

_LISTERS = ("ls", "find", "tree")
_LOG_LINE_BYTES = 100_000
_SHOW_A_PART = ("head", "tail", "sed")
# From the attempt that shows least to the one that shows most.
_SHOWN = (
    "none",
    "no_result",
    "failed",
    "other_output",
    "undelivered",
    "no_output",
    "partial",
    "confirmed",
)


@frozen(kw_only=True)
class Subjects:
    """What to look out for in one call."""

    # The files whose reads are followed, and how to get one's bytes by its digest.
    files: Mapping[str, Entry]
    content: Callable[[str], bytes]
    # The room's path, in each spelling that reaches it.
    rooms: Collection[str]
    # As `Uses` takes them.
    tools: Mapping[str, str]
    servers: Mapping[str, str] = Factory(dict)
    skills: Mapping[str, str] = Factory(dict)
    # The files whose reads are recorded only where there is one.
    repository: Mapping[str, Entry] = Factory(dict)
    # As `Listings` takes them.
    artifact: str | None = None
    team_files: Collection[str] = ()
    outside: Outside | None = None


class Trace:
    def __init__(
        self,
        stream: Stream,
        subjects: Subjects,
        scrubber: Scrubber,
        record: Callable[[Iterable[TrajectoryStep]], None] | None = None,
    ) -> None:
        """`record` takes the steps of the trajectory, where one is kept."""
        self._record = record
        self.events: list[Event] = []
        self.events_dropped = 0
        self.reads = {
            path: Read(read="none", supplied_sha256=entry.sha256)
            for path, entry in subjects.files.items()
        }
        self.uses = Uses(tools=subjects.tools, servers=subjects.servers, skills=subjects.skills)
        self.listings = Listings(subjects.artifact, subjects.team_files)
        self._stream = stream
        self._subjects = subjects
        self._scrubber = scrubber
        self._lines = LineSplitter(ceilings.STREAM_LINE_BYTES)
        self._log_lines = LineSplitter(_LOG_LINE_BYTES)
        self._named_outside: set[str] = set()
        self._undelivered: dict[str, Read] = {}
        self._folders = {".", *folders_of(chain(subjects.files, subjects.repository))}

    @property
    def named_outside(self) -> tuple[str, ...] | None:
        return tuple(sorted(self._named_outside)) if self._subjects.outside else None

    def feed(self, chunk: bytes) -> None:
        lines = self._lines.feed(chunk)
        if len(self.events) == ceilings.EVENTS and len(lines) > 1 and b"{" not in chunk:
            self.events_dropped += len(lines) - 1  # a flood of plain text, counted at once
            del lines[1:]
        for line in lines:
            self._line(line)

    def feed_stderr(self, chunk: bytes) -> None:
        self._log(self._log_lines.feed(chunk))

    def finish(self) -> None:
        for line in self._lines.flush():
            self._line(line)
        self._log(self._log_lines.flush())

    def _log(self, lines: list[bytes | None]) -> None:
        for line in filter(None, lines):
            steps = list(self._stream.read_stderr(line.decode(errors="replace")))
            if self._record:
                self._record(steps)

    def _line(self, line: bytes | None) -> None:
        if line is None:
            self._stream.overlong(self._lines.heads.pop(0))
            if self._record:
                self._record([TrajectoryStep(kind="gap", dropped=1)])
        if line is None or not line.lstrip().startswith(b"{"):
            self._step(Step("oversized_line" if line is None else "not_an_event"))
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
                if self._record:
                    self._record(self._stream.steps_in(message))
        except (ValidationError, UnicodeEncodeError):  # the second is a key with half a character
            self._step(Step("not_an_event"))

    def _step(self, step: Step) -> None:
        if step.delivers:
            for path, read in self._undelivered.items():
                _keep_best(self.reads, path, read)
            self._undelivered.clear()
        if self._subjects.outside and (words := step.command or step.opened):
            self._named_outside |= self._subjects.outside.named_in(words)
        is_tool = self.uses.note(step)
        category = self._check(step)
        category = "tool" if is_tool and category != "read" else category
        if len(self.events) == ceilings.EVENTS:
            self.events_dropped += 1
            return
        event = Event(
            type=step.type,
            item_type=step.item_type,
            status=step.status,
            exit_code=storable_exit_code(step.exit_code),
            category=category,
            command_sha256=self._digest(step.command or step.opened),
            output_sha256=self._digest(step.output),
        )
        self.events.append(event)

    def _check(self, step: Step) -> Category | None:
        self.listings.note(step)
        if step.opened is not None:
            return "read" if self._attempt(step, step.opened, whole=True) else "other"
        if step.command is None:
            return None
        if not (words := shell.simple_command(step.command)):
            return "unrecognised"
        if (operand := shell.cat_operand(words)) and self._attempt(step, operand, whole=True):
            return "read"
        if words[0] in _SHOW_A_PART:
            self._attempt(step, words[-1], whole=False)
        return "listing" if words[0] in _LISTERS else "other"

    def _attempt(self, step: Step, operand: str, *, whole: bool) -> bool:
        """Weigh a step as a read. False if it is not aimed at a supplied file."""
        # A reading tool tidies a path before it opens it. A shell goes through each folder.
        tidied = posixpath.normpath(operand) if step.opened else operand
        path = shell.path_in_room(tidied, self._subjects.rooms, self._folders)
        file = self._subjects.files.get(path or "") or self._subjects.repository.get(path or "")
        if path is None or file is None:
            return False
        attempt = Read(
            read="none",
            rule=step.rule,
            supplied_sha256=file.sha256,
            in_repository=path not in self._subjects.files,
            command_sha256=self._digest(step.command or step.opened),
            exit_code=storable_exit_code(step.exit_code),
        )
        read = self._weighed(attempt, step, file, whole=whole)
        if not read.missed and (step.awaits_delivery or step.by_subagent):
            if not step.by_subagent:
                _keep_best(self._undelivered, path, read)
            read = evolve(attempt, missed="undelivered")
        if whole or not read.missed:
            _keep_best(self.reads, path, read)
        return True

    def _weighed(self, attempt: Read, step: Step, file: Entry, *, whole: bool) -> Read:
        if step.exit_code != 0:
            failed = step.exit_code is not None or step.status in ("failed", "declined")
            return evolve(attempt, missed="failed" if failed else "no_result")
        fits = file.bytes <= ceilings.REQUEST_BYTES  # no model could be sent a larger one
        forms = whole_forms(step.rule, self._subjects.content(file.sha256)) if fits else ()
        if step.output in forms:
            # A whole read is the supplied file, whose digest is known anyway.
            confirmed = evolve(attempt, read="confirmed", output_sha256=sha256_text(step.output))
            return confirmed if whole else evolve(attempt, missed="other_output")
        if not step.output:
            return evolve(attempt, read=None, missed="no_output")
        if forms and is_part(step.output, forms[0]):
            return evolve(attempt, read="partial", output_sha256=self._digest(step.output))
        return evolve(attempt, missed="other_output")

    def _digest(self, text: str | None) -> str | None:
        return None if text is None else sha256_text(self._scrubber.text(text))


def _keep_best(reads: dict[str, Read], path: str, read: Read) -> None:
    def rank(read: Read) -> int:
        return _SHOWN.index(read.missed or read.read or "none")

    if path not in reads or rank(read) > rank(reads[path]):
        reads[path] = read
