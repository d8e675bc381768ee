"""A fix's question: its commit's message and its release note, made fair."""

import re
from textwrap import dedent

from harness.tools.importers.git.fairness import Wording, refuse_if_doubtful
from harness.tools.importers.git.fixes import Fix
from harness.tools.vet.repair import with_interface, without_giveaways

_REFERENCE = r"(?:[\w./-]*#\d+|GH-\d+|https?://\S+)"
_CLOSES = r"(?:fix(?:e[sd])?|close[sd]?|resolve[sd]?|refs?|see(?: also)?|related(?: to)?|issue|pr)"
_NUMBER = r"(?:[\w./-]*#\d+|GH-\d+)"
# A whole line, below the title.
_TRAILER = re.compile(
    r"\n[ \t*-]*(?:[\w-]+-by: .*@.*|(?:Change-Id|Reviewed-on|PR-URL|Differential Revision): .*"
    r"|cc:? @.*|\(cherry picked from .*|-{4,}|\W*Generated with \[.*"
    rf"|(?:{_CLOSES}:? +{_REFERENCE}|(?:\w+:? +){{1,2}}{_NUMBER})"
    rf"(?:[, ]+(?:and )?{_REFERENCE})*\.?)"
    r"[ \t]*$",
    re.IGNORECASE | re.MULTILINE,
)
_MENTION = re.compile(
    rf" *\((?:{_CLOSES} +)?{_NUMBER}\)| *[{{:](?:issue|pr|pull)[}}:]`[^`]*`| *\(\[#\d+\]\(\S+\)\)"
    rf"|[,.]? +{_CLOSES}:? +{_NUMBER}\.?$",
    re.IGNORECASE | re.MULTILINE,
)
_RELEASE_NOTES = re.compile(
    r"(?:^|/)(?:change(?:s|log)|history|news|release[-_]?notes)[^/]*(?:/[^/]+)?$|^\.changeset/.*\.md$",
    re.IGNORECASE,
)
# A heading, its underline, and the front matter of a changeset.
_NO_NOTE = re.compile(
    r"\W*$|#|(?:version |v)?\d+\.\d|(?:un)?released\b|['\"].*: (?:patch|minor|major)", re.IGNORECASE
)
_HOW_IT_WAS_FIXED = re.compile(r"[:;] [^:;\n]*\b(?:is|are|it) now\b.*")
_LONGEST_NOTE = 25


def question_of(fix: Fix, *, was_named: bool) -> str:
    """Raises `UnfairError`. The user who names a commit may mean to write its question."""
    message, note = map(without_references, (fix.message, _release_note(fix)))
    # A release note tells what users see. A message tells of the fault first, and then of the fix.
    title, *body = re.split(r"\n\s*\n", message)
    paragraphs = [_HOW_IT_WAS_FIXED.sub(".", note)] if note else [title, *body[:1]]
    if not note and body[1:] and body[0].endswith(":"):  # an example follows
        paragraphs.append(body[1])
    question = without_giveaways(fix.subject, "\n\n".join(paragraphs))
    repaired = with_interface(fix.subject, question or fix.message)
    if not was_named:
        refuse_if_doubtful(fix.subject, Wording(title.partition("\n")[0], note, question, repaired))
    return repaired


def without_references(text: str) -> str:
    return _MENTION.sub("", _TRAILER.sub("", text)).strip()


def _release_note(fix: Fix) -> str:
    """It says what changed for users, which a commit's message often does not."""
    notes = (one for one in fix.changed_solution if _RELEASE_NOTES.search(one.path))
    lines = [line for one in notes for line in one.added if not _NO_NOTE.match(line)]
    first = next((n for n, line in enumerate(lines) if re.match(r"\s*[-*] ", line)), 0)
    lines = lines[first:]  # any line before it only mends the end of an older entry
    return dedent("\n".join(lines)) if len(lines) <= _LONGEST_NOTE else ""
