"""Finding and pinning the programs of each arm on this machine."""

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from attrs import evolve, frozen

from harness import agents
from harness.adapters import ADAPTERS
from harness.adapters.base import Task
from harness.freeze.isolation import pin_isolation
from harness.freeze.pins import PinSet
from harness.paths import shown
from harness.plans.plan_file import PlanFile
from harness.records.lock import Pin, Role
from harness.records.plan import Runtime
from harness.sandbox import programs
from harness.sandbox.isolation import Isolation

_OWN_PROGRAM_KEYS = {"adapter", "executable", "args", "isolation", "image", "engine", "env"}
_NATIVE = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


@frozen(kw_only=True)
class PinnedRuntime:
    """The paths behind one arm's pins."""

    program: tuple[str, ...]
    args: tuple[str, ...]
    # The same arguments for the lock, with a placeholder for each pinned file.
    shown_args: tuple[str, ...]
    tools: Mapping[str, tuple[str, ...]]
    graders: Mapping[str, tuple[str, ...]]
    readable: tuple[str, ...]
    grader_readable: tuple[str, ...]
    isolation: Isolation
    user_config: Path
    pin: Pin | None
    tool_digests: dict[str, str | None]


class RuntimePinner:
    """Finds the programs of one arm, and pins each as it is found."""

    def __init__(self, file: PlanFile, arm: str, pin_set: PinSet, workdir: Path) -> None:
        self._file, self._arm, self._pin_set, self._workdir = file, arm, pin_set, workdir
        self._runtime: Runtime = file.runtime_of(arm)
        self._adapter = ADAPTERS[self._runtime.adapter]
        own = _OWN_PROGRAM_KEYS & file.arm(arm).runtime.keys()
        self._name = f"{self._runtime.adapter} in {arm}" if own else self._runtime.adapter
        self._place = f"{file.name}: " + (f"arms.{arm}.runtime" if own else "runtime")
        self._in_image = self._runtime.isolation == "container"
        self._readable: set[Path] = set()
        self._launched: list[Pin] = []

    def pin(
        self, task: Task, graders: Sequence[str], hidden: Sequence[Path], *, resuming: bool
    ) -> PinnedRuntime:
        program, pin = self._program()
        args, shown_args = self._arguments(resuming=resuming)
        tools, digests = {}, {}
        for tool, path in self._file.arm(self._arm).tools.items():
            where = f"{self._file.name}: arms.{self._arm}.tools.{tool}"
            found = self._find(path, where)
            tools[tool], tool_pin = self._pinned("tool", f"{tool} in {self._arm}", found, where)
            digests[tool] = tool_pin.sha256
        user_config = self._adapter.user_config(os.environ)
        for name, config in self._adapter.configuration(task, user_config).items():
            self._pin_set.path("configuration", name, config, None)
        readable, self._readable = self._readable, set()
        return PinnedRuntime(
            program=program,
            args=args,
            shown_args=shown_args,
            tools=tools,
            graders={name: self._grader(name) for name in graders},
            readable=tuple(sorted(map(str, readable))),
            grader_readable=tuple(sorted(map(str, self._readable))),
            isolation=pin_isolation(self._runtime, self._name, self._place, self._pin_set, hidden),
            user_config=user_config,
            pin=pin,
            tool_digests=digests,
        )

    def _program(self) -> tuple[tuple[str, ...], Pin | None]:
        if self._adapter.agent:
            script = Path(agents.__file__).with_name(self._adapter.agent)
            self._pin_set.path("interpreter", f"of {self._name}", programs.PYTHON, self._place)
            self._readable.add(script)
            pin = self._pin_set.path("runtime", self._name, script, self._place)
            return (str(programs.PYTHON), "-I", "-S", str(script)), pin
        name, where = (
            self._runtime.executable or self._adapter.executable,
            f"{self._place}.executable",
        )
        if name is None:
            self._pin_set.problems.append(f"{where} is missing; name the program to run")
            return ("",), None
        if self._in_image and "/" not in name and not self._adapter.executable:
            return (name,), None  # the image has it, and the image is pinned
        found = self._find(name, where)
        installation = self._adapter.installation(found) if found else None
        argv, pin = self._pinned(
            "runtime", self._name, installation.program if installation else None, where
        )
        for part, path in installation.parts.items() if installation else ():
            self._launched.append(
                self._pin_set.path("runtime", f"{self._name} {part}", path, where)
            )
            self._readable.update([path] if path.is_dir() else path.parent.glob(path.name))
        if self._adapter.version_pattern:
            pin = self._with_version(pin, argv, where)
        self._check_stated(pin)
        return argv, pin

    def _with_version(self, pin: Pin, argv: tuple[str, ...], where: str) -> Pin:
        if not self._pin_set.as_expected(*self._launched):
            return pin  # bytes that were not approved are never run, not even for --version
        said = _version(argv)
        match = re.search(str(self._adapter.version_pattern), said)
        if not match:
            self._pin_set.problems.append(
                f"{where}: `{shown(Path(argv[-1]))} --version` gave {said[:200]!r}, which is not "
                f"how {self._runtime.adapter} answers; install it again, with its install scripts"
            )
            return pin
        for launched in self._launched:
            if launched.role == "runtime":
                self._pin_set.add(evolve(launched, version=match[0]))
        return self._pin_set.pins[pin.label]

    def _check_stated(self, pin: Pin) -> None:
        version = self._runtime.version
        stated = {
            "sha256": (self._runtime.sha256 in (None, pin.sha256), pin.sha256),
            "version": (version in (None, pin.version, *(pin.version or "").split()), pin.version),
        }
        for key, (holds, found) in stated.items():
            if not holds:
                self._pin_set.problems.append(
                    f"{self._place}.{key}: the plan states {getattr(self._runtime, key)}, but "
                    f"freeze finds {found or 'none'}; install that one, or change the key"
                )

    def _find(self, name: str, where: str | None, *first: str) -> Path | None:
        found = programs.find(name, self._file.base, *first)
        if found is None and where:
            self._pin_set.problems.append(
                f"{where}: {name!r} is not on PATH; install it, or give its path (as in ./{name})"
            )
        return found

    def _pinned(
        self, role: Role, name: str, path: Path | None, where: str | None
    ) -> tuple[tuple[str, ...], Pin]:
        """Pin a program. A script starts through its pinned interpreter, not through a lookup."""
        if path is None:
            self._launched.append(self._pin_set.add(Pin(role=role, name=name, sha256=None)))
            return ("",), self._launched[-1]
        pin = self._pin_set.path(role, name, path, where)
        self._launched.append(pin)
        if pin.sha256 and where and (problem := _unlaunchable(path)):
            self._pin_set.problems.append(f"{where}: {shown(path)} {problem}")
        self._readable |= {path} if self._in_image else programs.needs(path)
        if self._in_image or role == "interpreter" or not (line := programs.shebang(path)):
            return (str(path),), pin
        found = self._find(line[0], where and f"{where}: its #! line", *self._calls_path())
        interpreter, _ = self._pinned("interpreter", f"of {name}", found, where)
        return (*interpreter, *line[1:], str(path)), pin

    def _calls_path(self) -> list[str]:
        if "PATH" in self._runtime.env:
            return [self._runtime.env["PATH"]]
        return [] if self._runtime.room == "in-place" else [programs.SYSTEM_PATH]

    def _arguments(self, *, resuming: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
        as_typed = self._runtime.room == "in-place" and self._file.base == self._workdir
        real, for_lock = [], []
        for number, argument in enumerate(self._runtime.args, 1):
            option = re.match(r"(?:--?[\w-]+=)?", argument)
            prefix = option[0] if option else ""
            path = Path(os.path.abspath(self._file.base / argument.removeprefix(prefix)))
            name = f"{number} of {self._name}"
            was_pinned = f"argument {name}" in (self._pin_set.expected or ())
            # On resume, a file that the run itself has made since is no input.
            if was_pinned or (not resuming and _is_input(path)):
                self._pin_set.path("argument", name, path, f"{self._place}.args")
                self._readable.add(path)
                real.append(argument if as_typed else f"{prefix}{path}")
                for_lock.append(f"{prefix}{{file {number}}}")
            else:
                real.append(argument)
                for_lock.append(argument)
        return tuple(real), tuple(for_lock)

    def _grader(self, name: str) -> tuple[str, ...]:
        """A relative path is a file of the case, and the corpus pins it."""
        if self._in_image or ("/" in name and not name.startswith("/")):
            return (name,)
        found = self._find(name, None, programs.SYSTEM_PATH)
        argv, _ = self._pinned("grader", Path(name).name, found, None)
        return argv if found else (name,)


def _is_input(path: Path) -> bool:
    """A file, or a folder that Python would run."""
    is_code = os.path.isfile(path) or os.path.isfile(path / "__main__.py")
    return is_code and path.parts[1] not in ("dev", "proc", "sys")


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


def _version(argv: tuple[str, ...]) -> str:
    with tempfile.TemporaryDirectory() as home, suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            [*argv, "--version"],
            env={"PATH": programs.SYSTEM_PATH, "HOME": home, "DISABLE_AUTOUPDATER": "1"},
            cwd=home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
            check=False,
        )
        return (done.stdout or done.stderr).decode(errors="replace").strip()
    return ""
