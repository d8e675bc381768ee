"""The runner's time, which a test can replace."""

import time
from datetime import datetime
from queue import Empty, SimpleQueue
from typing import TypeVar

from harness.records.fields import now

T = TypeVar("T")


class Clock:
    def monotonic(self) -> float:
        return time.monotonic()

    def now(self) -> datetime:
        return now()

    def wait(self, inbox: SimpleQueue[T], seconds: float | None) -> T | None:
        """The next message, or None if the time passes first."""
        try:
            return inbox.get(timeout=seconds)
        except Empty:
            return None
