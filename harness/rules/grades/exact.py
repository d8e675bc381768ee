"""`exact-v1`: a short answer must be the expected one, but for its case and outer punctuation."""

from harness.records.corpus import Expected
from harness.rules.grades import AnswerRule, Grade, Work
from harness.rules.grades.replies import (
    EMPTY,
    NOTHING_EXTRACTED,
    Reply,
    cites_evidence,
    has_words,
    json_in,
    reply_in,
    storable,
    unreadable,
    without_evidence,
)

_OUTER = " \"'`.,;:!?"


class Exact(AnswerRule):
    def grade(self, work: Work) -> Grade:
        message = work.seen.answer or ""
        reply = _json_reply(message) if work.as_json else Reply(message)
        if reply is None or work.seen.answer_cut:
            return unreadable(work)
        if work.expected.extract and reply.answer.strip() and not reply.refused:
            part = work.patterns.extract(work.expected.extract, reply.answer)
            if not part:
                return NOTHING_EXTRACTED
            reply = reply._replace(answer=part)
        compared = storable(_normalised(reply.answer))
        return _grade(reply, work)._replace(extracted=compared or None)


def _json_reply(message: str) -> Reply | None:
    """The JSON object that the prompt asked for, alone or in one code fence."""
    body = json_in(message.strip())
    return reply_in(body, body.get("answer") or "") if isinstance(body, dict) else None


def _grade(reply: Reply, work: Work) -> Grade:
    expected, answer = work.expected, _normalised(reply.answer)
    if reply.refused:
        return Grade("refusal")
    if not answer:
        return EMPTY
    if answer in map(_normalised, expected.stale_answers):
        return Grade("stale")
    accepted = _accepted(expected)
    if answer in accepted or _fits_the_pattern(reply, work):
        return Grade("correct") if cites_evidence(reply, expected) else without_evidence(expected)
    return Grade("wrong", near_miss=any(has_words(answer, text) for text in accepted))


def _fits_the_pattern(reply: Reply, work: Work) -> bool:
    pattern = work.expected.pattern
    return bool(pattern and work.patterns.matches(pattern, reply.answer))


def _accepted(expected: Expected) -> list[str]:
    return [_normalised(text) for text in (expected.answer or "", *expected.aliases)]


def _normalised(text: str) -> str:
    return " ".join(text.strip().lower().strip(_OUTER).split())
