"""Finding what really runs when a program is named."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from harness.base.paths import resolve
from harness.records.plan import Conditions


def system_path(system: str) -> str:
    """A call's PATH. On a Mac with Apple's processor, Homebrew has a folder of its own."""
    usual = "/usr/local/bin:/usr/bin:/bin"
    return f"/opt/homebrew/bin:{usual}" if system == "darwin" else usual


def system_folders(system: str) -> tuple[Path, ...]:
    own = ("/opt/homebrew", "/System", "/Library") if system == "darwin" else ("/lib32", "/lib64")
    return tuple(map(Path, ("/usr", "/bin", "/sbin", "/lib", *own)))


SYSTEM_PATH, SYSTEM_FOLDERS = system_path(sys.platform), system_folders(sys.platform)
PYTHON = Path(sys.executable).resolve()
# How a Linux program begins, a Mac's, and a Mac's for several processors.
_NATIVE = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


def find(name: str, base: Path, *first: str) -> Path | None:
    """A path is relative to `base`. A bare name is looked up in `first`, then on PATH."""
    if "/" in name:
        return resolve(base, name)
    for search in (*first, os.environ.get("PATH", SYSTEM_PATH)):
        if found := shutil.which(name, path=search):
            return _behind_shim(Path(found).absolute())
    return None


@frozen
class Program:
    """A file to launch. A script starts through the interpreter that was found for it."""

    path: Path
    # The script's #! line, and the file that its first word names here.
    shebang: tuple[str, ...] = ()
    interpreter: Path | None = None

    @classmethod
    def at(cls, path: Path, base: Path, search: Sequence[str]) -> "Program":
        line = shebang(path)
        return cls(path, tuple(line), find(line[0], base, *search) if line else None)

    @property
    def argv(self) -> tuple[str, ...]:
        if not self.shebang:
            return (str(self.path),)
        return (str(self.interpreter or ""), *self.shebang[1:], str(self.path))

    @property
    def files(self) -> list[Path]:
        return [self.path, self.interpreter] if self.interpreter else [self.path]

    @property
    def readable(self) -> set[Path]:
        return {needed for path in self.files for needed in needs(path)}


def search_path(runtime: Conditions) -> list[str]:
    """Where a call of this runtime would look for a program, before the user's own PATH."""
    if "PATH" in runtime.env:
        return [runtime.env["PATH"]]
    return [] if runtime.room == "in-place" else [SYSTEM_PATH]


def shebang(program: Path) -> list[str]:
    """A script's interpreter and its options, seen through `env`. Empty for any other file."""
    with suppress(OSError, ValueError), program.open("rb") as file:
        if (line := file.readline(512)).startswith(b"#!"):
            words = re.split(r"[ \t]+", os.fsdecode(line[2:]).strip(" \t\n"), maxsplit=1)
            if Path(words[0]).name == "env" and len(words) == 2:
                rest = shlex.split(words[1].removeprefix("-S"))
                # Only `env` itself can apply its options and settings.
                names_a_program = rest and re.match(r"[^-=][^=]*$", rest[0])
                return rest if names_a_program else [words[0], *rest]
            return [word for word in words if word]
    return []


def is_native(program: Path) -> bool:
    with suppress(OSError), program.open("rb") as file:
        return file.read(4) in _NATIVE
    return False


def needs(program: Path) -> set[Path]:
    """What a sandbox must show for a program to start, beyond the system's folders."""
    shown: set[Path] = set()
    for path in (program, program.resolve()):
        prefix = path.parent.parent
        if path.parent.name == "bin" and (prefix / "lib").is_dir() and not shebang(path):
            parts = (prefix / name for name in ("bin", "lib", "lib64", "pyvenv.cfg"))
            shown.update(part for part in parts if part.exists())
        else:
            shown.add(path)
    if installation := installation_of(program):
        shown.add(installation)
    return {path for path in shown if not is_system(path)}


def installation_of(program: Path) -> Path | None:
    """The folder without which a launcher cannot work: Go's GOROOT, or a package from npm."""
    real = program.resolve()
    if real.parent.name == "bin" and (real.parents[1] / "pkg/tool").is_dir():
        return real.parents[1]
    inside = (one for one in real.parents if "node_modules" in one.parent.parts)
    package = next((one for one in inside if (one / "package.json").is_file()), None)
    return package if package and shebang(real) else None


def packages_of(files: Iterable[Path]) -> list[Path]:
    """The `lib` folder of each virtual environment that holds one of these programs."""
    held = (path for path in files if (path.parent / "../pyvenv.cfg").is_file())
    return sorted({path.parents[1] / "lib" for path in held})


def is_input(argument: Path) -> bool:
    """Whether an argument names a file, or a folder that Python would run."""
    is_code = os.path.isfile(argument) or os.path.isfile(argument / "__main__.py")
    return is_code and argument.parts[1] not in ("dev", "proc", "sys")


def is_system(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in SYSTEM_FOLDERS)


def _behind_shim(found: Path) -> Path:
    """A shim of pyenv or its like is the same file for every version, so it pins nothing."""
    if found.parent.name != "shims":
        return found
    root = found.parent.parent
    search = f"{root}/bin:{os.environ.get('PATH', '')}"
    if manager := shutil.which(root.name.lstrip("."), path=search):
        with suppress(subprocess.SubprocessError):
            asked = [manager, "which", found.name]
            answer = subprocess.run(asked, capture_output=True, check=True, timeout=20).stdout
            return Path(os.fsdecode(answer.strip()))
    return found
