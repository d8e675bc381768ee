"""Python: uv or Poetry where the commit has its lock file and this machine has it, or else pip."""

import re
import shlex
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from harness.tools.importers.toolchains.base import Folder, Table, Toolchain, Way
from harness.tools.importers.toolchains.setuptools import as_a_project

NEW_ENVIRONMENT = 'python3 -m venv "$HARNESS_ENV"'
_FOR_TESTS = re.compile(r"(?:^|[\W_])(?:tests?|testing)(?:[\W_]|$)")
_FOR_DEVELOPMENT = re.compile(r"(?:^|[\W_])dev")
_HOLDERS = ("requirements", "tests", "test")
_REQUIREMENTS = re.compile(r"(?:requirements/[\w.-]+|[\w./-]*requirements[\w.-]*)\.txt")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
# A group for development has these too. They are large, and no test needs them.
_NOT_FOR_TESTS = re.compile(
    r"(?:mypy|pyright|ruff|black|isort|flake8|pylint|pre-commit|tox|nox|twine|sphinx|furo|mkdocs"
    r"|myst|types|ipython|jupyter|codecov)(?:-.*)?"
)
_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
# Installing such a project writes a file with its version, or its programs and plugins.
_GENERATES = re.compile(
    r"setuptools.scm|hatch-vcs|versioningit|entry.points|\.(?:scripts|plugins)\b"
)
_COMPILES = re.compile(r"\bExtension\(|cythonize|maturin|mesonpy|scikit_build")
# An older pytest cannot start on today's Pythons.
_OLDEST_PYTEST = (7, 4)
_OF_AN_OLD_PYTEST = (
    *("pytest", "py", "pluggy", "iniconfig", "packaging", "pyparsing", "attrs", "atomicwrites"),
    *("more-itertools", "wcwidth", "toml", "tomli", "exceptiongroup"),
)
_PYTEST = re.compile(r"(?:^|[\s/])py\.?test(?:\s[^;&|]*)?$")
_RUNNABLE = re.compile(r"(?:^|/)(?:test[^/]*|[^/]*_test)\.py$")


class Python(Toolchain):
    program = "python3"
    suffixes = (".py",)
    manifests = (
        *(*_MANIFESTS, "uv.lock", "poetry.lock"),
        *("*requirements*.txt", "requirements/*.txt", "test*/requirements*.txt"),
    )
    needs_no_manifest = True

    def is_project(self, folder: Folder) -> bool:
        return _is_installable(folder) or any(map(_REQUIREMENTS.fullmatch, folder.names))

    def variables(self, folder: Folder) -> dict[str, str]:
        """So that the tests import the room's code, whatever else is installed."""
        source = folder / "src"
        has_src = "src" in folder.names and "__init__.py" not in source.names
        return {"PYTHONPATH": f"{source.in_room}:{folder.in_room}" if has_src else folder.in_room}

    def ways(self, folder: Folder) -> Iterator[Way]:
        project = folder.table("pyproject.toml")
        lock_file = next((one for one in ("uv.lock", "poetry.lock") if one in folder.names), None)
        locked = _versions(folder.table(lock_file)) if lock_file else {}
        # What is compiled from the source cannot serve another commit.
        compiles = _COMPILES.search(folder.text("setup.py") + folder.text("pyproject.toml"))

        # pytest would not find this file by itself.
        test = "pytest tests.py" if "tests.py" in folder.names else "pytest"

        def way(title: str, install: Iterable[str], inputs: Iterable[str]) -> Way:
            shared = None if compiles else tuple(inputs)
            return Way(title=title, install=tuple(install), inputs=shared, test=test)

        if lock_file and "pytest" in locked and not _is_too_old(locked["pytest"]):
            if lock_file == "uv.lock" and shutil.which("uv"):
                yield way("uv", [_uv_sync(project)], [lock_file])
            if lock_file == "poetry.lock" and shutil.which("poetry"):
                install = 'VIRTUAL_ENV="$HARNESS_ENV" poetry install --no-interaction --compile'
                yield way("Poetry", [NEW_ENVIRONMENT, install], [lock_file])
        pip = _Pip(folder, project)
        command, inputs = pip.pinned(locked)
        yield way("pip", [NEW_ENVIRONMENT, command], inputs)
        yield way("pip, with the newest versions", [NEW_ENVIRONMENT, pip.unpinned()], pip.inputs)

    def narrowed(self, command: str, tests: Mapping[str, str]) -> str | None:
        files = list(filter(_RUNNABLE.search, tests))
        if not (files and _PYTEST.search(command)):
            return None
        # A folder that the command names would bring all of its tests back.
        folders = {"."} | {path.partition("/")[0] for path in files}
        words = command.split(" ")
        while len(words) > 1 and words[-1].rstrip("/") in folders and words[-2][:2] != "--":
            words.pop()
        return " ".join((*words, shlex.join(f"./{path}" for path in files)))

    def in_context(self, command: str, tests: Mapping[str, str]) -> str | None:
        """Every file is imported into one process. Our hook leaves out the tests after these."""
        return None


