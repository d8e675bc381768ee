"""`exact-v1`: grading a short answer."""

import json
import re
from typing import NamedTuple

from harness.judge.patterns import count_matches
from harness.records.corpus import Expected
from harness.records.rows import Verdict

_OUTER = " \"'`.,;:!?"
_FENCED = re.compile(r"```[\w-]*+(.*)```", re.DOTALL)
_NUMBERS_AS_TEXT = json.JSONDecoder(parse_int=str, parse_float=str)


class Reply(NamedTuple):
    answer: str
    # None where the form of the answer has no place for evidence.
    evidence: tuple[str, ...] | None = None
    refused: bool = False


def normalise(text: str) -> str:
    return " ".join(text.strip().lower().strip(_OUTER).split())


def parse_reply(message: str) -> Reply | None:
    """The JSON object that the prompt asked for, alone or in one code fence."""
    text = message.strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1]
    try:
        body = _NUMBERS_AS_TEXT.decode(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(body, dict):
        return None
    answer, evidence = body.get("answer") or "", body.get("evidence") or []
    refused = body.get("refused") or False
    if not (isinstance(answer, str) and isinstance(evidence, list) and isinstance(refused, bool)):
        return None
    return Reply(answer, tuple(item for item in evidence if isinstance(item, str)), refused)


def grade(reply: Reply, expected: Expected) -> Verdict:
    if reply.refused:
        return "refusal"
    answer = normalise(reply.answer)
    if not answer:
        return "ungradable"
    if answer in map(normalise, expected.stale_answers):
        return "stale"
    if answer not in _accepted(expected):
        found = 0
        if expected.pattern:
            matches = count_matches(expected.pattern, reply.answer, first_only=True)
            if matches is None:
                return "ungradable"
            found = matches
        if not found:
            return "wrong"
    if reply.evidence is None or not expected.evidence:
        return "correct"
    return "correct" if set(reply.evidence) & set(expected.evidence) else "ungradable"


def contains_expected(reply: Reply, expected: Expected) -> bool:
    """Whether an accepted answer stands in the reply as whole words, as "B" does in "Mode B"."""
    answer = normalise(reply.answer)
    return any(
        re.search(rf"(?<!\w){re.escape(accepted)}(?!\w)", answer)
        for accepted in _accepted(expected)
        if accepted
    )


def _accepted(expected: Expected) -> list[str]:
    return [normalise(text) for text in (expected.answer or "", *expected.aliases)]
