"""Cases, the files that they put in a room, and the corpus as a run stores it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from attrs import Factory, evolve, frozen
from msgspec import convert

from harness.base.digests import sha256
from harness.base.errors import EvidenceError
from harness.records.codec import fields_of
from harness.records.fields import Amount, Digest, Positive, Seconds, Share, Text

_NOT_BLANK = re.compile(r"\S")
_FREE_FORM = ("support", "metadata")
# The keys of these tables are the user's own names, and so never the keys of a case.
_NAMED_BY_THE_USER = ("arms", "env", "solution_env")
# The only keys whose numbers are numbers.
_FIGURES = ("seconds", "submissions", "tolerance", "pass_at")


@frozen(kw_only=True)
class File:
    """Text given inline as `content`, or a file or folder beside the corpus as `source`.

    With `remove`, the room loses what it has at this path.
    """

    path: Text
    id: Text | None = None
    content: str | None = None
    source: Text | None = None
    executable: bool = False
    remove: bool = False


@frozen(kw_only=True)
class Repo:
    """`path` is relative to the corpus, and `commit` is a full hash."""

    path: Text
    commit: Text


@frozen(kw_only=True)
class SweBench:
    """The fields of an instance by which the official package reads its log."""

    instance_id: Text
    repo: Text
    version: str
    log_parser: Text
    eval_type: Text
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...] = ()


@frozen(kw_only=True)
class Grader:
    command: tuple[str, ...]
    files: tuple[File, ...] = ()
    seconds: Seconds = 60.0
    submissions: Positive = 1
    solution: tuple[File, ...] = ()
    solution_answer: str | None = None
    tests: tuple[Text, ...] = ()
    env: dict[str, str] = Factory(dict)
    scored: bool = False
    junit: Text | None = None
    must_pass: tuple[Text, ...] = ()
    # A file beside the corpus with more of them, as a JSON array, which many cases can share.
    must_pass_file: Text | None = None
    # Those of `must_pass` that the solution makes pass. They alone give the score.
    fail_to_pass: tuple[Text, ...] = ()
    # For a task that is to write or change tests.
    runs_agents_tests: bool = False
    # The rest is for a live container.
    user: Text | None = None
    reward: bool = False
    swebench: SweBench | None = None
    solution_command: tuple[str, ...] = ()
    solution_env: dict[str, str] = Factory(dict)

    @property
    def has_solution(self) -> bool:
        return bool(self.solution or self.solution_answer or self.solution_command)


@frozen(kw_only=True)
class GradingTerms:
    """The keys of `[grading]`, which a case may set for itself."""

    match: Text | None = None
    extract: Text | None = None
    tolerance: Amount | None = None
    pass_at: Share | None = None
    reward_part: Text | None = None


@frozen(kw_only=True)
class Expected(GradingTerms):
    answer: Text | None = None
    aliases: tuple[str, ...] = ()
    stale_answers: tuple[str, ...] = ()
    evidence: tuple[str, ...] = ()
    pattern: Text | None = None
    grader: Grader | None = None
    support: Any = None

    def under(self, plan: GradingTerms) -> "Expected":
        """What is expected, with the plan's terms where the case states none."""
        terms = fields_of(plan, GradingTerms)
        return evolve(self, **{key: terms[key] for key in terms if getattr(self, key) is None})


@frozen(kw_only=True)
class Written:
    """A question that the harness wrote. One that no longer has this digest has been edited."""

    sha256: Digest
    # The model that drafted it, and the run in which it did. An import has neither.
    model: Text | None = None
    run: Text | None = None

    @staticmethod
    def digest_of(question: str) -> str:
        return sha256(question.strip().encode())


@frozen(kw_only=True)
class Case:
    id: Text
    question: str = ""
    # A file beside the corpus that holds the question.
    question_file: Text | None = None
    written: Written | None = None
    # What the case was made from. It is pinned and stored, and no agent gets it.
    origin: Text | None = None
    repo: Repo | None = None
    environment: Text | None = None
    seconds: Seconds | None = None
    files: tuple[File, ...] = ()
    arms: dict[str, tuple[File, ...]] = Factory(dict)
    control: tuple[File, ...] | None = None
    treatment: tuple[File, ...] | None = None
    expected: Expected | None = None
    # The cases of a group count as one observation.
    group: Text | None = None
    category: str | None = None
    tier: str | None = None
    split: str | None = None
    support: Any = None
    metadata: Any = None

    @property
    def grader(self) -> Grader | None:
        return self.expected.grader if self.expected else None

    def expected_under(self, plan: GradingTerms) -> Expected:
        return (self.expected or Expected()).under(plan)

    @property
    def files_by_arm(self) -> dict[str, tuple[File, ...]]:
        """What each arm adds; top-level `control` and `treatment` lists are arms too."""
        short = {"control": self.control, "treatment": self.treatment}
        return {arm: files for arm, files in short.items() if files is not None} | self.arms

    def files_in(self, arm: str) -> tuple[File, ...]:
        return *self.files, *self.files_by_arm.get(arm, ())

    @property
    def sources(self) -> list[str]:
        of_files = (file.source for file in self.every_file)
        listed_tests = self.grader.must_pass_file if self.grader else None
        return list(filter(None, (*of_files, self.question_file, self.origin, listed_tests)))

    def with_grader(self, grader: Grader) -> "Case":
        return evolve(self, expected=evolve(self.expected or Expected(), grader=grader))

    def asking(self, written: str) -> "Case":
        """The case, with the text of its `question_file` as its question."""
        return evolve(self, question=written.replace("\r\n", "\n").strip())

    @property
    def every_file(self) -> list[File]:
        hidden = (*self.grader.files, *self.grader.solution) if self.grader else ()
        added = [file for files in self.files_by_arm.values() for file in files]
        return [*self.files, *added, *hidden]


def documents(text: str, **hooks: Any) -> Iterator[Any]:
    """The values of a JSON array or of JSON Lines."""
    decoder, place = json.JSONDecoder(**hooks), 0
    while start := _NOT_BLANK.search(text, place):
        value, place = decoder.raw_decode(text, start.start())
        if isinstance(value, list):
            yield from value
        else:
            yield value


def as_case(document: Any) -> Any:
    """A document in the shape of a `Case`.

    Its numbers come as the text that spells them, so that 0.10 is never "0.1". A null is
    the same as no key at all.
    """
    if isinstance(document, list):
        return list(map(as_case, document))
    if not isinstance(document, dict):
        return document
    return {key: _value(key, value) for key, value in document.items() if value is not None}


def _value(key: str, value: Any) -> Any:
    if isinstance(value, str):
        if key in _FIGURES:
            with suppress(ValueError):  # the record names what is wrong
                return json.loads(value)
        return value
    if key == "answer" and isinstance(value, bool):
        return json.dumps(value)
    if key in _NAMED_BY_THE_USER and isinstance(value, dict):
        return {name: as_case(inner) for name, inner in value.items() if inner is not None}
    return value if key in _FREE_FORM else as_case(value)


def stored_cases(raw: bytes) -> dict[str, Case]:
    """The cases of a run's corpus. No lint applies, so a new one cannot fail an old run."""
    try:
        written = documents(raw.decode("utf-8-sig"), parse_int=str, parse_float=str)
        cases = (convert(as_case(document), Case) for document in written)
        return {case.id: case for case in cases}
    except (ValueError, RecursionError) as error:
        raise EvidenceError(f"the run's corpus: {error}", code="corpus-malformed") from error