class _Pip:
    """The command names each dependency, so commits that agree in them share one environment."""

    def __init__(self, folder: Folder, project: Table) -> None:
        self._folder = folder
        inner = (f"{name}/{one}" for name in _HOLDERS for one in (folder / name).names)
        files = list(filter(_REQUIREMENTS.fullmatch, (*folder.names, *inner)))
        main = [one for one in files if one in ("requirements.txt", "requirements/base.txt")]
        self._files = [*main, *_for_tests(files)]
        says_all = project["project"] or project["tool"]["poetry"]
        stated = project if says_all else as_a_project(folder)
        self._needed = list(
            dict.fromkeys((*_of_project(stated or Table(None)), *_of_groups(project)))
        )
        # `stated` has named what an extra needs. Otherwise only pip can find that out.
        is_dynamic = any("dependencies" in one.text for one in project["project"]["dynamic"].items)
        own = "." if stated and not is_dynamic else ".[test,tests,testing]"
        self._own = ["-e", own] if _is_installable(folder) else []
        manifests = [name for name in _MANIFESTS if name in folder.names]
        is_more_than_a_path = any(_GENERATES.search(folder.text(name)) for name in manifests)
        unread = manifests if is_more_than_a_path or not stated else []
        self.inputs = tuple(unread)

    def pinned(self, locked: Mapping[str, str]) -> tuple[str, tuple[str, ...]]:
        """The command, and the files that it depends on."""
        # Double quotes in a marker spare the shell's own.
        named = [_pinned(one, locked).replace("'", '"') for one in self._needed]
        stated = "\n".join((*named, *map(self._folder.text, self._files)))
        pytest = re.search(r"^pytest *(?:== *([\d.]+))?(?![\w-])", stated, re.MULTILINE)
        if pytest and pytest[1] and _is_too_old(pytest[1]):
            plain = (line.strip() for line in re.findall(r"^\w[^#\\\n]*", stated, re.MULTILINE))
            others = [one for one in plain if _name_of(one) not in _OF_AN_OLD_PYTEST]
            return _install(
                *self._own, *others, "pytest~={}.{}".format(*_OLDEST_PYTEST)
            ), self.inputs
        options = [word for file in self._files for word in ("-r", file)]
        command = _install(*self._own, *options, *named, *([] if pytest else ["pytest"]))
        return command, (*self._files, *self.inputs)

    def unpinned(self) -> str:
        lines = (line for file in self._files for line in self._folder.text(file).splitlines())
        names = {_name_of(one) for one in (*self._needed, *lines, "pytest") if "://" not in one}
        return _install(*self._own, *sorted(_without_tools(names - {""})))


def _install(*words: str) -> str:
    return shlex.join(("pip", "install", "--quiet", *words))


