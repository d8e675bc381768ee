"""The Python that a container is given, for the harness's own steps and the built-in agents.

It is the harness's own where that can run in the image, and otherwise a helper image's.
"""

import os
import sys
import tarfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import IO

from attrs import evolve

from harness.base.digests import sha256_json
from harness.processes import programs
from harness.records.lock import OWN
from harness.sandbox.containers import inside
from harness.sandbox.containers.inside import packing
from harness.sandbox.containers.lent import sources
from harness.sandbox.containers.shown import cargo_of
from harness.sandbox.containers.volumes import Cargo

HELPER_IMAGE = "docker.io/library/python:3.13-slim"
FOLDER = f"{OWN}/python"
LAUNCHER = f"{FOLDER}/launcher"
# A volume that is mounted here can be reached only with a capability that no confined job has.
LOCKED = f"{FOLDER}/locked/volume"

_PYTHON = (
    *(f"{FOLDER}/{packing.LOADER}", "--library-path", f"{FOLDER}/{packing.LIBRARIES}"),
    f"{FOLDER}/{packing.PYTHON}",
)
_LAUNCHER = sources.launcher(_PYTHON)
_FROM_INSIDE = f"import sys; sys.path.append('{FOLDER}'); from inside import"
_IMPORT = f"{_FROM_INSIDE} holder"
# Their bytecode is written as the volume is filled, since no container can write it later.
_OFTEN_USED = "argparse, ctypes, encodings.idna, http.client, pathlib, shlex, shutil, site, typing"


def holder_command() -> list[str]:
    return [*_PYTHON, "-I", "-S", "-c", f"{_IMPORT}; holder.main(*sys.argv[1:])"]


def portable_command(folder: str) -> list[str]:
    """It makes what a set-up built in this folder independent of the set-up's image."""
    return [*_PYTHON, "-I", "-S", "-c", f"{_FROM_INSIDE} portable; portable.main({folder!r})"]


def with_this_python(argv: Sequence[str]) -> list[str]:
    """A command as a container must start it, if its program is the harness's own Python."""
    return [*_PYTHON, *argv[1:]] if argv[0] == str(programs.PYTHON) else list(argv)


@cache
def python_for(engine: Path, processor: str) -> Cargo:
    """Its `pinned_as` stands for the Python alone, since the harness's own code has a pin already.

    Raises `OSError` if a helper image is needed, and cannot be had.
    """
    helper = sources.HelperImage(
        title="Python",
        reference=HELPER_IMAGE,
        name="localhost/pinned-harness-python",
        packer=("python3", "-I", "-"),
        script=Path(packing.__file__).read_bytes(),
    )
    python = _of_this_machine(processor) or helper.cargo(engine, processor)
    scripts = sorted(Path(inside.__file__).parent.glob("*.py"))
    ours = cargo_of({f"inside/{path.name}": os.path.realpath(path) for path in scripts})
    return evolve(
        python,
        digest=sha256_json([python.digest, ours.digest, _LAUNCHER, _OFTEN_USED]),
        pinned_as=python.digest,
        writers=(*python.writers, *ours.writers, _write_the_rest),
        first_run=(*_PYTHON, "-I", "-S", "-c", f"{_IMPORT}; import {_OFTEN_USED}"),
    )


def _of_this_machine(processor: str) -> Cargo | None:
    if not sources.is_this_machines(processor):
        return None
    try:
        members = packing.python_members()
    except FileNotFoundError:  # there is no `ldd`
        return None
    if not members:
        return None
    return evolve(cargo_of(members), title=f"Python {sys.version.split()[0]} of this machine")


def _write_the_rest(stream: IO[bytes]) -> None:
    mount_point = LOCKED.removeprefix(f"{FOLDER}/")
    with tarfile.open(fileobj=stream, mode="w|") as archive:
        packing.add_script(archive, os.path.basename(LAUNCHER), _LAUNCHER)
        archive.addfile(packing.folder_member(os.path.dirname(mount_point), mode=0))
        archive.addfile(packing.folder_member(mount_point))
