"""A fix's question: its commit's message and its release note, made fair."""

import re
from textwrap import dedent

from harness.base.words import shortened
from harness.tools.importers.git.fixes import Fix
from harness.tools.vet.code import without_strings, words_of
from harness.tools.vet.needs import output
from harness.tools.vet.needs.base import Tests
from harness.tools.vet.repair import UnfairError, with_interface, without_giveaways
from harness.tools.vet.subject import Subject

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
# A message of only these says nothing of what to do.
_EMPTY_WORDS = re.compile(
    r"(?:a|an|the|and|for|to|of|in|on|from|with|some|more|few|minor|small|new|it|up|per|as|pr"
    r"|fix|address|apply|update|improve|tweak|change|add|remove|clean|cleanup|refactor|work|wip"
    r"|review|comment|feedback|suggestion|code|test|bug|issue|typo|style|lint|chore|doc|misc|\d+)"
    r"(?:e?s|e?d|ing|ments?)?"
)
_IS_NO_REQUEST = re.compile(r"(?:\S+: )?(?:revert|merge|rename)\b", re.IGNORECASE)
_HEDGES = re.compile(r"\b(?:sometimes|some cases|edge cases?|broken|properly|regression)\b")
_WORDS_TO_EXPLAIN = 25
_REMOVES = re.compile(r"(?:\S+: )?(?:remove|delete|drop)\b", re.IGNORECASE)
_ABOUT_THE_CODE = re.compile(
    r"\b(?:(?<!\band )(?<!\badd )tests|(?:flaky|unit) test|refactor\w*|clean ?up|simplify)\b",
    re.IGNORECASE,
)
# How many new lines a message can specify: so many in any case, and so many more for each word.
_LINES_OF_CODE, _LINES_OF_TESTS = (12, 1), (60, 3)
_MOST_WORDS = 100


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
        _refuse_if_unclear(fix, question, note)
        _refuse_if_narrow(fix.subject, repaired)
    return repaired


def without_references(text: str) -> str:
    return _MENTION.sub("", _TRAILER.sub("", text)).strip()


def _release_note(fix: Fix) -> str:
    """It says what changed for users, which a commit's message often does not."""
    notes = (one for one in fix.changed_solution if _RELEASE_NOTES.search(one.path))
    lines = [line for one in notes for line in one.added if not _NO_NOTE.match(line)]
    return dedent("\n".join(lines)) if len(lines) <= _LONGEST_NOTE else ""


def _refuse_if_unclear(fix: Fix, question: str, note: str) -> None:
    words, title = re.findall(r"\w+", question.lower()), fix.message.partition("\n")[0]
    if all(map(_EMPTY_WORDS.fullmatch, words)) or _IS_NO_REQUEST.match(title):
        raise UnfairError("its message does not say what to change")
    if _HEDGES.search(question) and len(words) < _WORDS_TO_EXPLAIN:
        raise UnfairError("its message does not say when the fault shows")
    if _REMOVES.match(title) and not any(re.search(r"\w", line) for line in fix.subject.added):
        raise UnfairError("its message says what to remove, which is all of the fix")
    if _ABOUT_THE_CODE.search(title) and (not note or _ABOUT_THE_CODE.search(note)):
        raise UnfairError("its message is about the tests or the code, and not about behaviour")
    subject = fix.subject
    sizes = (
        ("code", subject.added, _LINES_OF_CODE),
        ("tests", subject.added_to_tests, _LINES_OF_TESTS),
    )
    for what, lines, (in_any_case, for_each_word) in sizes:
        added = sum(1 for line in lines if re.search(r"\w", line))
        if added > in_any_case + for_each_word * min(len(words), _MOST_WORDS):
            raise UnfairError(f"it adds {added:,} lines of {what}, more than its message specifies")


def _refuse_if_narrow(subject: Subject, question: str) -> None:
    """Such tests are fair only at times, and a history has other commits to take in their place."""
    tests = Tests(subject)
    if any(code.added and code.path.endswith((".snap", ".golden")) for code in subject.tests):
        raise UnfairError("its tests compare the whole output with a snapshot")
    code = without_strings("\n".join(subject.added))
    used = {name for one in subject.solution for name in one.changed_functions} | words_of(code)
    tied = {name for name in tests.mocked if name in used or name.startswith("_")}
    tied.update(re.findall(r"(?<!\bself)(?<!\bthis)\.(_[a-z]\w*)", tests.code))
    if tied:
        raise UnfairError(f"its tests reach into the code, at {min(tied)}")
    if text := output.unstated_output(subject, tests, question):
        raise UnfairError(f'its tests expect text that no question gives: "{shortened(text)}"')
