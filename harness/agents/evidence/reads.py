"""Weighing an agent's steps as reads of the supplied files, and keeping the best of each."""

import posixpath
from collections.abc import Callable, Collection, Mapping
from itertools import chain

from attrs import Factory, evolve, frozen

from harness.agents import shell
from harness.agents.base import Step
from harness.agents.steps import storable_exit_code
from harness.base import ceilings
from harness.base.digests import sha256_text
from harness.base.scrub import Scrubber
from harness.records.lock import Entry
from harness.records.rows import Category, Read
from harness.rules.calls.reads import is_part, whole_forms
from harness.rules.trees import folders_of

_LISTERS = ("ls", "find", "tree")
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
class Readable:
    """The files of one call's room that an agent may read."""

    # The files whose reads are always recorded, and those whose reads are recorded if there is one.
    files: Mapping[str, Entry] = Factory(dict)
    repository: Mapping[str, Entry] = Factory(dict)
    # It gives a file's bytes by its digest.
    content: Callable[[str], bytes]
    # The room's path, in each spelling that reaches it.
    rooms: Collection[str]


def digest_of(text: str | None, scrubber: Scrubber) -> str | None:
    """Scrubbed first, so that not even a digest can betray a secret."""
    return None if text is None else sha256_text(scrubber.text(text))


class Reads:
    def __init__(self, readable: Readable, scrubber: Scrubber) -> None:
        self.best = {
            path: Read(read="none", supplied_sha256=entry.sha256)
            for path, entry in readable.files.items()
        }
        self._readable, self._scrubber = readable, scrubber
        self._undelivered: dict[str, Read] = {}
        self._folders = {".", *folders_of(chain(readable.files, readable.repository))}

    def note(self, step: Step) -> Category | None:
        """Take in a step, and say what kind of step it is."""
        if step.delivers:
            for path, read in self._undelivered.items():
                _keep_best(self.best, path, read)
            self._undelivered.clear()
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
        path = shell.path_in_room(tidied, self._readable.rooms, self._folders)
        file = self._readable.files.get(path or "") or self._readable.repository.get(path or "")
        if path is None or file is None:
            return False
        attempt = Read(
            read="none",
            rule=step.rule,
            supplied_sha256=file.sha256,
            in_repository=path not in self._readable.files,
            command_sha256=digest_of(step.command or step.opened, self._scrubber),
            exit_code=storable_exit_code(step.exit_code),
        )
        read = self._weighed(attempt, step, file, whole=whole)
        if not read.missed and (step.awaits_delivery or step.by_subagent):
            if not step.by_subagent:
                _keep_best(self._undelivered, path, read)
            read = evolve(attempt, missed="undelivered")
        if whole or not read.missed:
            _keep_best(self.best, path, read)
        return True

    def _weighed(self, attempt: Read, step: Step, file: Entry, *, whole: bool) -> Read:
        if step.exit_code != 0:
            failed = step.exit_code is not None or step.status in ("failed", "declined")
            return evolve(attempt, missed="failed" if failed else "no_result")
        fits = file.bytes <= ceilings.REQUEST_BYTES  # no model could be sent a larger one
        forms = whole_forms(step.rule, self._readable.content(file.sha256)) if fits else ()
        if step.output in forms:
            # A whole read is the supplied file, whose digest is known anyway.
            confirmed = evolve(attempt, read="confirmed", output_sha256=sha256_text(step.output))
            return confirmed if whole else evolve(attempt, missed="other_output")
        if not step.output:
            return evolve(attempt, read=None, missed="no_output")
        if forms and is_part(step.output, forms[0]):
            return evolve(
                attempt, read="partial", output_sha256=digest_of(step.output, self._scrubber)
            )
        return evolve(attempt, missed="other_output")


def _keep_best(reads: dict[str, Read], path: str, read: Read) -> None:
    def rank(read: Read) -> int:
        return _SHOWN.index(read.missed or read.read or "none")

    if path not in reads or rank(read) > rank(reads[path]):
        reads[path] = read