def _is_installable(folder: Folder) -> bool:
    project = folder.table("pyproject.toml")
    return "setup.py" in folder.names or bool(project["project"] or project["build-system"])


def _uv_sync(project: Table) -> str:
    words = ["uv", "sync", "--frozen", "--compile-bytecode"]
    if project["tool"]["uv"]["workspace"]:
        words.append("--all-packages")
    groups = list(filter(_FOR_TESTS.search, project["dependency-groups"].names))
    if groups:
        words += ["--no-default-groups", "--group", min(groups, key=len)]
    for extra in _for_tests(project["project"]["optional-dependencies"].names):
        words += ["--extra", extra]
    return f'UV_PROJECT_ENVIRONMENT="$HARNESS_ENV" {shlex.join(words)}'


def _for_tests(names: Iterable[str]) -> list[str]:
    """The plainest of the groups, extras or files that is for tests, or else for development."""
    names = list(names)
    fitting = [*filter(_FOR_TESTS.search, names)] or [*filter(_FOR_DEVELOPMENT.search, names)]
    return sorted(fitting, key=len)[:1]


def _of_project(project: Table) -> list[str]:
    needed = [one.text for one in project["project"]["dependencies"].items]
    extras = project["project"]["optional-dependencies"]
    needed += (one.text for name in _for_tests(extras.names) for one in extras[name].items)
    own = _name_of(project["project"]["name"].text)
    of_poetry = project["tool"]["poetry"]["dependencies"]
    needed += (name for name in of_poetry.names if _is_plain(of_poetry[name]) and name != "python")
    # An extra may bring in another of the project's own, which must not come from the index.
    for one in [one for one in needed if own and _name_of(one) == own]:
        needed += (
            inner.text for name in re.findall(r"[\w-]+", one)[1:] for inner in extras[name].items
        )
    return [one for one in _without_tools(needed) if _name_of(one) not in (own, "")]


def _of_groups(project: Table) -> list[str]:
    groups, poetry = project["dependency-groups"], project["tool"]["poetry"]
    waiting, seen, needed = _for_tests(groups.names), set(), list[str]()
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            needed += (one.text for one in groups[name].items if one.text)
            waiting += (one["include-group"].text for one in groups[name].items)
    needed += (one.text for one in project["tool"]["uv"]["dev-dependencies"].items)
    tables = [poetry["group"][name]["dependencies"] for name in _for_tests(poetry["group"].names)]
    for table in (*tables, poetry["dev-dependencies"]):
        needed += (name for name in table.names if _is_plain(table[name]))
    return _without_tools(needed)


def _is_plain(dependency: Table) -> bool:
    """Whether Poetry takes it from the index, on every Python."""
    return bool(dependency.text) or set(dependency.names) <= {"version", "extras"}


def _without_tools(needed: Iterable[str]) -> list[str]:
    return [one for one in needed if not _NOT_FOR_TESTS.fullmatch(_name_of(one))]


def _versions(lock: Table) -> dict[str, str]:
    """A package that has a version for each of several Pythons is left to pip."""
    packages = [(_name_of(one["name"].text), one["version"].text) for one in lock["package"].items]
    counts = Counter(name for name, _ in packages)
    return {name: version for name, version in packages if counts[name] == 1 and version}


def _pinned(requirement: str, locked: Mapping[str, str]) -> str:
    version = locked.get(_name_of(requirement))
    wanted, semicolon, marker = requirement.partition(";")
    named = re.match(r"[\w.-]+(?:\[[^\]]*\])?", wanted)
    if not (version and named) or "@" in wanted:
        return requirement
    return f"{named[0]}=={version}{semicolon}{marker}"


def _name_of(requirement: str) -> str:
    found = _NAME.match(requirement)
    return re.sub(r"[_.]", "-", found[0]).lower() if found else ""


def _is_too_old(version: str) -> bool:
    return tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_PYTEST
