"""What hidden tests need, and neither the question nor the starting tree supplies.

Another right fix would have to guess each of these, and so would most likely fail.
"""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from harness.pins.changes import Change
from harness.tools.vet.code import Code, Definition, strings_in, without_strings, words_of
from harness.tools.vet.subject import Subject, in_words

Kind = Literal[
    "name", "module", "signature", "option", "message", "error", "behaviour", "mock", "place"
]

_PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[-+#\d.]*[a-zA-Z]|\$?\{[^{}]*\}")
_BOUND = re.compile(
    r"\b(?:def|class|function|func|fn|const|let|var|for|as) +(\w+)|^\s*(\w+) +:?= ", re.MULTILINE
)
_IMPORTS = re.compile(r"\b(?:import|from|require|use)\b")
_EXPECTED_ERROR = re.compile(r"(?:[rR]aises|[wW]arns|toThrow)\w*\( *(?:[\w.]+\.)?([A-Z]\w+)")
_EXPECTED_MESSAGE = re.compile(
    r"(?:\bmatch=|(?:msg|message) = |[rR]aises?_?(?:[mM]essage|Regexp?)\(\s*[\w.]+,)[\s(]*(.*)"
)
_ASSERTS = re.compile(r"assert|expect")
_MOCKS = re.compile(r"\bpatch(?:\.object)?\(|\bsetattr\(|\bspyOn\(|\b(?:vi|jest)\.mock\(")
_WORDS_OF_A_MESSAGE = 3
# Two words that agree in so many letters are taken for forms of one.
_STEM = 5


class Need(NamedTuple):
    kind: Kind
    # The name or the text itself, and the solution's file that has it.
    what: str
    path: str
    # How a question would state it.
    declared: str = ""

    def __str__(self) -> str:
        if self.kind == "behaviour":
            return f'behaviour that the question does not ask for, named "{self.what}"'
        if self.kind == "place":
            return f"the fix to be in the private function {self.what}"
        if self.kind == "mock":
            return f"a use of {self.what}, which the tests replace"
        return (
            f'the message "{self.what}"'
            if self.kind == "message"
            else f"the {self.kind} {self.what}"
        )


def needs_of(subject: Subject, question: str) -> list[Need]:
    tests = _Tests(subject)
    asked = in_words(question)
    new: list[Need] = []
    changed: list[Need] = []
    for code in subject.solution:
        new += (*_names(code, tests), *_modules(code, tests), *_texts(code, tests, subject))
        changed += (*_private_functions(code, tests), *_unasked(code, tests, question))
        changed += (
            *_signatures(code, tests, question),
            *_errors(code, tests),
            *_mocks(code, tests),
        )
    for code in subject.tests:
        new += _changed_expectations(code)
    if not subject.knows_the_start:
        new += _expected_messages(tests)
    unsaid = [need for need in new if in_words(need.what).lower() not in asked.lower()]
    # A name must be spelt as the tests spell it.
    unsaid += [need for need in new if need.kind == "name" and in_words(need.what) not in asked]
    lacking = subject.not_in_the_start({in_words(need.what) for need in unsaid})
    found = [need for need in unsaid if in_words(need.what) in lacking]
    found += [
        need for need in changed if need.kind == "signature" or in_words(need.what) not in asked
    ]
    return _without_repeats(found)


class _Tests:
    """What the new lines of the hidden tests use."""

    def __init__(self, subject: Subject) -> None:
        self.lines = subject.added_to_tests
        self.text = "\n".join(self.lines)
        self.code = "\n".join(map(without_strings, self.lines))
        whole = "\n".join(code.after for code in subject.tests)
        own = {name for names in _BOUND.findall(whole) for name in names}
        self.mocked = {
            name.rpartition(".")[2]
            for line in filter(_MOCKS.search, self.lines)
            for name in strings_in(line)[:1]
        }
        attributes = set(re.findall(r"(?:(?<!\bself)(?<!\bthis)\.|::)(\w+)", self.code))
        self.names = (words_of(self.code) - own) | attributes | self.mocked
        self.keywords = set(re.findall(r"(?:[(,]|^)\s*(\w+)=(?!=)", self.code, re.MULTILINE))
        # A file of expected output, and a long string, have no quotes on each line.
        self.texts = [text for line in self.lines for text in strings_in(line) or [line]]
        self.topics = _parts_of(" ".join(re.findall(r"\b(?:def|func|fn) ([tT]est\w+)", self.code)))

    def calls(self, name: str) -> bool:
        return name in self.names and bool(re.search(rf"\b{name}\(", self.code))


def _names(code: Code, tests: _Tests) -> Iterator[Need]:
    for key, one in code.definitions.items():
        if key not in code.old_definitions and one.name in tests.names and one.name[:2] != "__":
            yield Need("name", one.name, code.path, _declared(one))


def _modules(code: Code, tests: _Tests) -> Iterator[Need]:
    path = PurePosixPath(code.path)
    name = path.parent.name if path.stem in ("__init__", "index", "mod") else path.stem
    imports = in_words("\n".join(filter(_IMPORTS.search, tests.lines)))
    if name and not code.before.strip() and in_words(name) in imports:
        yield Need("module", name, code.path, "a new module")


def _signatures(code: Code, tests: _Tests, question: str) -> Iterator[Need]:
    """New keywords, and new or changed arguments that the tests give by position."""
    for key, one in code.definitions.items():
        old = code.old_definitions.get(key)
        called = one.owner if one.name in ("__init__", "constructor") else one.name
        had = dict(old.parameters) if old else {}
        # Options pass through other functions, so a test need not call this one itself.
        if old or tests.calls(called):
            for name, _ in one.parameters:
                if name not in had and name in tests.keywords:
                    yield Need("option", name, code.path, _declared(one))
        is_new_shape = one.required != old.required if old else one.required > 1
        is_stated = re.search(rf"\b{re.escape(called or one.name)} ?\([^)]", question)
        if one.signature and is_new_shape and tests.calls(called) and not is_stated:
            yield Need("signature", f"of {called}", code.path, _declared(one))


def _texts(code: Code, tests: _Tests, subject: Subject) -> Iterator[Need]:
    """The strings that the solution adds, as far as the tests repeat them."""
    pieces = (
        piece
        for line in code.added
        for text in strings_in(line)
        for piece in _PLACEHOLDER.split(text)
    )
    expected = {tuple(in_words(text).split()): text for text in tests.texts}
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
                yield Need("option", words[0], code.path, f"the option {words[0]}")
            elif is_whole and _may_be_new(shared[0], subject):
                yield Need("message", shared[0], code.path)


def _may_be_new(word: str, subject: Subject) -> bool:
    """With no starting tree, nothing shows that an everyday word is new."""
    return len(word) > 2 and (subject.knows_the_start or bool(re.search(r"[A-Z_]", word)))


def _unasked(code: Code, tests: _Tests, question: str) -> Iterator[Need]:
    """A new function and a new test are named for something that the question never mentions."""
    said = question.lower() + code.before.lower()
    for key, one in code.definitions.items():
        if one.signature and key not in code.old_definitions and one.name not in tests.names:
            for topic in sorted(_parts_of(one.name) & tests.topics):
                if topic[:_STEM] not in said:
                    yield Need("behaviour", topic, code.path)


def _parts_of(name: str) -> set[str]:
    return {part.lower() for part in re.findall(r"[A-Z]?[a-z]{4,}", name)} - {"test"}


def _changed_expectations(test: Code) -> Iterator[Need]:
    """An old assertion that now expects another text. A fix that kept the old text would fail."""
    removed = Change(test.path, test.after, test.before).added
    old_texts = {without_strings(line).strip(): strings_in(line) for line in removed}
    for line in filter(_ASSERTS.search, test.added):
        was, now = old_texts.get(without_strings(line).strip()), strings_in(line)
        if was and was[:-1] == now[:-1] and was != now and in_words(now[-1]).strip():
            yield Need("message", now[-1], "")


def _expected_messages(tests: _Tests) -> Iterator[Need]:
    """With no starting tree, nothing shows that the code had a message which a test expects."""
    for found in _EXPECTED_MESSAGE.finditer(tests.text):
        for text in strings_in(found[1])[:1]:
            if len(in_words(text).split()) >= _WORDS_OF_A_MESSAGE:
                yield Need("message", text, "")


def _private_functions(code: Code, tests: _Tests) -> Iterator[Need]:
    """A test that calls the very function which was fixed rejects a fix in any other place."""
    for name in sorted(code.changed_functions):
        if re.match(r"_[^_]", name) and tests.calls(name):
            yield Need("place", name, code.path)


def _errors(code: Code, tests: _Tests) -> Iterator[Need]:
    added = "\n".join(code.added)
    for name in sorted(set(_EXPECTED_ERROR.findall(tests.code)) - {"Exception", "Error"}):
        if name in words_of(added) and name not in words_of(code.before):
            yield Need("error", name, code.path, f"the error or warning `{name}`")


def _mocks(code: Code, tests: _Tests) -> Iterator[Need]:
    """A test that replaces a function which only this fix uses will not notice another fix."""
    used = words_of("\n".join(map(without_strings, code.added))) - words_of(code.before)
    for name in sorted(tests.mocked & used):
        yield Need("mock", name, code.path)


def _declared(one: Definition) -> str:
    return f"`{one.signature or one.name}`" + (f" in `{one.owner}`" if one.owner else "")


def _as_written(words: list[str], piece: str) -> str:
    found = re.search(r"(?:\W|\\[a-z])+".join(map(re.escape, words)) + r"[.?!]?", piece)
    return found[0] if found else " ".join(words)


def _without_repeats(needs: list[Need]) -> list[Need]:
    """Each once, and no message that is a part of another."""
    distinct = list({(need.kind, need.what): need for need in needs}.values())
    messages = [need.what for need in distinct if need.kind == "message"]
    return [
        need
        for need in distinct
        if need.kind != "message" or sum(need.what in other for other in messages) == 1
    ]
