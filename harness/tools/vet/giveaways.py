"""Where a question gives its fix away. It finds quotations and names, and no paraphrase."""

import re
from collections.abc import Iterator
from functools import cached_property

from harness.base.words import shortened, some
from harness.tools.vet.code import without_strings, words_of
from harness.tools.vet.subject import Subject

_KEYWORD = re.compile(r"^(?:return|raise|throw|if|elif|while|yield|const|let|var)\s+")
_DECLARES = re.compile(r"(?:import|from|use|@|#\[)")
# Two things with an operator between them, or a call with an argument.
_EXPRESSION = re.compile(r"[\w)\]\"']\s*(?:[-+*/%<>=!&|]+|\b(?:is|in|or|and)\b)\s*\S|\w[(\[][^)\]]")
_ADVISES = re.compile(
    r"\b(?i:use|using|call|calling|switch to) (?:[:{]\w+[:}])?(?:`+~?|(?=\w+[._]\w))([\w.]*\w)"
)
_INTRODUCES_A_FIX = re.compile(
    r"(?m:^(?:solution|root cause|(?-i:Fix(?=: (?:in|when|also|use|add) )))\b\W*:.*)"
    r"|\b(?:the fix is to|fix(?:ed)? (?:this|it|that)? ?by|this is (?:done|fixed) by)\b.*",
    re.IGNORECASE,
)
_LINES_OF_A_SMALL_FIX = 3
_IN_BACKTICKS = re.compile(r"`+([^`\n]+)`+")
# A word that only code would have: snake_case, camelCase, or one that is called or has a dot.
_NAME = re.compile(
    r"\b(?:\w*[a-z\d]_\w+|_\w+|[a-z]+[A-Z]\w*|\w+(?=\(\)))|(?<=[a-z]{2}\.)[a-z]\w{2,}\b"
)


class Giveaways:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._after = _without_spaces("".join(subject.added))
        # What the tests have too is behaviour, and a signature is the interface.
        self._signatures = [
            one.signature for code in subject.solution for one in code.definitions.values()
        ]
        before = (code.before for code in subject.solution)
        tests = (code.after for code in subject.tests)
        self._known = _without_spaces("\0".join((*before, *tests, *self._signatures)))

    def within(self, question: str) -> list[str]:
        quoted = [f"quotes the fix: {shortened(piece)}" for piece in self._quotations(question)]
        named = sorted(self._names(question) & self._internals)
        advised = [name for name in _ADVISES.findall(question) if self._is_brought(name)]
        return (
            quoted
            or [f"names {name}, which only the fix uses" for name in named]
            or [f"says to use {name}, as the fix does" for name in advised]
            or list(self._descriptions(question))
        )

    def _descriptions(self, question: str) -> Iterator[str]:
        """A report would tell of a fault. These tell where the fix goes, or what it says."""
        subject, names = self._subject, self._names(question)
        if not subject.knows_the_start:  # such a question is an issue, with its tracebacks
            return
        changed = {name for code in subject.solution for name in code.changed_functions}
        for name in sorted(names & changed):
            if re.match(r"_[^_]", name):
                yield f"names the private function to change, {name}"
        if said := _INTRODUCES_A_FIX.search(question):
            yield f"describes the fix: {shortened(said[0].strip())}"
        lines = [without_strings(line) for line in subject.added if re.search(r"\w", line)]
        terms = set(_NAME.findall(question)) - self._interface
        on_its_lines = sorted(terms & words_of("\n".join(lines)))
        if len(lines) > _LINES_OF_A_SMALL_FIX:
            return
        for name in sorted(names - self._interface):
            if self._is_brought(f".{name}("):
                yield f"names the call that a small fix adds, {name}"
        if len(on_its_lines) > 1:
            yield f"names the terms of a small fix, {some(on_its_lines)}"

    def _is_brought(self, name: str) -> bool:
        """Whether the fix uses a name more often than the code did, and does not define it."""
        solution, own = self._subject.solution, name.rpartition(".")[2]
        is_defined = any(own == one for code in solution for _, one in code.definitions)
        grew = any(code.after.count(name) > code.before.count(name) for code in solution)
        return self._subject.knows_the_start and grew and not is_defined

    def _quotations(self, question: str) -> list[str]:
        said, found = _without_spaces(question), []
        lines = (line.strip() for line in self._subject.added)
        whole = [
            _KEYWORD.sub("", line).rstrip(";:{, ") for line in lines if not _DECLARES.match(line)
        ]
        for piece in dict.fromkeys((*whole, *_IN_BACKTICKS.findall(question))):
            bare, code = _without_spaces(piece), without_strings(piece)
            is_code = _EXPRESSION.search(code) and re.search(r"[^\w\s.,'\"-]| - ", code)
            only_opens_one = piece.endswith(("(", "[", "'''", '"""'))
            if (
                is_code
                and not only_opens_one
                and bare in said
                and bare in self._after
                and bare not in self._known
            ):
                found.append(piece)
        return found

    def _names(self, question: str) -> set[str]:
        text = re.sub(r"\w+://\S+", "", question)
        return words_of(" ".join(_IN_BACKTICKS.findall(text))) | set(_NAME.findall(text))

    @cached_property
    def _interface(self) -> set[str]:
        """The words of each definition that the fix adds or changes, which a question may need."""
        new = (
            f"{one.name} {one.signature}"
            for code in self._subject.solution
            for key, one in code.definitions.items()
            if code.old_definitions.get(key) != one
        )
        return words_of(" ".join(new))

    @cached_property
    def _internals(self) -> set[str]:
        """The names that the fix brings into a file, and that no test or document has."""
        subject = self._subject
        if not subject.knows_the_start:  # a hunk cannot show what its file had
            return set()
        brought = {name for code in subject.solution for name in code.new_words}
        tested = words_of("\n".join(code.after for code in subject.tests))
        defined = {
            name for code in subject.solution for _, name in code.definitions if name[0] != "_"
        }
        tested |= words_of(" ".join(self._signatures))
        return {name for name in brought - tested - defined if len(name) > 2}


def _without_spaces(text: str) -> str:
    return "".join(text.split())
