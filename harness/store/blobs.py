"""A run's files by digest."""

import os
import shutil
import threading
from collections.abc import Mapping
from pathlib import Path

from harness.digests import sha256, sha256_file
from harness.errors import BlockedError, EvidenceError
from harness.paths import shown
from harness.store.disk import sync_path, write_whole

# Past this many files, one flush of everything is quicker than one for each.
_MANY = 200


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unsynced: list[str | Path] = []
        self._guard = threading.Lock()

    def put(self, data: bytes) -> str:
        """Store the bytes. They are safe from a power cut only after `sync`."""
        digest = sha256(data)
        path = self._folder / digest
        with self._guard:
            # A blob that a power cut emptied is written again.
            if not path.exists() or path.stat().st_size != len(data):
                write_whole(path, data, sync=False)
                self._unsynced.append(path)
        return digest

    def fill(self, inputs: Mapping[str, bytes | Path]) -> None:
        """Store a new run's inputs. No one sees its folder yet, so each needs no draft."""
        for digest, held in inputs.items():
            path = f"{self._folder}/{digest}"
            if isinstance(held, Path):
                if sha256_file(shutil.copyfile(held, path)) != digest:
                    raise BlockedError(f"{shown(held)} has changed since it was checked")
            else:
                with open(path, "wb") as file:
                    file.write(held)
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

    def read(self, digest: str) -> bytes:
        try:
            with open(f"{self._folder}/{digest}", "rb", buffering=0) as file:
                data = file.readall()
        except FileNotFoundError as error:
            raise EvidenceError(f"blobs/{digest} is missing") from error
        if sha256(data) != digest:
            raise EvidenceError(f"blobs/{digest} was changed")
        return data
