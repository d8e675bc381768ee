"""Recognising the test runner in a grader's command, and starting it through our hooks."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile, pairwise
from typing import Literal, NamedTuple

from attrs import frozen

# `other` runs tests, but may not say how each went.
Runner = Literal["python", "go", "cargo", "other"]

_SHELLS = ("sh", "bash", "dash", "zsh")
_INTERPRETER = re.compile(r"node|(?:ba|da)?sh|python[\d.]*")
# These may stand before a command, and set variables for it.
_OPENING = re.compile(r"\w+=.*|env|exec|time|if|then|else|do|[{!]", re.DOTALL)
# These start a command that follows among their arguments.
_LAUNCHERS = re.compile(
    r"(?:(?:uv|poetry|pipenv|pdm|hatch|pixi|conda|pipx) run|uvx|npx|(?:npm|pnpm|yarn) exec"
    r"|timeout|nice|xvfb-run) "
)
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*t?|coverage")
_PYTEST = re.compile(r"py\.?test(?:-3)?")
_UNITTEST_SCRIPT = re.compile(r"^\s*unittest\.main\((?:verbosity=\d)?\)", re.MULTILINE)
_OTHER = re.compile(
    r"(?:jest|vitest|tox|nox) |node (?:\S+ )*(?:--test|\S*/(?:jest|vitest)(?:\.m?js)?) "
    r"|(?:npm|pnpm|yarn) (?:-\S+ )*(?:run )?(?:t|test[\w:-]*|jest|vitest) "
    r"|(?:make|mvnw?|gradlew?) (?:\S+ )*(?:test|check|verify) "
)
_RUNS_NO_TEST = {"--version", "--help", "--collect-only", "--co", "--no-run", "-list"}
_TOKEN = re.compile(
    r"(?P<operator>&&|\|\||[;|()\n]|&(?!>))"
    r"""|(?:[<>]&|&>|\\.|'[^']*'|"(?:[^"\\]|\\.)*"|[^\s;&|()'"\\])+""",
    re.DOTALL,
)
# With one of these, a script decides for itself what a failed test means.
_OWN_LOGIC = re.compile(r"\|\||\$\?|(?:^|\s)(?:!|if|while|until)\s")


@frozen
class SuiteCommand:
    argv: tuple[str, ...]
    runners: frozenset[Runner] = frozenset()
    # It is plainly a run of tests, and no script that weighs their results in a way of its own.
    is_plain: bool = False

    @property
    def must_report(self) -> bool:
        """Our hooks hear from this runner, so silence means that the tests never ran."""
        return self.is_plain and bool(self.runners - {"other"})


class _Found(NamedTuple):
    runner: Runner
    # What to put before which word.
    insertions: dict[int, list[str]]


class Recogniser:
    """`hooks` is the folder of our hooks. `read` gives the text of a file in the room, or ""."""

    def __init__(self, hooks: str, read: Callable[[str], str]) -> None:
        self._hooks, self._read = hooks, read

    def command(self, argv: Sequence[str]) -> SuiteCommand:
        flags = (n for n, word in enumerate(argv[:-1]) if re.fullmatch(r"-[a-z]*c", word))
        if posixpath.basename(argv[0]) in _SHELLS and (flag := next(flags, None)):
            return self._shell(argv[: flag + 1], argv[flag + 1], argv[flag + 2 :])
        if (found := self._find(argv)) is None:
            return SuiteCommand(tuple(argv))
        if found.runner not in ("go", "cargo"):
            found.insertions.pop(0, None)  # its variables are ours already
        words = (w for n, word in enumerate(argv) for w in (*found.insertions.get(n, ()), word))
        return SuiteCommand(tuple(words), frozenset([found.runner]), is_plain=True)

    def _shell(self, shell: Sequence[str], script: str, arguments: Sequence[str]) -> SuiteCommand:
        if script.startswith('"$@"') and len(arguments) > 1:
            inner = self.command(arguments[1:])
            return SuiteCommand((*shell, script, arguments[0], *inner.argv), inner.runners)
        runners: set[Runner] = set()
        is_plain, rewritten = not _OWN_LOGIC.search(script), script
        # From the end, so that the places of the earlier words stay as they are.
        for tokens in reversed(list(_simple_commands(script))):
            if found := self._find(["".join(shlex.split(token[0])) for token in tokens]):
                runners.add(found.runner)
                is_plain &= not re.search(r"[;\n]\s*\w", script[tokens[-1].end() :])
                for place in sorted(found.insertions, reverse=True):
                    at, words = tokens[place].start(), shlex.join(found.insertions[place])
                    rewritten = f"{rewritten[:at]}{words} {rewritten[at:]}"
        argv = (*shell, rewritten, *arguments)
        return SuiteCommand(argv, frozenset(runners), is_plain and bool(runners))

    def _find(self, words: Sequence[str]) -> _Found | None:
        names = [posixpath.basename(word) if "=" not in word else word for word in words]
        rest = list(dropwhile(_OPENING.fullmatch, names))
        start = len(words) - len(rest)
        if not rest or _RUNS_NO_TEST.intersection(rest):
            return None
        # A script that was found on this machine has the interpreter of its #! line before it.
        is_a_script = _INTERPRETER.fullmatch(rest[0]) and "".join(words[start + 1 :])[:1] == "/"
        program = start + 1 if is_a_script else start
        end = len(words) if _LAUNCHERS.match(" ".join(names[program:])) else program + 1
        for place in range(start, end):
            if runner := self._runner(names[place], words[place + 1 :]):
                insertions = {start: ["/bin/sh", f"{self._hooks}/run.sh", runner]}
                if _PYTHON.fullmatch(names[place]):
                    options = _python_options(words[place + 1 :])
                    if any(re.fullmatch(r"-[a-zA-Z]*[IES][a-zA-Z]*", one) for one in options):
                        insertions[place + 1 + len(options)] = [f"{self._hooks}/sitecustomize.py"]
                return _Found(runner, insertions)
        return None

    def _runner(self, name: str, arguments: Sequence[str]) -> Runner | None:
        if _PYTEST.fullmatch(name) or (_PYTHON.fullmatch(name) and self._tests_python(arguments)):
            return "python"
        subcommand = next((word for word in arguments if not word.startswith(("-", "+"))), None)
        if name in ("go", "cargo") and subcommand == "test":
            return "go" if name == "go" else "cargo"
        return "other" if _OTHER.match(" ".join((name, *arguments, ""))) else None

    def _tests_python(self, arguments: Sequence[str]) -> bool:
        if {("-m", "pytest"), ("-m", "unittest")}.intersection(pairwise(arguments)):
            return True
        script = next(iter(arguments[len(_python_options(arguments)) :]), "")
        is_pytest = _PYTEST.fullmatch(posixpath.basename(script))
        return bool(is_pytest or _UNITTEST_SCRIPT.search(self._read(script)))


def _python_options(arguments: Sequence[str]) -> Sequence[str]:
    """Those of the interpreter itself."""
    for place, (before, word) in enumerate(pairwise(("", *arguments))):
        if word in ("-m", "-c") or not (word.startswith("-") or before in ("-X", "-W")):
            return arguments[:place]
    return arguments


def _simple_commands(script: str) -> Iterator[list[re.Match[str]]]:
    """The words of each. A here-document may hold anything, so a script with one has none."""
    words: list[re.Match[str]] = []
    for token in _TOKEN.finditer("" if "<<" in script else f"{script}\n"):
        if not token["operator"]:
            words.append(token)
        elif words:
            yield words
            words = []
