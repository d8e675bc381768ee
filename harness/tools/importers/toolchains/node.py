"""JavaScript and TypeScript: npm, pnpm or Yarn, as the commit's lock file says, with workspaces."""

import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from harness.tools.importers.toolchains.base import OWN_BIN, Folder, Table, Toolchain, Way

_LOCKS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}
_LINK_NODE = (
    f'mkdir -p {OWN_BIN} && bin=$(dirname "$(node -p process.execPath)") && '
    f'ln -s "$bin/node" "$bin/npm" "$bin/npx" {OWN_BIN}'
)
# By the start of its `lockfileVersion`. A pnpm before the last of 7 cannot run on Node.js 20.
_PNPM_FOR = {"5": 7, "6": 8, "9": 9}
_RUNNER = re.compile(r"(?<![\w./-])(?:vitest|jest|mocha)(?= |$)|\bnode .*--test\b")
_RUNS_A_SCRIPT = re.compile(r"(?:npm|pnpm|yarn)(?: -[\w-]+)*(?: run)? ([\w:-]+)")
_BUILDS = re.compile(r"\b(?:build|compile)\b")
_CHECKS_STYLE = re.compile(
    r"\b(?:\w*lint\w*|xo|standard|prettier|biome|jshint|tsd|knip|attw|format|typecheck|types)\b"
    r"|--noEmit"
)
_MEASURES_COVERAGE = re.compile(
    r"\b(?:nyc|c8) (?:\S+ )*?(?=(?:node|mocha|jest|vitest|ava|tape?)\b)"
)
_NOT_FOR_GRADING = re.compile(r" --(?:coverage|watch(?:All)?)(?:=\S+)?(?= |$)|\b(?:cross-env|npx) ")
_OWN_PROGRAMS = 'export PATH="$PWD/node_modules/.bin:$PATH"'
_ANY_FILE = "--passWithNoTests"
_RUNNABLE = re.compile(r"(?<!\.d)\.[cm]?[jt]sx?$")
_DEEPEST_SCRIPT = 4


class Node(Toolchain):
    program = "node"
    suffixes = (".js", ".cjs", ".mjs", ".jsx", ".ts", ".cts", ".mts", ".tsx")
    manifests = ("package.json", "pnpm-workspace.yaml", *_LOCKS)

    def is_project(self, folder: Folder) -> bool:
        return "package.json" in folder.names

    def tools(self, folder: Folder) -> tuple[str, ...]:
        """The commit's own package manager is installed, since each reads only some lock files."""
        package = _package_of_manager(folder)
        install = f'npm install --global --prefix "$HARNESS_ENV" {shlex.quote(package)}'
        return (_LINK_NODE, install) if package else (_LINK_NODE,)

    def variables(self, folder: Folder) -> dict[str, str]:
        """A call has no network, so nothing may fetch another version or install again."""
        if _manager(folder) == "pnpm":
            return {
                "npm_config_manage_package_manager_versions": "false",
                "npm_config_package_manager_strict": "false",
                "pnpm_config_verify_deps_before_run": "false",
            }
        return {"YARN_NODE_LINKER": "node-modules"} if _is_berry(folder) else {}

    def ways(self, folder: Folder) -> Iterator[Way]:
        manager = _manager(folder)
        locks = tuple(name for name, of in _LOCKS.items() if of == manager and name in folder.names)
        # Each follows its lock file, and still works at a commit where that is out of date.
        install = {
            "npm": "npm install --no-save --no-audit --no-fund",
            "pnpm": "CI=true pnpm install --no-frozen-lockfile",
            "yarn": "yarn install --non-interactive --pure-lockfile --ignore-engines",
        }[manager]
        if _is_berry(folder):
            install = "yarn install --no-immutable"
        inputs, test = locks or ("**/package.json",), _test_command(folder, manager)
        yield Way(title=manager, install=(install,), inputs=inputs, test=test)
        # A script that builds the project or installs git's hooks may fail in a bare room.
        quietly = "--mode=skip-build" if _is_berry(folder) else "--ignore-scripts"
        if manager == "npm":
            quietly += " --legacy-peer-deps"
        title = f"{manager}, with no install scripts"
        yield Way(title=title, install=(f"{install} {quietly}",), inputs=inputs, test=test)

    def narrowed(self, command: str, tests: Mapping[str, str]) -> str | None:
        files = list(filter(_RUNNABLE.search, tests))
        last = command.rpartition("&&")[2]
        if not files or re.search("[;|]", last):
            return None
        if last.endswith("--test"):
            return f"{command} {shlex.join(f'./{path}' for path in files)}"
        if not re.search(rf"\b(?:vitest|jest)\b|{_ANY_FILE}", last):
            return None
        # Each package of a workspace runs in its own folder, so only a file's name suits them all.
        names = shlex.join(PurePosixPath(path).name.lstrip("-") for path in files)
        return f"{command} {names}"


def _manager(folder: Folder) -> str:
    stated = folder.table("package.json")["packageManager"].text.partition("@")[0]
    by_lock = (manager for name, manager in _LOCKS.items() if name in folder.names)
    return stated if stated in _LOCKS.values() else next(by_lock, "npm")


