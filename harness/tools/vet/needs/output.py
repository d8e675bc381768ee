"""The exact texts that the tests need."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import filterfalse

from harness.tools.vet.code import Code, strings_in, without_strings, words_of
from harness.tools.vet.needs.base import Need, Tests
from harness.tools.vet.subject import Subject, in_words

_PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[-+#\d.]*[a-zA-Z]|\$?\{[^{}]*\}")
_EXPECTED_MESSAGE = re.compile(
    r"(?:\bmatch=|(?:msg|message) = |[rR]aises?_?(?:[mM]essage|Regexp?)\(\s*[\w.]+,)[\s(]*(.*)"
)
# An assertion, or a line of its own with the text that one expects.
_EXPECTS = re.compile(r"""assert|expect|^\s*[bru]?(["']).*\1\)*$""")
_WORDS_OF_A_MESSAGE = 3


def texts(code: Code, tests: Tests, subject: Subject) -> Iterator[Need]:
    """The strings that the solution adds, as far as the tests repeat them."""
    pieces = (
        piece
        for line in code.added
        for text in strings_in(line)
        for piece in _PLACEHOLDER.split(text)
    )
    expected = dict.fromkeys(tuple(in_words(text).split()) for text in tests.texts)
    for piece in dict.fromkeys(pieces):
        words = in_words(piece).split()
        for in_test in expected if words else ():
            if set(words).isdisjoint(in_test):
                continue
            match = SequenceMatcher(None, words, in_test, autojunk=False).find_longest_match()
            shared = words[match.a : match.a + match.size]
            is_whole = match.size in (len(words), len(in_test))
            if match.size >= _WORDS_OF_A_MESSAGE or (match.size == 2 and is_whole):
                yield Need("message", _as_written(shared, piece), code.path)
            elif len(words) == 1 and words[0].startswith("--"):
                yield Need("option", words[0], code.path)
            elif is_whole and _may_be_new(shared[0], subject):
                yield Need("message", shared[0], code.path)


def formats(code: Code, tests: Tests, question: str) -> Iterator[Need]:
    """Brackets and colons around known words, which a question in prose does not give."""
    for text in dict.fromkeys(text for line in code.added for text in strings_in(line)):
        for piece in map(str.strip, _PLACEHOLDER.split(text)):
            is_marked = re.search(r"[(\[<:=].*\w\w|\w\w.*[(\[<:=]", piece)
            is_new = piece not in code.before and piece not in tests.before
            if is_marked and is_new and any(piece in one for one in tests.texts):
                if piece.strip("'\"") not in question:
                    yield Need("format", text, code.path)
                break


def changed_expectations(test: Code) -> Iterator[Need]:
    """An old assertion that now expects another text. A fix that kept the old text would fail."""
    old_texts = {without_strings(line).strip(): strings_in(line) for line in test.removed}
    # A text that the test itself puts in is no secret.
    inputs = words_of(in_words("\n".join(filterfalse(_EXPECTS.search, test.after.splitlines()))))
    for line in filter(_EXPECTS.search, test.added):
        was, now = old_texts.get(without_strings(line).strip()), strings_in(line)
        is_another = was and was[:-1] == now[:-1] and was != now and "{" not in now[-1]
        if is_another and not words_of(in_words(now[-1])) <= inputs:
            yield Need("message", now[-1], "")


def expected_messages(tests: Tests) -> Iterator[Need]:
    """With no starting tree, nothing shows that the code had a message which a test expects."""
    for found in _EXPECTED_MESSAGE.finditer(tests.text):
        for text in strings_in(found[1])[:1]:
            if len(in_words(text).split()) >= _WORDS_OF_A_MESSAGE:
                yield Need("message", text, "")


def unstated_output(subject: Subject, tests: Tests, question: str) -> str | None:
    """Where the solution has new wording: a text that a test expects, and that nothing supplies."""
    texts = (
        (code, text)
        for code in subject.solution
        for line in code.added
        for text in strings_in(line)
    )
    new = (text for code, text in texts if not _has_literal(code.before, text))
    if not any(_PLACEHOLDER.sub("", text).strip() for text in new):
        return None
    supplied = "\n".join((question, tests.before, *filterfalse(_EXPECTS.search, tests.lines)))
    expected = (text for line in filter(_EXPECTS.search, tests.lines) for text in strings_in(line))
    wordings = (text for text in expected if re.search(r"\S \S|\w[(\[<]|[(\[<]\w", text))
    return next((text for text in wordings if text.removesuffix("\\n") not in supplied), None)


def _has_literal(code: str, text: str) -> bool:
    """Marks alone are found in any code, so they count only between quotes."""
    return text in code if re.search(r"\w", text) else f'"{text}"' in code.replace("'", '"')


def _may_be_new(word: str, subject: Subject) -> bool:
    """With no starting tree, nothing shows that an everyday word is new."""
    return len(word) > 2 and (subject.knows_the_start or bool(re.search(r"[A-Z_]", word)))


def _as_written(words: list[str], piece: str) -> str:
    between, mark = r"(?:\W|\\[a-z])+", r"[^\s\w\\]*"
    found = re.search(mark + between.join(map(re.escape, words)) + mark, piece)
    return found[0] if found else " ".join(words)
