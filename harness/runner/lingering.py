"""Ending a runtime that has given its result and does not exit."""

import threading
import time
from collections.abc import Callable

from harness.agents.base import Stream

_GRACE_SECONDS = 3.0


class LingerWatch:
    def __init__(self, stream: Stream | None, stop: Callable[[], None]) -> None:
        # When the runtime gave its result, by the monotonic clock.
        self.over_at: float | None = None
        self.stopped_it = False
        self._stream, self._stop = stream, stop
        self._timer: threading.Timer | None = None
        self._guard = threading.Lock()

    def follow(self) -> None:
        """Called after each piece of output, since a runtime may take up its work again."""
        over = self._stream is not None and self._stream.over
        if over and self._timer is None:
            self.over_at = time.monotonic()
            self._timer = threading.Timer(_GRACE_SECONDS, self._fire)
            self._timer.daemon = True
            self._timer.start()
        elif self._timer and not over:
            self.over_at = None
            self.close()

    def close(self) -> None:
        """After this it stops nothing, so the supervisor is free for the grader."""
        with self._guard:
            if self._timer:
                self._timer.cancel()
            self._timer = None

    def _fire(self) -> None:
        with self._guard:
            if self._timer:
                self.stopped_it = True
                self._stop()
