"""From an agent's final message to the answer in it, and the steps that the answer rules share."""

import json
import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from harness.records.corpus import Expected
from harness.rules.grades import AnswerRule, Grade, Work

_TAGS = "think|thinking|thought|reasoning"
_THINKING = re.compile(rf"<({_TAGS})>.*?(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)
# Some chat templates open the block in the prompt, so that the reply only closes it.
_END_OF_THINKING = re.compile(rf"</(?:{_TAGS})>", re.IGNORECASE)
_FENCED = re.compile(r"```[\w-]*+(.*)```", re.DOTALL)
_NUMBERS_AS_TEXT = json.JSONDecoder(parse_int=str, parse_float=str)
EMPTY = Grade("ungradable", why="the answer is empty")


class Reply(NamedTuple):
    answer: str
    # None where the form of the answer has no place for evidence.
    evidence: tuple[str, ...] | None = None
    refused: bool = False


def without_any_tag(message: str) -> str:
    """As the first revisions drop thinking: a tag counts wherever it stands."""
    return _END_OF_THINKING.split(_THINKING.sub("\n", message))[-1].strip()


def json_in(message: str) -> Any:
    """The one JSON value that a message is, bare or in a code fence. Its numbers are text."""
    fenced = _FENCED.fullmatch(message)
    try:
        return _NUMBERS_AS_TEXT.decode(fenced[1] if fenced else message)
    except (ValueError, RecursionError):
        return None


def _json_reply(message: str, spoken: Callable[[str], str]) -> Reply | None:
    if not isinstance(body := json_in(message.strip()) or json_in(spoken(message)), dict):
        return None
    answer, evidence = body.get("answer"), body.get("evidence") or []
    answer = json.dumps(answer) if isinstance(answer, bool) else "" if answer is None else answer
    refused = body.get("refused") or False
    if not (isinstance(answer, str) and isinstance(evidence, list) and isinstance(refused, bool)):
        return None
    # JSON can spell half of a character, which could not be stored.
    whole = answer.encode(errors="replace").decode()
    return Reply(whole, tuple(item for item in evidence if isinstance(item, str)), refused)


def unreadable(work: Work) -> Grade:
    if work.seen.answer_cut:
        return Grade("ungradable", why="the answer was too long to keep whole")
    why = 'the plan asks for one JSON object with a text as its "answer", and this reply is none'
    return Grade("ungradable", why=why)


def without_evidence(expected: Expected) -> Grade:
    why = f"the reply's evidence must name {' or '.join(expected.evidence)}, and does not"
    return Grade("ungradable", why=why)


def reply_of(work: Work, spoken: Callable[[str], str]) -> Reply | Grade:
    """The answer to compare, or else the grade of a message that has none.

    `spoken` takes the model's thinking out of a text.
    """
    message = work.seen.answer or ""
    reply = _json_reply(message, spoken) if work.as_json else Reply(message)
    if reply is None or work.seen.answer_cut:
        return unreadable(work)
    if reply.refused:
        return Grade("refusal")
    if not (answer := spoken(reply.answer)):
        return EMPTY
    if work.expected.extract:
        answer = (work.patterns.extract(work.expected.extract, answer) or "").strip()
    if not answer:
        return Grade("wrong", why="`extract` finds nothing in the answer")
    return reply._replace(answer=answer)


def cites_evidence(reply: Reply, expected: Expected) -> bool:
    if reply.evidence is None or not expected.evidence:
        return True
    return bool(set(reply.evidence) & set(expected.evidence))


class Comparing(AnswerRule):
    """A rule that reads a value in the answer, and compares it with the stated ones."""

    spoken = staticmethod(without_any_tag)

    @abstractmethod
    def readings(self, answer: str) -> Sequence[str]:
        """What the answer can be taken to say, the most literal first. Empty if it is unclear."""

    @abstractmethod
    def same(self, reading: str, stated: str, expected: Expected) -> bool: ...

    def is_near(self, answer: str, accepted: Sequence[str]) -> bool:
        """Whether a wrong answer holds an accepted one."""
        return False

    def grade(self, work: Work) -> Grade:
        if isinstance(reply := reply_of(work, self.spoken), Grade):
            return reply
        expected, readings = work.expected, self.readings(reply.answer)
        accepted = [text for text in (expected.answer, *expected.aliases) if text]
        right = Grade("correct") if cites_evidence(reply, expected) else without_evidence(expected)
        for reading in readings:
            for grade, stated in ((Grade("stale"), expected.stale_answers), (right, accepted)):
                if any(self.same(reading, text, expected) for text in stated):
                    return grade._replace(extracted=reading)
        if expected.pattern and work.patterns.matches(expected.pattern, reply.answer):
            return right._replace(extracted=reply.answer)
        extracted = readings[-1] if readings else None
        return Grade("wrong", self.is_near(reply.answer, accepted), extracted=extracted)
