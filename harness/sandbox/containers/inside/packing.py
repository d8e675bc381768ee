"""Packing the Python that runs this file, so that it starts in any image of its processor.

It brings its own loader and libraries. The harness imports this file to pack its own Python, and
runs it as a script to pack that of a helper image.
"""

import io
import os
import re
import stat
import subprocess
import sys
import sysconfig
import tarfile
from collections.abc import Iterator, Mapping
from typing import IO

# The path in a tar stream, and the path here.
Members = Mapping[str, str]

LOADER, PYTHON, LIBRARIES = "loader", "bin/python3", "lib"
_LEFT_OUT = re.compile(
    r"__pycache__|(site|dist)-packages|tests?|config-.*|sitecustomize\.py|_?x*(test|ctypes_test).*"
    r"|ensurepip|idlelib|lib2to3|pydoc_data|tkinter|turtledemo"
    # Each would bring libraries of the system's, and an update of those would change the pin.
    r"|(_ssl|_hashlib|_sqlite3|_curses\w*|readline|_g?dbm|_tkinter|_uuid|_crypt|nis|_bz2|_lzma|_zstd)"
    r"\..*so"
)
_LINKED = re.compile(r"^\s+(\S+)(?: => (/.+))? \(0x", re.MULTILINE)


def python_members() -> dict[str, str]:
    """Empty if this Python has no loader, and so can load no extension."""
    python, library = os.path.realpath(sys.executable), sysconfig.get_path("stdlib")
    # Python finds its library at this path from itself.
    inside = f"{sys.platlibdir}/{os.path.basename(library)}"
    members = {f"{inside}/{name}": f"{library}/{name}" for name in _files_in(library)}
    extensions = [path for path in members.values() if path.endswith(".so")]
    linked = linked_members([python, *extensions])
    real = {name: os.path.realpath(path) for name, path in members.items()}
    return real | linked | {PYTHON: python} if linked else {}


def linked_members(programs: list[str]) -> dict[str, str]:
    """The loader and the libraries that these need. Empty if they have no loader."""
    members: dict[str, str] = {}
    said = subprocess.run(["ldd", *programs], capture_output=True, check=False).stdout
    for name, path in _LINKED.findall(os.fsdecode(said)):
        if name.startswith("/") and os.path.basename(name).startswith("ld"):
            members[LOADER] = name
        elif path or name.startswith("/"):
            members.setdefault(f"{LIBRARIES}/{os.path.basename(name)}", path or name)
    real = {name: os.path.realpath(path) for name, path in members.items()}
    return real if LOADER in members else {}


def _files_in(library: str) -> Iterator[str]:
    for folder, folders, names in os.walk(library):
        folders[:] = [name for name in folders if not _LEFT_OUT.fullmatch(name)]
        for name in names:
            if name.endswith((".py", ".so")) and not _LEFT_OUT.fullmatch(name):
                yield f"{folder}/{name}".removeprefix(f"{library}/")


def write_tar(members: Members, stream: IO[bytes]) -> None:
    """Any user may read what it holds, and may run what its owner here may."""
    with tarfile.open(fileobj=stream, mode="w|", bufsize=1 << 18) as archive:
        written = {""}
        for name, path in sorted(members.items()):
            parts = name.split("/")
            for above in ("/".join(parts[:depth]) for depth in range(1, len(parts))):
                if above not in written:
                    written.add(above)
                    archive.addfile(folder_member(above))
            written.add(name)
            _add(archive, name, path)


def folder_member(name: str, mode: int = 0o755) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.type, member.mode = tarfile.DIRTYPE, mode
    return member


def add_script(archive: tarfile.TarFile, name: str, text: str) -> None:
    member, data = tarfile.TarInfo(name), text.encode()
    member.size, member.mode = len(data), 0o755
    archive.addfile(member, io.BytesIO(data))


def _add(archive: tarfile.TarFile, name: str, path: str) -> None:
    member, status = tarfile.TarInfo(name), os.lstat(path)
    member.mtime = int(status.st_mtime)
    if stat.S_ISDIR(status.st_mode):
        archive.addfile(folder_member(name))
    elif stat.S_ISLNK(status.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
        archive.addfile(member)
    elif stat.S_ISREG(status.st_mode):
        member.size, member.mode = status.st_size, 0o755 if status.st_mode & 0o100 else 0o644
        with open(path, "rb") as file:
            archive.addfile(member, file)


if __name__ == "__main__":
    write_tar(python_members() or sys.exit("its Python has no loader"), sys.stdout.buffer)
