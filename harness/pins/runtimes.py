"""Finding and pinning the programs of each arm on this machine."""

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from harness import agents
from harness.agents import agent_named
from harness.agents.base import Task
from harness.base.paths import resolve, shown
from harness.base.scrub import Scrubber
from harness.grading.graders import Graders
from harness.grading.programs import GraderPrograms
from harness.pins.cases import corpus_path
from harness.pins.collecting import PinSet
from harness.pins.graders import pin_graders, pin_sandbox
from harness.pins.secrets import credentials_in
from harness.plans.plan_file import PlanFile, as_option
from harness.processes import programs
from harness.records.lock import Server
from harness.records.plan import Runtime, ServerPlan
from harness.records.statements import Pin
from harness.rooms.environments import Environments
from harness.sandbox.base import Sandbox
from harness.sandbox.kinds import find_sandbox, sandbox_named

_OWN_PROGRAM_KEYS = {"adapter", "executable", "args", "isolation", "image", "engine", "env"}
_NATIVE = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


@frozen(kw_only=True)
class PinnedServer:
    argv: tuple[str, ...]
    env: dict[str, str]
    # The same command for the lock, with a placeholder for each pinned file.
    shown_argv: tuple[str, ...]
    programs: tuple[str | None, ...]

    def as_locked(self, scrubber: Scrubber) -> Server:
        command = tuple(map(scrubber.text, self.shown_argv))
        return Server(command=command, env=scrubber.value(self.env), programs=self.programs)


@frozen(kw_only=True)
class PinnedRuntime:
    """The paths behind one arm's pins, and what else its lock may not hold."""

    # With the credentials in their addresses, which the lock's copies lack.
    env: dict[str, str]
    settings: dict[str, Any]
    credentials: tuple[str, ...]
    program: tuple[str, ...]
    args: tuple[str, ...]
    # The same arguments for the lock, with a placeholder for each pinned file.
    shown_args: tuple[str, ...]
    tools: Mapping[str, tuple[str, ...]]
    servers: Mapping[str, PinnedServer]
    graders: Graders
    readable: tuple[str, ...]
    user_config: Path | None
    pin: Pin | None
    # The digests of all that a call launches or runs in, tools aside.
    programs: tuple[str | None, ...]
    tool_digests: dict[str, str | None]

    @property
    def sandbox(self) -> Sandbox:
        return self.graders.sandbox

    @property
    def environments(self) -> Environments:
        return self.graders.environments

    @property
    def shown_program(self) -> Sequence[str]:
        *interpreter, _ = self.program
        placeholders = [*["{interpreter}"][: len(interpreter)], *interpreter[1:], "{runtime}"]
        return placeholders if self.pin else self.program


