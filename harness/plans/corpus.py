"""Reading a corpus as a person wrote it, and refusing what cannot be meant."""

import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from harness.errors import InputError
from harness.paths import as_text
from harness.plans.written import quoted_line, refuse_deep, structure, too_deep
from harness.records.corpus import Case, File, documents

_UNUSABLE_IN_A_PATH = re.compile(r"[\x00-\x1f\\]")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def parse_corpus(raw: bytes, name: str) -> dict[str, Case]:
    """The cases by id, in written order."""
    cases: dict[str, Case] = {}
    text = as_text(raw, name)
    del raw  # or a large corpus would be in memory three times over
    may_hold_surrogates = bool(_ESCAPED_SURROGATE.search(text))
    for number, document in enumerate(_documents(text, name), 1):
        known_as = document.get("id") if isinstance(document, dict) else None
        where = f"{name}: case {number}" + (f" ({known_as!r:.60})" if known_as else "")
        refuse_deep(document, where)
        if may_hold_surrogates:
            _refuse_half_characters(document, where)
        case = structure(Case, document, where)
        if case.id in cases:
            raise InputError(f"{where}: this id is repeated; give each case its own")
        _check(case, where)
        cases[case.id] = case
    if not cases:
        raise InputError(f"{name}: holds no cases; add one with an id and a question")
    return cases


def room_path(path: str, where: str) -> str:
    """The one spelling of a path inside a room."""
    clean = posixpath.normpath(path)
    if clean == ".." or clean.startswith(("/", "../")):
        raise InputError(
            f"{where}: the path {path!r} leaves the room; make it relative, without .."
        )
    if _UNUSABLE_IN_A_PATH.search(clean):
        raise InputError(
            f"{where}: the path {path!r} holds a backslash or a control character; "
            "separate folders with /"
        )
    if len(clean) > 1000 or any(len(part.encode()) > 255 for part in clean.split("/")):
        raise InputError(f"{where}: the path {path[:60]!r}… is too long; shorten it")
    return clean


def _documents(text: str, name: str) -> Iterator[Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        document = dict(pairs)
        if len(document) < len(pairs):
            keys = [key for key, _ in pairs]
            key = next(key for key in keys if keys.count(key) > 1)
            owner = f" in {document['id']!r:.60}" if "id" in document else ""
            raise InputError(f"{name}: the key {key!r} is repeated{owner}; keep one")
        return document

    try:
        yield from documents(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}: line {error.lineno}, column {error.colno}: {error.msg}, near "
            f"{quoted_line(text, error.lineno, error.colno)}; "
            "mend the JSON (it allows no comments and no trailing commas)"
        ) from error
    except RecursionError:
        raise too_deep(name) from None


def _refuse_half_characters(document: Any, where: str) -> None:
    try:
        json.dumps(document, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{where}: holds half of a \\u surrogate pair; remove it") from error


def _check(case: Case, where: str) -> None:
    for file in case.every_file:
        _check_file(file, where)
    for arm in ("control", "treatment"):
        if getattr(case, arm) is not None and arm in case.arms:
            raise InputError(f"{where}: {arm!r} is given twice, once under 'arms'; keep one")
    if (expected := case.expected) is None:
        return
    by_answer = expected.answer or expected.pattern
    if expected.grader and by_answer:
        raise InputError(f"{where}: expected has both a grader and an answer; keep one")
    if expected.grader and not expected.grader.command:
        raise InputError(f"{where}: expected.grader.command is empty; name a program")
    if not by_answer and (expected.aliases or expected.stale_answers or expected.evidence):
        raise InputError(f"{where}: expected has no 'answer' or 'pattern'; add one")


def _check_file(file: File, where: str) -> None:
    path = room_path(file.path, where)
    if (file.content is None) == (file.source is None):
        raise InputError(f"{where}: the file {path!r} needs either 'content' or 'source'")
    if path == "." and file.source is None:
        raise InputError(f"{where}: the path {file.path!r} is the room itself; name a file")


def check_pattern(pattern: str, where: str) -> None:
    import regex  # it has time limits, and only plans with patterns pay for its import

    try:
        regex.compile(pattern)
    except regex.error as error:
        raise InputError(f"{where}: not a regular expression ({error}); mend it") from error
