"""Reading a corpus as a person wrote it, and refusing what cannot be meant."""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from harness.base.errors import InputError
from harness.base.paths import as_text
from harness.plans.tables import held_under
from harness.plans.written import json_documents, refuse_deep, structure
from harness.records.corpus import Case, File, Grader, as_case

_UNUSABLE_IN_A_PATH = re.compile(r"[\x00-\x1f\\]")
VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def parse_corpus(raw: bytes, name: str) -> dict[str, Case]:
    """The cases by id, in written order."""
    text = as_text(raw, name)
    del raw  # or a large corpus would be in memory three times over
    return checked_cases(written_cases(text, name), name)


def written_cases(text: str, name: str, path: Sequence[str] = ()) -> Iterator[tuple[str, Any]]:
    """Each with its place. `path` has the keys under which the file holds them."""
    written = held_under(json_documents(text, name, parse_int=str, parse_float=str), path)
    return ((f"case {number}", document) for number, document in enumerate(written, 1))


def checked_cases(placed: Iterable[tuple[str, Any]], name: str) -> dict[str, Case]:
    """From each document, with its place in the file."""
    cases: dict[str, Case] = {}
    places: dict[str, str] = {}
    for place, document in placed:
        known_as = document.get("id") if isinstance(document, dict) else None
        where = f"{name}: {place}" + (f" ({known_as!r:.60})" if known_as else "")
        refuse_deep(document, where)
        _refuse_half_characters(document, where)
        case = structure(Case, stated := as_case(document), where)
        if ("question" in stated) == ("question_file" in stated):
            problem = (
                "is given twice, once as a file; keep one"
                if case.question_file
                else "is missing; add it"
            )
            raise InputError(f"{where}: the key 'question' {problem}")
        if (first := places.setdefault(case.id, place)) != place:
            raise InputError(f"{where}: this id is repeated from {first}; give each case its own")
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


def _refuse_half_characters(document: Any, where: str) -> None:
    try:
        json.dumps(document, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{where}: holds half of a \\u surrogate pair; remove it") from error


def _check(case: Case, where: str) -> None:
    for file in case.every_file:
        _check_file(file, where)
    if case.repo and "\0" in case.repo.path + case.repo.commit:
        raise InputError(f"{where}: repo holds a NUL character; remove it")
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
    if grader := expected.grader:
        _check_grader(grader, where)
    if not by_answer and (expected.aliases or expected.stale_answers or expected.evidence):
        raise InputError(f"{where}: expected has no 'answer' or 'pattern'; add one")


def _check_grader(grader: Grader, where: str) -> None:
    if others := set(grader.fail_to_pass) - set(grader.must_pass):
        raise InputError(f"{where}: expected.grader.fail_to_pass: add {min(others)!r} to must_pass")
    if grader.junit and room_path(grader.junit, f"{where}: expected.grader.junit") == ".":
        raise InputError(f"{where}: expected.grader.junit is the room itself; name a file in it")
    words, variables = (*grader.command, *grader.solution_command), grader.env | grader.solution_env
    if any("\0" in text for text in (*words, *variables.values())):
        raise InputError(f"{where}: expected.grader holds a NUL character; remove it")
    for name in variables:
        if not VARIABLE.fullmatch(name):
            raise InputError(f"{where}: expected.grader.env: {name!r} is no name of a variable")


def _check_file(file: File, where: str) -> None:
    path = room_path(file.path, where)
    if (file.content is not None) + (file.source is not None) + file.remove != 1:
        raise InputError(
            f"{where}: the file {path!r} needs either 'content' or 'source', or 'remove'"
        )
    if path == "." and file.source is None:
        raise InputError(f"{where}: the path {file.path!r} is the room itself; name a file")


def check_pattern(pattern: str, where: str) -> None:
    import regex  # it has time limits, and only plans with patterns pay for its import

    try:
        regex.compile(pattern)
    except regex.error as error:
        raise InputError(f"{where}: not a regular expression ({error}); mend it") from error
