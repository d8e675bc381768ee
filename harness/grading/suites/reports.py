"""Recognising the test runner in a grader's command, and having it report each test."""

import os
import posixpath
import re
import shlex
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import dropwhile, pairwise
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from attrs import evolve, frozen

from harness.base import ceilings
from harness.grading.suites import readers
from harness.grading.suites.readers import WORST_FIRST, Reported, numbered, read_report
from harness.records.rows import TestOutcome, TestOutcomes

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
        if posixpath.basename(argv[0]) in _SHELLS:
            for place in range(2, len(argv)):
                if re.fullmatch(r"-[a-z]*c", argv[place - 1]):
                    return self._shell(argv[:place], argv[place], argv[place + 1 :])
        if (found := self._find(argv)) is None:
            return SuiteCommand(tuple(argv))
        if found.runner not in ("go", "cargo"):
            found.insertions.pop(0, None)  # its variables are ours already
        words: list[str] = []
        for place, word in enumerate(argv):
            words += [*found.insertions.get(place, ()), word]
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
    """The first arguments, which are options of the interpreter itself."""
    for place, (before, word) in enumerate(pairwise(("", *arguments))):
        if word in ("-m", "-c") or not (word.startswith("-") or before in ("-X", "-W")):
            return arguments[:place]
    return arguments


def _simple_commands(script: str) -> Iterator[list[re.Match[str]]]:
    """The words of each command in a script."""
    if "<<" in script:  # a here-document may hold anything
        return
    words: list[re.Match[str]] = []
    for token in _TOKEN.finditer(f"{script}\n"):
        if not token["operator"]:
            words.append(token)
        elif words:
            yield words
            words = []


_HOOKS = Path(__file__).with_name("hooks")
_FORCED_SKIP = "forced-skip"
# By a file of the project, the program that its scripts are likely to start.
_SHIMS = {"package.json": "node", "go.mod": "go", "go.work": "go", "Cargo.toml": "cargo"}
# Gradle runs no test whose report is still there, and Maven leaves old reports beside the new.
_OF_A_BUILD = re.compile(
    r"(?:^|/)(?:target/(?:surefire|failsafe)-reports|build/test-results/[^/]+)/TEST-[^/]+$"
)


@frozen
class Place:
    """One run of a grader."""

    room: str
    # The room as the grader knows it.
    seen_room: str
    # An empty folder that the grader can write, and knows by the same path.
    folder: str
    scrub: Callable[[str], str]
    # The paths of the grader's own files.
    hidden: Collection[str] = ()

    def waive_nothing(self) -> None:
        """Count every skip against the agent, as when the code under test asks for one."""
        Path(self.folder, _FORCED_SKIP).touch()

    def outcomes(self, reported: Iterable[Reported]) -> TestOutcomes:
        was_forced = os.path.lexists(f"{self.folder}/{_FORCED_SKIP}")
        return numbered(
            (
                self.scrub(name.encode(errors="replace").decode()),
                "skipped" if was_forced and outcome == "waived" else outcome,
            )
            for name, outcome in reported
        )

    def read(self, path: str) -> bytes | None:
        return read_plain(Path(os.path.realpath(self.room), path), ceilings.REPORT_BYTES)

    def reports_at(self, path: str) -> list[bytes | None]:
        """The report at a path, or each report in a folder."""
        report = Path(self.room, path)
        if not os.path.isdir(report):
            return [self.read(path)]
        return [self.read(f"{path}/{file.name}") for file in sorted(report.glob("*.xml"))]

    def recognised(self, argv: Sequence[str]) -> SuiteCommand:
        def text_of(path: str) -> str:
            data = self.read(path) if path.endswith(".py") else None
            return (data or b"").decode(errors="replace")

        return Recogniser(self.folder, text_of).command(argv)

    def with_hook(self, name: str) -> str:
        return shutil.copyfile(_HOOKS / name, f"{self.folder}/{name}")

    def with_python_hook(self, env: Mapping[str, str]) -> dict[str, str]:
        self.with_hook("sitecustomize.py")
        Path(self.folder, "hidden-files").write_text("\n".join(self.hidden), encoding="utf-8")
        os.mkdir(reports := f"{self.folder}/reports")
        path = ":".join(filter(None, (self.folder, env.get("PYTHONPATH"))))
        return {**env, "PYTHONPATH": path, "HARNESS_TEST_REPORTS": reports}

    def with_node_hook(self, env: Mapping[str, str], name: str) -> dict[str, str]:
        options = f'{env.get("NODE_OPTIONS", "")} --require "{self.with_hook(name)}"'
        return {**env, "NODE_OPTIONS": options.strip()}


