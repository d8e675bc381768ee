"""How format 1 grades an answer, and searches for the patterns of a plan or a corpus."""

import json
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from harness.base.errors import EvidenceError
from harness.legacy.format1.corpus import Expected
from harness.legacy.format1.lock import Flag
from harness.legacy.format1.rows import Observation, Verdict

# A run gave a search two seconds. One that ended then gets far longer here, on any machine.
PATIENT_SECONDS = 120.0


class TooSlowError(Exception):
    """A search did not end in the time that it was given."""


def count_matches(pattern: str, text: str, seconds: float, *, first_only: bool) -> int:
    """With no seconds it gives up at once, as a search that the run gave up is not repeated."""
    if not seconds:
        raise TooSlowError
    import regex  # it has time limits, and only runs with patterns pay for its import

    try:
        if first_only:
            return int(bool(regex.search(pattern, text, timeout=seconds)))
        return sum(1 for _ in regex.finditer(pattern, text, timeout=seconds))
    except TimeoutError:
        raise TooSlowError from None
    except regex.error as error:
        raise EvidenceError(f"{pattern!r:.60} is no regular expression") from error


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


def grade(reply: Reply, expected: Expected, seconds: float) -> Verdict:
    if reply.refused:
        return "refusal"
    answer = normalise(reply.answer)
    if not answer:
        return "ungradable"
    if answer in map(normalise, expected.stale_answers):
        return "stale"
    if answer not in _accepted(expected) and not (
        expected.pattern and count_matches(expected.pattern, reply.answer, seconds, first_only=True)
    ):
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


_FENCE = re.compile(r"\s*(`{3,}|~{3,})")
_INLINE_CODE = re.compile(r"(?<!`)`++([^`\n]++)`++")


def prose_and_code(markdown: str) -> tuple[str, str]:
    prose: list[str] = []
    code: list[str] = []
    fence = None
    for line in markdown.split("\n"):
        opened = _FENCE.match(line)
        if fence is None and opened and "`" not in line[opened.end() :]:
            fence = opened[1]
        elif fence is None:
            code += _INLINE_CODE.findall(line)
            prose.append(_INLINE_CODE.sub(" ", line))
        elif opened and opened[1].startswith(fence) and not line[opened.end() :].strip():
            fence = None
        else:
            code.append(line)
    return "\n".join(prose), "\n".join(code)


def flag_value(
    flag: Flag, seen: Observation, read: Callable[[str], bytes], seconds: float
) -> bool | int | None:
    """None where the text is missing or cut."""
    texts: Iterable[str]
    if flag.on == "outputs":
        texts = (read(kept.sha256).decode(errors="replace") for kept in seen.outputs.values())
        cut = any(kept.cut for kept in seen.outputs.values())
    elif seen.answer is None:
        return None
    else:
        texts, cut = [prose_and_code(seen.answer)[flag.on == "code"]], seen.answer_cut
    total = 0
    for text in texts:
        found = count_matches(flag.pattern, text, seconds, first_only=not flag.count)
        if found and not flag.count:
            return True
        total += found
    if cut:
        return None
    return total if flag.count else False
