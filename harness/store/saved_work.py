"""What agents have finished, kept on disk from then until the row of their call is written."""

import hmac
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from harness.base.disk import write_whole
from harness.records.codec import decode, encode
from harness.records.rows import Observation

FOLDER = "saved"
_MAC_LENGTH = 64


class SavedWork:
    """Each file starts with a MAC, so no one without the run's key can put work in its place."""

    def __init__(self, run_folder: Callable[[], Path], secret: bytes) -> None:
        self._run_folder, self._secret = run_folder, secret

    def save(self, call: int, work: Observation) -> None:
        data, path = encode(work), self._path(call)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, self._mac(call, data) + data)

    def load(self, call: int) -> Observation | None:
        with suppress(OSError):
            saved = self._path(call).read_bytes()
            mac, data = saved[:_MAC_LENGTH], saved[_MAC_LENGTH:]
            if hmac.compare_digest(mac, self._mac(call, data)):
                return decode(Observation, data, f"{FOLDER}/{call}")
        return None

    def discard(self, call: int) -> None:
        self._path(call).unlink(missing_ok=True)

    def discard_all(self) -> None:
        shutil.rmtree(self._run_folder() / FOLDER, ignore_errors=True)

    def _path(self, call: int) -> Path:
        return self._run_folder() / FOLDER / str(call)

    def _mac(self, call: int, data: bytes) -> bytes:
        return hmac.digest(self._secret, b"saved %d %b" % (call, data), "sha256").hex().encode()
