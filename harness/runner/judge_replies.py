"""The form in which a judge is to reply, and the score in a reply that strays from it."""

import re

import json_repair

from harness.rules.grades.judge import scores_stated_in

SCHEMA = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "score": {"type": "number"}},
    "required": ["reason", "score"],
    "additionalProperties": False,
}
REMINDER = "\n\nYour last reply could not be read. Give only the JSON object, with a valid score."
_OBJECT = re.compile(r"""\{\s*+["']?\w++["']?\s*+:""")
_FLAT_OBJECT = re.compile(r"\{[^{}]*+\}")
_LONGEST = 100_000


def untidy_score(said: str, answer: str) -> float | None:
    """None unless the reply has a whole object, and states one score that is the judge's own."""
    folded = "".join(answer.split())

    def unless_quoted(found: re.Match[str]) -> str:
        return "" if "".join(found[0].split()) in folded else found[0]

    own = _FLAT_OBJECT.sub(unless_quoted, said)
    start, end = _OBJECT.search(own), own.rfind("}") + 1
    if start is None or not 0 < end - start.start() < _LONGEST:
        return None
    try:
        body = json_repair.loads(own[start.start() : end])
        score = float(str(next(one for one in _listed(body) if "score" in one)["score"]))
    except (StopIteration, ValueError, RecursionError):
        return None
    return score if 0 <= score <= 1 and scores_stated_in(own) == {score} else None


def _listed(body: object) -> list[dict[str, object]]:
    """The library gives a list where braces in the text that follows look like more values."""
    return [one for one in (body if isinstance(body, list) else [body]) if isinstance(one, dict)]
