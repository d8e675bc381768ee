"""The blobs of an open run, which `git stash` or `git clean` may remove while it goes on."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from harness.base import ceilings
from harness.base.disk import DRAFT, replacing
from harness.base.errors import EvidenceError
from harness.integrity.blobs import Blobs


class BlobsWithSpares(Blobs):
    """Each blob also goes to a file that has no name, from which it can be put back."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.restored = False
        self._spares = tempfile.TemporaryFile(buffering=0, prefix=DRAFT, dir=folder.parent)  # noqa: SIM115
        self._spares_guard = threading.Lock()
        # Every blob that the run has had, with the offset and size of its spare if it has one.
        self._places: dict[str, tuple[int, int] | None] = {}
        for blob in folder.glob("[0-9a-f]*"):
            self._keep_spare(blob.name)

    def __contains__(self, digest: str) -> bool:
        return digest in self._places

    def __iter__(self) -> Iterator[str]:
        with self._spares_guard:
            return iter(list(self._places))

    def put(self, data: bytes | Iterable[bytes]) -> str:
        self._keep_spare(digest := super().put(data))
        return digest

    def sync(self) -> None:
        try:
            super().sync()
        except FileNotFoundError:
            self.restore()
            super().sync()

    def chunks(self, digest: str) -> Iterator[bytes]:
        if digest in self and not os.path.exists(f"{self._folder}/{digest}"):
            self.restore()
        return super().chunks(digest)

    def restore(self) -> None:
        """Put back each blob that is missing. Raises if one of them has no spare."""
        with self._spares_guard:
            self._folder.mkdir(parents=True, exist_ok=True)
            lost = []
            for digest in sorted(self._places.keys() - os.listdir(self._folder)):
                if (place := self._places[digest]) is None:
                    lost.append(digest)
                    continue
                offset, size = place
                with replacing(self._folder / digest) as file:
                    self._spares.seek(offset)
                    while file.tell() < size:
                        file.write(self._spares.read(min(size - file.tell(), ceilings.MB)))
                self.restored = True
        if lost:
            raise EvidenceError(f"blobs/{lost[0]} is missing; put it back")

    def close(self) -> None:
        self._spares.close()

    def _keep_spare(self, digest: str) -> None:
        """A full disk costs the blob its spare, and the run nothing."""
        with self._spares_guard:
            if self._places.setdefault(digest, None):
                return
            offset = self._spares.seek(0, os.SEEK_END)
            with suppress(OSError), open(f"{self._folder}/{digest}", "rb", buffering=0) as blob:
                if offset + (size := os.fstat(blob.fileno()).st_size) <= ceilings.SPARE_BYTES:
                    shutil.copyfileobj(blob, self._spares)
                    if self._spares.tell() == offset + size:
                        self._places[digest] = offset, size
                        return
            self._spares.truncate(offset)