def _stated_version(folder: Folder) -> str:
    found = re.search(r"@(\d[\w.-]*)", folder.table("package.json")["packageManager"].text)
    return found[1] if found else ""


def _is_berry(folder: Folder) -> bool:
    """Whether it is Yarn 2 or later, which is another program."""
    is_stated = _stated_version(folder).partition(".")[0] not in ("", "0", "1")
    return _manager(folder) == "yarn" and (is_stated or "__metadata:" in folder.text("yarn.lock"))


def _package_of_manager(folder: Folder) -> str:
    manager, version = _manager(folder), _stated_version(folder)
    if manager == "yarn":
        return f"@yarnpkg/cli-dist@{version or 4}" if _is_berry(folder) else "yarn@1"
    if manager == "npm":
        return ""
    if version and int(re.split(r"\D", version)[0]) >= max(_PNPM_FOR.values()):
        return f"pnpm@{version}"
    locked = re.match(r"lockfileVersion: '?(\d+)", folder.text("pnpm-lock.yaml"))
    return f"pnpm@{_PNPM_FOR.get(locked[1] if locked else '', 9)}"


def _test_command(folder: Folder, manager: str) -> str:
    package = folder.table("package.json")
    return command_for(package, _members(folder, package), manager)


def command_for(package: Table, members: list[Table], manager: str) -> str:
    """The steps of the test script up to its runner, less the linters, which must not grade."""
    scripts, run = package["scripts"], "pnpm run" if manager == "pnpm" else "npm run"
    steps = [*_steps(scripts, "pretest"), *_steps(scripts, "test")]
    builds = list(dict.fromkeys(f"{run} {name}" for name, _ in steps if _BUILDS.search(name)))
    commands = [
        _for_grading(step)
        for name, step in steps
        if _RUNNER.search(step)
        or not (_BUILDS.search(name) or _CHECKS_STYLE.search(f"{name} {step}"))
    ]
    runner = next((place for place, step in enumerate(commands) if _RUNNER.search(step)), None)
    if runner is None and members:
        builds = builds or ([f"{run} build"] if scripts["build"] else [])
        return " && ".join((*builds, _in_each(members, manager)))
    if runner is not None:
        del commands[runner + 1 :]
    elif not commands:
        installed = (
            name for name in ("vitest", "jest", "mocha") if package["devDependencies"][name]
        )
        commands = [_for_grading(next(installed, "node --test"))]
    if len(commands) > 1 or not _RUNNER.search(commands[0]):
        return " && ".join((_OWN_PROGRAMS, *builds, *commands))
    named = re.sub(
        r"(?<![\w./-])(vitest|jest|mocha)(?= |$)", r"node_modules/.bin/\1", commands[0], count=1
    )
    return " && ".join((*builds, named))


def _steps(scripts: Table, name: str, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Each command that a script comes to, with the name of the script that holds it."""
    for step in filter(None, map(str.strip, scripts[name].text.split("&&"))):
        inner = _RUNS_A_SCRIPT.fullmatch(step)
        if inner and scripts[inner[1]] and depth < _DEEPEST_SCRIPT and not _BUILDS.search(name):
            yield from _steps(scripts, inner[1], depth + 1)
        else:
            yield name, step


def _for_grading(step: str) -> str:
    step = re.sub(
        r"^(?:pnpm|yarn)(?: exec)? (?=vitest|jest|mocha)",
        "",
        _NOT_FOR_GRADING.sub("", _MEASURES_COVERAGE.sub("", step)),
    )
    step = re.sub(r"(?<![\w./-])vitest(?: (?:run|watch|dev))?(?= |$)", "vitest run", step, count=1)
    if re.search(r"\bmocha\b", step):  # no hook of ours hears from it
        step = re.sub(r" (?:-R|--reporter)[ =]\S+| (?:-b|--bail)\b", "", step)
        step += " --reporter xunit --reporter-options output=mocha-report.xml"
    return step


def _members(folder: Folder, package: Table) -> list[Table]:
    """The manifests of a workspace's packages that have tests."""
    stated = package["workspaces"].items or package["workspaces"]["packages"].items
    globs = [one.text for one in stated]
    globs += re.findall(r"""^\s*- *['"]?([\w@./*-]+)""", folder.text("pnpm-workspace.yaml"), re.M)
    members: list[Folder] = []
    for glob in globs:
        holder = folder / glob.partition("*")[0]
        members += [holder / name for name in holder.names] if "*" in glob else [holder]
    manifests = (member.table("package.json") for member in members)
    return [manifest for manifest in manifests if manifest["scripts"]["test"]]


def _in_each(members: list[Table], manager: str) -> str:
    """One package's failure must not keep the tests of the others from running."""
    scripts = (member["scripts"]["test"].text.rpartition("&&")[2] for member in members)
    takes_files = all(re.search(r"\b(?:vitest|jest)\b", script) for script in scripts)
    if manager == "pnpm":
        return "pnpm --recursive --no-bail run test" + (f" {_ANY_FILE}" if takes_files else "")
    return "npm run test --workspaces --if-present" + (f" -- {_ANY_FILE}" if takes_files else "")
