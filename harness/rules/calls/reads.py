"""What a tool must have returned for a file to count as read whole."""

import re
from collections.abc import Callable

from harness.base.digests import sha256_text
from harness.records.rows import Miss, Read
from harness.rules.revisions import class_named

_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")
# An output that holds so many of a file's first characters shows how the file begins.
_BEGINNING = 200
_MISSES: dict[Miss, str] = {
    "no_result": "a read began, but the stream has no result for it",
    "failed": "the read failed",
    "other_output": "the read returned something else",
    "undelivered": "it was read, but the model that answered was not given the result",
    "no_output": "a read ran, but its output is missing from the stream",
}


class WholeRead:
    """`cat-v1`: a file is read whole when a command returns exactly its text."""

    def forms(self, text: str) -> tuple[str, ...]:
        """The outputs that are the whole file, after only the losses that the tool causes."""
        return (text,)


class TrimmedRead(WholeRead):
    """`claude-bash-v1`: as `cat-v1`, less leading blank lines and trailing white space."""

    def forms(self, text: str) -> tuple[str, ...]:
        return (_LEADING_BLANK_LINES.sub("", text).rstrip(),)


class LinewiseRead(WholeRead):
    """`claude-read-v1`: the file, less a byte-order mark, its CRs and perhaps its last newline."""

    def forms(self, text: str) -> tuple[str, ...]:
        shown = text.removeprefix("\ufeff").replace("\r\n", "\n")
        return shown, shown.removesuffix("\n")


class SentRead(LinewiseRead):
    """`sent-v1`: as `claude-read-v1`, and perhaps less the white space at the file's two ends."""

    def forms(self, text: str) -> tuple[str, ...]:
        shown = super().forms(text)
        return text, text.strip(), *shown, shown[0].strip()


def whole_forms(revision: str, content: bytes) -> tuple[str, ...]:
    """The outputs that count as the whole of a file under this revision."""
    try:
        text = content.decode()
    except UnicodeDecodeError:
        return ()  # every runtime replaces such bytes, so none returns the file exactly
    rule: WholeRead = class_named(revision, "read")()
    return rule.forms(text)


def is_part(output: str, whole: str) -> bool:
    """Whether an output is a stretch of the file, or a cut version that shows how it begins."""
    if not output.strip() or len(output) >= len(whole):
        return False
    return output in whole or whole[:_BEGINNING] in output


def evidence_confirms(read: Read, content: Callable[[str], bytes]) -> bool:
    """Whether the stored digests show a whole read. `content` gives a file by its digest."""
    if read.exit_code != 0 or read.command_sha256 is None or read.output_sha256 is None:
        return False
    if read.rule == "cat-v1":  # the output is the file itself, so no content is needed
        return read.output_sha256 == read.supplied_sha256
    forms = whole_forms(read.rule, content(read.supplied_sha256))
    return read.output_sha256 in set(map(sha256_text, forms))


def unmet(reads: dict[str, Read]) -> list[str]:
    """The files that fail a required read, each with the reason."""
    return [f"{path} ({_shortfall(read)})" for path, read in reads.items() if not read.is_whole]


def _shortfall(read: Read) -> str:
    if read.read == "confirmed":
        return "read, but not sent whole to the model"
    if read.missed:
        return _MISSES[read.missed]
    return "read only in part" if read.read == "partial" else "no read confirmed"
