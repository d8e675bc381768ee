"""Making an agent's environment start in any image of its processor, whatever that image has.

Each program that the environment links to is copied in with its loader and its libraries, and a
launcher takes the link's place. A Python brings its standard library too.
"""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from .packing import LIBRARIES, LOADER, linked_members

_OWN = ".portable"
_PYTHON = re.compile(r"python[\d.]*t?")
_LEFT_OUT = ("site-packages", "dist-packages", "test", "idlelib", "config-*", "sitecustomize.py")
# The C library opens these while a program runs, so `ldd` does not list them.
_OPENED_LATER = ("libgcc_s.so.1", "libnss_dns.so.2", "libnss_files.so.2", "libresolv.so.2")
_ASKS_FOR_ITS_LIBRARY = "import sys, sysconfig; print(sys.platlibdir, sysconfig.get_path('stdlib'))"


def main(folder: str) -> None:
    top = Path(folder)
    links: dict[Path, list[Path]] = {}
    for path in sorted(top.glob("bin/*")):
        real = path.resolve()
        if not real.is_relative_to(top) and _start_of(real).startswith(b"\x7fELF"):
            links.setdefault(real, []).append(path)
    for program, names in links.items():
        _bring(top, program, names)
    for path in top.glob("bin/*"):
        _name_own_interpreter(top, path.resolve())


def _bring(top: Path, program: Path, names: list[Path]) -> None:
    own, copy = top / _OWN, top / "bin" / f".{program.name}"
    shutil.copy2(program, copy)
    if _PYTHON.fullmatch(program.name):
        _bring_standard_library(top, program, names[0])
    needed = linked_members([str(program)])
    argv = [str(copy)]
    if needed:  # a static program needs nothing
        for extension in top.rglob("*.so"):
            needed = linked_members([str(program), str(extension)]) | needed
        _bring_libraries(top, needed)
        argv = [str(own / LOADER), "--library-path", str(own / LIBRARIES), *argv]
    for name in names:
        name.unlink()
        name.write_text(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
        name.chmod(0o755)


def _bring_libraries(top: Path, needed: dict[str, str]) -> None:
    for folder in {os.path.dirname(path) for path in needed.values()}:
        beside = (name for name in _OPENED_LATER if os.path.exists(f"{folder}/{name}"))
        needed = {f"{LIBRARIES}/{name}": f"{folder}/{name}" for name in beside} | needed
    (top / _OWN / LIBRARIES).mkdir(parents=True, exist_ok=True)
    for name, path in needed.items():
        if not Path(path).is_relative_to(top):  # a wheel finds its own
            shutil.copy(path, top / _OWN / name)


def _bring_standard_library(top: Path, python: Path, launcher: Path) -> None:
    said = subprocess.check_output([python, "-I", "-c", _ASKS_FOR_ITS_LIBRARY], text=True)
    holder, library = said.strip().split(" ", 1)
    target, ignored = top / _OWN / holder / Path(library).name, shutil.ignore_patterns(*_LEFT_OUT)
    shutil.copytree(library, target, ignore=ignored, ignore_dangling_symlinks=True)
    # No container can write the bytecode later.
    subprocess.run([python, "-I", "-m", "compileall", "-qq", target], check=False)
    (top / _OWN / "bin").mkdir(exist_ok=True)
    # Python looks for its library from `home`, and starts itself again by `sys.executable`.
    (top / "pyvenv.cfg").write_text(
        f"home = {top / _OWN / 'bin'}\ninclude-system-site-packages = false\n"
    )
    for packages in top.glob("lib*/python*/site-packages"):
        (packages / "portable.pth").write_text(f"import sys; sys.executable = {str(launcher)!r}\n")


def _name_own_interpreter(top: Path, script: Path) -> None:
    """The environment is on no PATH, so `#!/usr/bin/env node` would not find its Node.js."""
    found = re.match(rb"#!\s*/usr/bin/env ([\w.-]+)\n", _start_of(script))
    if found and script.is_relative_to(top) and (own := top / "bin" / found[1].decode()).exists():
        script.write_bytes(b"#!%s\n%s" % (bytes(own), script.read_bytes()[found.end() :]))


def _start_of(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(200)