class FirstRevision:
    """Outcomes as `junit-v1` and its like take them, so that an old run is graded again alike."""

    def __init__(self, place: Place, argv: Sequence[str], report: str | None) -> None:
        self.command, self._place, self._report = SuiteCommand(tuple(argv)), place, report

    def begin(self, env: Mapping[str, str]) -> Mapping[str, str]:
        return env

    def outcomes(self) -> TestOutcomes | None:
        reports = self._place.reports_at(self._report) if self._report else []
        outcomes: TestOutcomes = {}
        for data in reports:
            if data is None or b"<!ENTITY" in data:
                return None
            try:
                tests = ElementTree.fromstring(data).iter("testcase")
            except (ElementTree.ParseError, ValueError, LookupError):
                return None
            for test in tests:
                name = self._place.scrub(readers.name_of(test))
                both = readers.outcome_of(test), outcomes.get(name, "passed")
                outcomes[name] = min(both, key=WORST_FIRST.index)
        return dict(sorted(outcomes.items())) if reports else None


class NamedReport:
    """The JUnit XML that the case names. Its command is run as it was written."""

    def __init__(self, place: Place, argv: Sequence[str], report: str) -> None:
        self.command = evolve(place.recognised(argv), argv=tuple(argv))
        self._place, self._report = place, report

    def begin(self, env: Mapping[str, str]) -> Mapping[str, str]:
        """These hooks see who asks for an xfail, and who ends a test's process."""
        return self._place.with_node_hook(self._place.with_python_hook(env), "node_exit.cjs")

    def outcomes(self) -> TestOutcomes | None:
        cases: list[readers.Case] = []
        reports = self._place.reports_at(self._report)
        for data in reports:
            if data is None or (found := readers.cases_in(data)) is None:
                return None
            cases += found
        return self._place.outcomes(readers.named_apart(cases)) if reports else None


class Unasked:
    """What our hooks hear from a runner, or else each JUnit report that the command writes."""

    def __init__(self, place: Place, argv: Sequence[str]) -> None:
        self.command, self._place = place.recognised(argv), place
        self._xml_before: dict[str, int] = {}

    def begin(self, env: Mapping[str, str]) -> Mapping[str, str]:
        place = self._place
        if not self.command.must_report:
            self._xml_before = readers.xml_files(place.room)
            for path in filter(_OF_A_BUILD.search, self._xml_before.keys() - place.hidden):
                with suppress(OSError):
                    os.unlink(f"{place.room}/{path}")
        for name in ("run.sh", "node_exit.cjs", "node_reporter.cjs"):
            place.with_hook(name)
        hooked = place.with_node_hook(place.with_python_hook(env), "node.cjs")
        # Only the project's own, since a shim makes a test think that a program is there.
        programs = {name for file, name in _SHIMS.items() if os.path.exists(f"{place.room}/{file}")}
        if self.command.must_report or not programs:
            return hooked
        os.mkdir(shims := f"{place.folder}/bin")
        for program in programs:
            os.chmod(shutil.copyfile(_HOOKS / "shim.sh", f"{shims}/{program}"), 0o755)
        return hooked | {"PATH": f"{shims}:{env['PATH']}"}

    def outcomes(self) -> TestOutcomes | None:
        reports = sorted(Path(os.path.realpath(self._place.folder), "reports").glob("*"))
        heard: list[Reported] = []
        for path in reports:
            runner = path.name.partition("-")[0]
            heard += read_report(runner, read_plain(path, ceilings.RUNNER_REPORT_BYTES) or b"")
        if not self.command.must_report:
            heard = heard or list(readers.named_apart(self._written()))
        if not (reports or heard or self._silence_is_failure()):
            return None
        # The room's path differs from call to call, so no name may hold it.
        rooms = {f"{self._place.seen_room}/", f"{os.path.realpath(self._place.room)}/"}
        prefix = re.compile("|".join(map(re.escape, sorted(rooms, key=len, reverse=True))))
        return self._place.outcomes((prefix.sub("", name), outcome) for name, outcome in heard)

    def _silence_is_failure(self) -> bool:
        """Silence means nothing if a Python did not load our hook, as one before 3.7 cannot."""
        is_unhooked = not os.path.lexists(f"{self._place.folder}/loaded")
        return self.command.must_report and not ("python" in self.command.runners and is_unhooked)

    def _written(self) -> Iterable[readers.Case]:
        for path, changed in sorted(readers.xml_files(self._place.room).items()):
            data = self._place.read(path) if self._xml_before.get(path) != changed else None
            if data is None or b"<testsuite" not in data:
                continue
            for case in readers.cases_in(data) or ():
                # No hook of ours is there to see who asked for it, as with JUnit's @Disabled.
                outcome: TestOutcome = "waived" if case.outcome == "skipped" else case.outcome
                yield case._replace(outcome=outcome)


# Each has the `command` to launch. `begin` is the last step before that, and gives the grader's
# variables. Afterwards `outcomes` gives each test's outcome, or None if no test was reported.
Reports = FirstRevision | NamedReport | Unasked


def read_plain(path: Path, limit: int) -> bytes | None:
    """Read a plain file that is reached through no link, and no other."""
    with suppress(OSError):
        is_plain = os.path.realpath(path) == os.path.normpath(path) and path.is_file()
        if is_plain and path.stat().st_size <= limit:
            return path.read_bytes()
    return None
