"""The files of a build or an image that its user put there, and so may hold the user's keys."""

import re
import tarfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

from harness.base import ceilings

# A system's packages and a language's are public, and many bring keys for their own tests.
_OF_THE_SYSTEM = ("usr/", "lib/", "lib64/", "bin/", "sbin/", "var/lib/", "var/cache/", "etc/ssl/")
_OF_THE_USER = ("usr/src/", "usr/local/src/", "usr/local/etc/")
_OF_PACKAGES = re.compile(
    r"(?:^|/)(?:node_modules|(?:site|dist)-packages|pkg/mod|registry/(?:src|cache)|conda/pkgs)/"
)


def is_a_packages(path: str) -> bool:
    return bool(_OF_PACKAGES.search(path))


def own_files_of(image: Path) -> Iterator[tuple[str, Iterable[bytes]]]:
    """Each file in any layer of a saved image, and its configuration, with its variables."""
    with tarfile.open(image) as outer:
        for name, part in _members(outer):
            if not tarfile.is_tarfile(part):
                part.seek(0)
                yield name, _chunks(part)
                continue
            with tarfile.open(fileobj=part) as layer:
                yield from (
                    (path, _chunks(file)) for path, file in _members(layer) if _is_own(path)
                )


def _is_own(path: str) -> bool:
    is_the_systems = path.startswith(_OF_THE_SYSTEM) and not path.startswith(_OF_THE_USER)
    return not (is_the_systems or is_a_packages(path))


def _members(tar: tarfile.TarFile) -> Iterator[tuple[str, IO[bytes]]]:
    for member in tar:
        if member.isreg() and (file := tar.extractfile(member)):
            yield member.name.removeprefix("./"), file


def _chunks(file: IO[bytes]) -> Iterable[bytes]:
    return iter(partial(file.read, ceilings.MB), b"")
