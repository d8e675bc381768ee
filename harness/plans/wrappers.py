"""Finding the records of a JSON file that holds them under a key."""

import re
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice
from operator import getitem
from typing import Any

from harness.errors import InputError
from harness.paths import as_text
from harness.plans.written import json_documents, refuse_deep
from harness.words import suggestion

_AN_OBJECT = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\{")


def path_to_records(data: bytes, name: str, stated: str | None) -> tuple[str, ...]:
    """The keys that lead to the records. There are none if the file is itself the records."""
    wrapper = _lone_object(data, name)
    if stated is None and (wrapper is None or _is_one_record(wrapper, name)):
        return ()
    if wrapper is None:
        raise InputError(f"{name}: it is not one JSON object, so remove corpus.records")
    refuse_deep(wrapper, name)
    lists = {".".join(path): path for path in _lists_of_objects(wrapper)}
    if stated is not None and stated not in lists:
        mend = suggestion(stated, lists) if lists else "remove corpus.records"
        raise InputError(f"{name}: it has no list of records under {stated!r}; {mend}")
    if stated is None and len(lists) > 1:
        raise InputError(
            f"{name}: it has lists of records under {' and '.join(map(repr, list(lists)[:10]))}; "
            "name one in corpus.records"
        )
    return lists[stated] if stated else next(iter(lists.values()), ())


def held_under(documents: Iterator[Any], path: Sequence[str]) -> Iterator[Any]:
    return iter(reduce(getitem, path, next(documents))) if path else documents


def _lone_object(data: bytes, name: str) -> dict[str, Any] | None:
    if not _AN_OBJECT.match(data) or re.search(rb"\}\s*+\n\{", data):  # the latter is JSON Lines
        return None
    first, *others = islice(json_documents(as_text(data, name), name), 2)
    return None if others else dict(first)


def _is_one_record(document: dict[str, Any], name: str) -> bool:
    is_a_line = name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))
    return is_a_line or bool(document.keys() & {"question", "question_file", "expected"})


def _lists_of_objects(holder: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    for key, value in holder.items():
        if isinstance(value, dict):
            yield from ((key, *path) for path in _lists_of_objects(value))
        elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
            yield (key,)
