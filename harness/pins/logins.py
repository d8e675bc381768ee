"""Scrubbing the tokens of a login that its CLI may renew in the middle of a call."""

import json
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from harness.base import ceilings
from harness.base.scrub import Scrubber
from harness.pins.hashing import stamp_of

_OF_A_SECRET = re.compile(r"(?:token|key|secret)s?$", re.IGNORECASE)
# An agent can write to the file, and could have short words scrubbed from every answer.
_SHORTEST = 12


class LoginScrubber(Scrubber):
    """It looks at the files before each use, and forgets no token that they have held."""

    def __init__(self, secrets: Iterable[str], logins: Iterable[Path]) -> None:
        super().__init__(secrets)
        self._stamps: dict[Path, object] = dict.fromkeys(logins)
        self._guard = threading.Lock()
        self._look()

    def finds(self, data: bytes) -> bool:
        self._look()
        return super().finds(data)

    def settle(self, data: bytes) -> tuple[bytes, bytes]:
        self._look()
        return super().settle(data)

    def _look(self) -> None:
        with self._guard:
            for path, before in self._stamps.items():
                stamp = stamp_of(str(path))
                if stamp == before:
                    continue
                # A file that is only half written is read again the next time.
                with suppress(OSError, ValueError, RecursionError), path.open("rb") as file:
                    self.learn(_secrets_in(json.loads(file.read(ceilings.TOKEN_BYTES))))
                    self._stamps[path] = stamp


def _secrets_in(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _secrets_in(inner, key)
    elif isinstance(value, str) and _OF_A_SECRET.search(name) and len(value) >= _SHORTEST:
        yield value
