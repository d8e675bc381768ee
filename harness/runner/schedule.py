"""Which trial goes next."""

import heapq
import time
from collections import deque
from collections.abc import Callable, Collection

from harness.records.rows import Row
from harness.rules.calls.causes import RETRIED
from harness.rules.referee import Referee
from harness.rules.trials import Trial, trial_of

_FIrest_BACK_OFF = 0.5
_LONGEST_BACK_OFF = 30.0


def back_off(row: Row, failures: int) -> float:
    """Seconds to wait after a failed call. The provider's `Retry-After` is a floor."""
    if row.cause not in RETRIED:
        return 0.0
    ours = min(_FIrest_BACK_OFF * 2.0 ** min(max(failures - 1, 0), 10), _LONGEST_BACK_OFF)
    return max(ours, row.ending.retry_after or 0)


class Schedule:
    """A trial that waits for its retry keeps its slot, so that a busy provider gets a rest."""

    def __init__(self, judge: Referee) -> None:
        self._is_far_ahead = judge.is_far_ahead
        # A team is ended first, and so is a chain where the run may stop early: only whole
        # ones decide.
        self._ends_what_is_begun = bool(judge.lock.early_scope or judge.lock.team)
        self._ready = deque(judge.waiting())
        self._delayed: list[tuple[float, int, Trial | None]] = []

    def __bool__(self) -> bool:
        return bool(self._ready) or any(trial for _, _, trial in self._delayed)

    def has_next(self, free_slots: int, busy: Collection[Trial]) -> bool:
        """A trial has one call at a time, so the next waits while it is among the `busy`."""
        while self._delayed and self._delayed[0][0] <= time.monotonic():
            if trial := heapq.heappop(self._delayed)[2]:
                self._ready.appendleft(trial)
        if not self._ready or free_slots <= len(self._delayed) or self._ready[0] in busy:
            return False
        return not ((busy or self._delayed) and self._is_far_ahead(self._ready[0]))

    def take(self) -> Trial:
        return self._ready.popleft()

    def keep_only(self, is_needed: Callable[[Trial], bool]) -> None:
        self._ready = deque(filter(is_needed, self._ready))

    def seconds_to_wait(self) -> float | None:
        return max(self._delayed[0][0] - time.monotonic(), 0) if self._delayed else None

    def after(self, row: Row, following: Trial | None, delay: float) -> None:
        if delay:
            heapq.heappush(self._delayed, (time.monotonic() + delay, row.call, following))
        elif following and (following == trial_of(row) or self._ends_what_is_begun):
            self._ready.appendleft(following)
        elif following:
            self._ready.append(following)  # chains advance in step, so no arm runs ahead in time