class RuntimePinner:
    """Finds the programs of one arm, and pins each as it is found."""

    def __init__(self, file: PlanFile, arm: str, pin_set: PinSet, workdir: Path) -> None:
        self._file, self._arm, self._pin_set, self._workdir = file, arm, pin_set, workdir
        self._runtime: Runtime = file.runtime_of(arm)
        self._agent = agent_named(self._runtime.adapter)
        own = _OWN_PROGRAM_KEYS & file.arm(arm).runtime.keys()
        self._name = f"{self._runtime.adapter} in {arm}" if own else self._runtime.adapter
        self._place = f"{file.name}: " + (f"arms.{arm}.runtime" if own else "runtime")
        self._in_image = sandbox_named(self._runtime.isolation).has_image
        self._readable: set[Path] = set()
        self._launched: list[Pin] = []

    def pin(
        self,
        task: Task,
        graders: Sequence[Sequence[str]],
        environments: Environments,
        hidden: Sequence[Path],
        *,
        resuming: bool,
    ) -> PinnedRuntime:
        program, pin = self._program(environments)
        args, shown_args = self._arguments(
            self._runtime.args, self._name, f"{self._place}.args", resuming=resuming
        )
        launched = self._take_launched()
        servers = {
            name: self._server(name, stated, environments, resuming=resuming)
            for name, stated in self._file.arm(self._arm).mcp.items()
        }
        tools, digests = {}, {}
        for tool, path in self._file.arm(self._arm).tools.items():
            where = f"{self._file.name}: arms.{self._arm}.tools.{tool}"
            found = self._find(path, where)
            tools[tool], tool_pin = self._pinned("tool", f"{tool} in {self._arm}", found, where)
            digests[tool] = tool_pin.sha256
        user_config = self._agent.user_config(os.environ)
        for name, config in self._agent.configuration(task, user_config).items():
            self._pin_set.path("configuration", name, config, None)
        sandbox = find_sandbox(self._runtime, hidden, environments.images)
        found_graders = GraderPrograms(self._runtime, graders, self._file.base)
        pin_graders(found_graders, self._pin_set)
        pin_sandbox(sandbox, self._name, self._place, self._pin_set)
        return PinnedRuntime(
            env=self._runtime.env,
            settings=self._runtime.settings,
            credentials=tuple(credentials_in(self._file, self._arm)),
            programs=(*launched, *([sandbox.image] if sandbox.image else [])),
            program=program,
            args=args,
            shown_args=shown_args,
            tools=tools,
            servers=servers,
            graders=Graders(sandbox, found_graders, environments),
            readable=tuple(sorted(map(str, self._readable))),
            user_config=user_config,
            pin=pin,
            tool_digests=digests,
        )

    def _take_launched(self) -> tuple[str | None, ...]:
        """The digests of what has been pinned since the last time."""
        launched, self._launched = self._launched, []
        return tuple(self._pin_set.pins[found.label].sha256 for found in launched)

    def _comes_with_the_call(self, name: str, environments: Environments) -> bool:
        """Whether the image or every environment has this program. Both are pinned as a whole."""
        keys = environments.terms
        is_set_up = bool(keys) and all(environments.brings(key, name) for key in keys)
        return "/" not in name and (self._in_image or is_set_up)

    def _server(
        self, name: str, stated: ServerPlan, environments: Environments, *, resuming: bool
    ) -> PinnedServer:
        label, where = f"{name} in {self._arm}", f"{self._file.name}: arms.{self._arm}.mcp.{name}"
        first, *rest = stated.command
        program: tuple[str, ...] = (first,)
        shown_program = first
        if not self._comes_with_the_call(first, environments):
            program, _ = self._pinned("server", label, self._find(first, where), where)
            shown_program = "{program}"
            for packages in programs.packages_of(map(Path, program)):
                name_of = f"packages of {label}"
                pin = self._pin_set.path("server file", name_of, packages, where, with_parts=False)
                self._launched.append(pin)
        args, shown_args = self._arguments(rest, f"server {label}", where, resuming=resuming)
        options = [as_option(word) for word in args]
        # What leads out of the room can only be meant from the plan's folder.
        outside = [value for _, value in options if value.startswith("../")]
        files = {
            needed: self._server_file(needed, f"{number} of {label}", where)
            for number, needed in enumerate(dict.fromkeys((*stated.files, *outside)), 1)
        }
        corpus = corpus_path(self._file).resolve()
        if any(os.path.realpath(value) == str(corpus) for _, value in options if value[:1] == "/"):
            self._pin_set.note(
                where,
                "this would show the agent the corpus; use another file",
                code="corpus-exposed",
            )
        return PinnedServer(
            argv=(*program, *(prefix + files.get(value, value) for prefix, value in options)),
            env=stated.env,
            shown_argv=(
                shown_program,
                *(p + ("{files}" if v in files else v) for p, v in map(as_option, shown_args)),
            ),
            programs=self._take_launched(),
        )

    def _server_file(self, needed: str, name: str, where: str) -> str:
        path = resolve(self._file.base, needed)
        if corpus_path(self._file).resolve().is_relative_to(path.resolve()):
            self._pin_set.note(
                where,
                "this would show the agent the corpus; use a subfolder",
                code="corpus-exposed",
            )
        else:
            pin = self._pin_set.path("server file", name, path, where, with_parts=False)
            self._launched.append(pin)
            self._readable.add(path)
        return str(path)

    def _program(self, environments: Environments) -> tuple[tuple[str, ...], Pin | None]:
        if self._agent.facts.script:
            script = Path(agents.__file__).with_name("programs") / self._agent.facts.script
            python = self._pin_set.path(
                "interpreter", f"of {self._name}", programs.PYTHON, self._place
            )
            self._readable.add(script)
            pin = self._pin_set.path("runtime", self._name, script, self._place)
            self._launched += [python, pin]
            return (str(programs.PYTHON), "-I", "-S", str(script)), pin
        name, where = (
            self._runtime.executable or self._agent.facts.executable,
            f"{self._place}.executable",
        )
        if name is None:
            self._pin_set.note(
                where, "it is missing; name the program to run", code="executable-missing"
            )
            return ("",), None
        is_named = self._agent.facts.executable or self._runtime.sha256 or self._runtime.version
        if not is_named and self._comes_with_the_call(name, environments):
            return (name,), None
        found = self._find(name, where)
        installation = self._agent.installation(found) if found else None
        argv, pin = self._pinned(
            "runtime", self._name, installation.program if installation else None, where
        )
        for part, path in installation.parts.items() if installation else ():
            self._launched.append(
                self._pin_set.path("runtime", f"{self._name} {part}", path, where)
            )
            self._readable.update([path] if path.is_dir() else path.parent.glob(path.name))
        if self._agent.facts.version_pattern:
            pin = self._with_version(pin, argv, where)
        self._check_stated(pin)
        return argv, pin

    def _with_version(self, pin: Pin, argv: tuple[str, ...], where: str) -> Pin:
        if not self._pin_set.as_expected(*self._launched):
            return pin  # bytes that were not approved are never run, not even for --version
        said = output_of([*argv, "--version"], self._agent.facts.version_env)
        match = re.search(str(self._agent.facts.version_pattern), said)
        if not match:
            self._pin_set.note(
                where,
                f"`{shown(Path(argv[-1]))} --version` gave {said[:200]!r}, which is not "
                f"how {self._runtime.adapter} answers; install it again, with its install scripts",
                code="unexpected-version",
            )
            return pin
        for launched in self._launched:
            if launched.role == "runtime":
                self._pin_set.replace(evolve(launched, version=match[0]))
        return self._pin_set.pins[pin.label]

    def _check_stated(self, pin: Pin) -> None:
        version = self._runtime.version
        stated = {
            "sha256": (self._runtime.sha256 in (None, pin.sha256), pin.sha256),
            "version": (version in (None, pin.version, *(pin.version or "").split()), pin.version),
        }
        for key, (holds, found) in stated.items():
            if not holds:
                self._pin_set.note(
                    f"{self._place}.{key}",
                    f"the plan states {getattr(self._runtime, key)}, but "
                    f"freeze finds {found or 'none'}; install that one, or change the key",
                    code="stated-pin-differs",
                )

    def _find(self, name: str, where: str) -> Path | None:
        if (found := programs.find(name, self._file.base)) is None:
            self._not_on_path(name, where)
        return found

    def _not_on_path(self, name: str, where: str) -> None:
        self._pin_set.note(
            where,
            f"{name!r} is not on PATH; install it, or give its path (as in ./{name})",
            code="program-not-found",
        )

    def _pinned(
        self, role: str, name: str, path: Path | None, where: str
    ) -> tuple[tuple[str, ...], Pin]:
        """Pin a program. A script starts through its pinned interpreter, not through a lookup."""
        pin = self._launchable(role, name, path, where)
        if path is None:
            return ("",), pin
        if self._in_image:
            self._readable.add(path)
            return (str(path),), pin
        program = programs.Program.at(path, self._file.base, programs.search_path(self._runtime))
        self._readable |= program.readable
        if program.shebang:
            if program.interpreter is None:
                self._not_on_path(program.shebang[0], f"{where}: its #! line")
            self._launchable("interpreter", f"of {pin.name}", program.interpreter, where)
        return program.argv, pin

    def _launchable(self, role: str, name: str, path: Path | None, where: str) -> Pin:
        pin = self._pin_set.path(role, name, path, where)
        self._launched.append(pin)
        if path and pin.sha256 and (problem := _unlaunchable(path)):
            self._pin_set.note(where, f"{shown(path)} {problem}", code="program-cannot-start")
        return pin

    def _arguments(
        self, words: Sequence[str], owner: str, where: str, *, resuming: bool
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        as_typed = self._runtime.room == "in-place" and self._file.base == self._workdir
        real, for_lock = [], []
        for number, argument in enumerate(words, 1):
            prefix, value = as_option(argument)
            path = resolve(self._file.base, value)
            name = f"{number} of {owner}"
            was_pinned = f"argument {name}" in (self._pin_set.expected or ())
            # On resume, a file that the run itself has made since is no input.
            if was_pinned or (not resuming and programs.is_input(path)):
                self._launched.append(self._pin_set.path("argument", name, path, where))
                self._readable.add(path)
                real.append(argument if as_typed else f"{prefix}{path}")
                for_lock.append(f"{prefix}{{file {number}}}")
            else:
                real.append(argument)
                for_lock.append(argument)
        return tuple(real), tuple(for_lock)


def _unlaunchable(path: Path) -> str | None:
    if path.is_dir():
        return "is a folder; name a program"
    if not os.access(path, os.X_OK):
        return "is not executable; run `chmod +x` on it"
    with path.open("rb") as file:
        line = file.readline(512)
    if line.startswith(b"#!") and line.endswith(b"\r\n"):
        return "has Windows line endings; save it with LF"
    return None if line.startswith((b"#!", *_NATIVE)) else "has no #! line; add one"


def output_of(argv: Sequence[str], env: Mapping[str, str]) -> str:
    """What a short command of a runtime prints, in an empty home."""
    with tempfile.TemporaryDirectory() as home, suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            argv,
            env={"PATH": programs.SYSTEM_PATH, "HOME": home, **env},
            cwd=home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
            check=False,
        )
        return (done.stdout or done.stderr).decode(errors="replace").strip()
    return ""
