"""Writing files so that a crash or a full disk leaves the old state or the new, never half."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

DRAFT = ".draft-"


def draft_in(folder: Path) -> Path:
    return folder / f"{DRAFT}{secrets.token_hex(6)}"


@contextmanager
def replacing(path: Path, *, sync: bool = True) -> Iterator[BinaryIO]:
    draft = draft_in(path.parent)
    try:
        with draft.open("xb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    if sync:
        sync_path(path.parent)


def write_whole(path: Path, data: bytes, *, sync: bool = True) -> None:
    with replacing(path, sync=sync) as file:
        file.write(data)


def sync_path(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    """Take a lock that the kernel gives up when this process ends, however it ends."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
