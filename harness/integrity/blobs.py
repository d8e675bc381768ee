"""A run's files by digest."""

import hashlib
import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from harness.base.digests import file_chunks, sha256, sha256_file
from harness.base.disk import draft_in, sync_path
from harness.base.errors import BlockedError, EvidenceError
from harness.base.paths import shown

# Past this many files, one flush of everything is quicker than one for each.
_MANY = 200

# Bytes, a file, or something that gives them a piece at a time, as often as it is asked.
Input = bytes | Path | Iterable[bytes]


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unsynced: list[str | Path] = []
        self._guard = threading.Lock()

    def put(self, data: bytes | Iterable[bytes]) -> str:
        """Store the bytes. They are safe from a power cut only after `sync`."""
        if isinstance(data, bytes):
            if self._holds(digest := sha256(data), len(data)):
                return digest
            data = (data,)
        self._folder.mkdir(parents=True, exist_ok=True)
        draft, hasher = draft_in(self._folder), hashlib.sha256()
        try:
            with draft.open("xb") as file:
                for chunk in data:
                    hasher.update(chunk)
                    file.write(chunk)
            with self._guard:
                if not self._holds(digest := hasher.hexdigest(), draft.stat().st_size):
                    self._unsynced.append(draft.replace(self._folder / digest))
        finally:
            draft.unlink(missing_ok=True)
        return digest

    def fill(self, inputs: Mapping[str, Input]) -> None:
        """Store a new run's inputs. No one sees its folder yet, so each needs no draft."""
        for digest, held in inputs.items():
            path = f"{self._folder}/{digest}"
            if isinstance(held, Path):
                if sha256_file(shutil.copyfile(held, path)) != digest:
                    raise BlockedError(f"{shown(held)} has changed since it was checked")
            else:
                with open(path, "wb") as file:
                    file.writelines((held,) if isinstance(held, bytes) else held)
                if not isinstance(held, bytes) and sha256_file(path) != digest:
                    raise BlockedError(f"the input {digest} has changed since it was checked")
            self._unsynced.append(path)
        self.sync()

    def sync(self) -> None:
        with self._guard:
            if len(self._unsynced) > _MANY:
                os.sync()
            elif self._unsynced:
                for path in (*self._unsynced, self._folder):
                    sync_path(path)
            self._unsynced.clear()

    def chunks(self, digest: str) -> Iterator[bytes]:
        """A changed blob raises after its last piece."""
        if len(digest) != 64 or not digest.isalnum():
            raise EvidenceError(f"{digest!r:.80} is no digest")
        hasher = hashlib.sha256()
        try:
            for chunk in file_chunks(f"{self._folder}/{digest}"):
                hasher.update(chunk)
                yield chunk
        except FileNotFoundError as error:
            raise EvidenceError(f"blobs/{digest} is missing") from error
        if hasher.hexdigest() != digest:
            raise EvidenceError(f"blobs/{digest} was changed")

    def read(self, digest: str) -> bytes:
        return b"".join(self.chunks(digest))

    def _holds(self, digest: str, size: int) -> bool:
        """False for a blob that a power cut emptied, so that it is written again."""
        path = self._folder / digest
        return path.exists() and path.stat().st_size == size
