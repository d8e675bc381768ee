"""`exact-v1`: grading a short answer."""

import re

from harness.records.corpus import Expected
from harness.records.rows import Verdict
from harness.rules.grades import AnswerRule, Grade, Work
from harness.rules.grades.replies import (
    EMPTY,
    Reply,
    cites_evidence,
    json_in,
    unreadable,
    without_evidence,
)

_OUTER = " \"'`.,;:!?"


class Exact(AnswerRule):
    def grade(self, work: Work) -> Grade:
        message = work.seen.answer or ""
        reply = _parse_reply(message) if work.as_json else Reply(message)
        if reply is None or work.seen.answer_cut:
            return unreadable(work)
        if work.expected.extract and reply.answer.strip() and not reply.refused:
            if not (part := work.patterns.extract(work.expected.extract, reply.answer)):
                return Grade("wrong", why="`extract` finds nothing in the answer")
            reply = reply._replace(answer=part)
        verdict = _verdict(reply, work)
        near_miss = verdict == "wrong" and _contains_expected(reply, work.expected)
        compared = _normalise(reply.answer).encode(errors="replace").decode()
        why = (without_evidence(work.expected) if compared else EMPTY).why
        why = why if verdict == "ungradable" else None
        return Grade(verdict, near_miss, extracted=compared or None, why=why)


def _normalise(text: str) -> str:
    return " ".join(text.strip().lower().strip(_OUTER).split())


def _parse_reply(message: str) -> Reply | None:
    """The JSON object that the prompt asked for, alone or in one code fence."""
    if not isinstance(body := json_in(message.strip()), dict):
        return None
    answer, evidence = body.get("answer") or "", body.get("evidence") or []
    refused = body.get("refused") or False
    if not (isinstance(answer, str) and isinstance(evidence, list) and isinstance(refused, bool)):
        return None
    return Reply(answer, tuple(item for item in evidence if isinstance(item, str)), refused)


def _verdict(reply: Reply, work: Work) -> Verdict:
    expected, answer = work.expected, _normalise(reply.answer)
    if reply.refused:
        return "refusal"
    if not answer:
        return "ungradable"
    if answer in map(_normalise, expected.stale_answers):
        return "stale"
    if answer not in _accepted(expected) and not (
        expected.pattern and work.patterns.matches(expected.pattern, reply.answer)
    ):
        return "wrong"
    return "correct" if cites_evidence(reply, expected) else "ungradable"


def _contains_expected(reply: Reply, expected: Expected) -> bool:
    """Whether an accepted answer stands in the reply as whole words, as "B" does in "Mode B"."""
    answer = _normalise(reply.answer)
    return any(
        re.search(rf"(?<!\w){re.escape(accepted)}(?!\w)", answer)
        for accepted in _accepted(expected)
        if accepted
    )


def _accepted(expected: Expected) -> list[str]:
    return [_normalise(text) for text in (expected.answer or "", *expected.aliases)]
