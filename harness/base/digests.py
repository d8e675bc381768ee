"""SHA-256, the one digest in every stored format, as 64 lowercase hex digits."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator

_CHUNK = 1 << 18


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def sha256_text(text: str) -> str:
    return sha256(text.encode(errors="replace"))


def sha256_json(value: object) -> str:
    """The digest of a JSON value, whatever the order of its keys."""
    return sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def file_chunks(path: str | os.PathLike[str]) -> Iterator[bytes]:
    # A bare descriptor, since a buffered file costs more than hashing a small one does.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        while chunk := os.read(descriptor, _CHUNK):
            yield chunk
    finally:
        os.close(descriptor)


def sha256_chunks(data: bytes | Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in (data,) if isinstance(data, bytes) else data:
        digest.update(chunk)
    return digest.hexdigest()


def sha256_file(path: str | os.PathLike[str]) -> str:
    return sha256_chunks(file_chunks(path))
