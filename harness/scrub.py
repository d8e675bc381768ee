"""Removing secrets from text and from streams, wherever the chunks happen to end."""

import json
import re
from collections.abc import Iterable

MARK = b"[redacted]"
# Blanking every "1" or "ok" would change answers and hide nothing.
SHORTEST = 4


class Scrubber:
    """Knows each secret as it is, and as it looks inside a JSON string."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        # A patch or a log may put something between the lines of a secret.
        lines = [line for s in secrets for line in (s, *re.findall(r"[^\r\n]{8,}", s))]
        forms = {
            form.encode(errors="surrogateescape")
            for secret in map(str.strip, lines)
            if len(secret) >= SHORTEST
            for form in (
                secret,
                json.dumps(secret)[1:-1],
                json.dumps(secret, ensure_ascii=False)[1:-1],
            )
        }
        self._forms = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._forms)))

    def finds(self, data: bytes) -> bool:
        return any(form in data for form in self._forms)

    def scrub(self, data: bytes) -> bytes:
        return self._pattern.sub(MARK, data) if self.finds(data) else data

    def text(self, text: str) -> str:
        """Scrubbed text, with any lone surrogate replaced so that it can be stored."""
        return self.scrub(text.encode(errors="replace")).decode(errors="replace")

    def settle(self, data: bytes) -> tuple[bytes, bytes]:
        """Split into a scrubbed part that no later byte can change, and the raw rest."""
        if not self._forms:
            return data, b""
        cut = self._first_open_start(data, 0)
        if self.finds(data):
            for match in self._pattern.finditer(data):
                if match.start() < cut < match.end():
                    cut = self._first_open_start(data, match.end())
        return self.scrub(data[:cut]), data[cut:]

    def _first_open_start(self, data: bytes, start: int) -> int:
        """The first place from which the rest of the data could still grow into a secret."""
        for place in range(max(start, len(data) - len(self._forms[0]) + 1), len(data)):
            rest = data[place:]
            if any(form.startswith(rest) and form != rest for form in self._forms):
                return place
        return len(data)


class ScrubbedStream:
    """Holds back only bytes that may begin a secret, so that live output stays live."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        ready, self._held = self._scrubber.settle(self._held + chunk)
        return ready

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self._scrubber.scrub(held)
