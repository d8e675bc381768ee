"""The read rules: what a tool must have returned for a file to count as read whole."""

import re

from harness.digests import sha256_text
from harness.records.rows import Read, ReadRule

_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")
_SAMPLE = 200


def as_read_tool_shows(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def as_bash_tool_shows(text: str) -> str:
    return _LEADING_BLANK_LINES.sub("", text).rstrip()


def whole_forms(rule: ReadRule, content: bytes) -> tuple[str, ...]:
    """The outputs that are the whole file, after only the losses that the tool itself causes."""
    try:
        text = content.decode()
    except UnicodeDecodeError:
        return ()  # every runtime replaces such bytes, so none returns the file exactly
    if rule == "claude-read-v1":
        shown = as_read_tool_shows(text)
        return shown, shown.removesuffix("\n")
    return (as_bash_tool_shows(text) if rule == "claude-bash-v1" else text,)


def is_part(output: str, whole: str) -> bool:
    """A stretch of the file, or a cut version that still shows how it begins."""
    if not output.strip() or len(output) >= len(whole):
        return False
    return output in whole or whole[:_SAMPLE] in output


def evidence_confirms(read: Read, content: bytes | None) -> bool:
    """Whether the stored digests show a whole read. `cat-v1` needs no content for that."""
    if read.exit_code != 0 or read.command_sha256 is None:
        return False
    if content is None:
        return read.output_sha256 == read.supplied_sha256
    return read.output_sha256 in set(map(sha256_text, whole_forms(read.rule, content)))


def unmet(reads: dict[str, Read]) -> list[str]:
    """The files that fail a required read, each with the reason."""
    return [
        f"{path} ({_shortfall(read)})"
        for path, read in reads.items()
        if read.read != "confirmed" or read.sent is False
    ]


def _shortfall(read: Read) -> str:
    if read.read == "confirmed":
        return "read, but not sent whole to the model"
    return "read only in part" if read.read == "partial" else "no read confirmed"
