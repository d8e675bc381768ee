"""Which trial goes next."""

import heapq
from collections import deque
from collections.abc import Callable, Collection

from harness.records.rows import Row
from harness.rules.calls.causes import RETRIED
from harness.rules.trials import Schedule, Trial, trial_of
from harness.runner.clock import Clock

_FIRST_BACK_OFF = 0.5
_LONGEST_BACK_OFF = 30.0


def back_off(row: Row, failures: int) -> float:
    """Seconds to wait after a failed call. The provider's `Retry-After` is a floor."""
    if row.cause not in RETRIED:
        return 0.0
    ours = min(_FIRST_BACK_OFF * 2.0 ** min(max(failures - 1, 0), 10), _LONGEST_BACK_OFF)
    return max(ours, row.ending.retry_after or 0)


class TrialQueue:
    """A trial that waits for its retry keeps its slot, so that a busy provider gets a rest."""

    def __init__(self, schedule: Schedule, clock: Clock) -> None:
        self._schedule, self._clock = schedule, clock
        self._ready = deque(schedule.waiting())
        self._delayed: list[tuple[float, int, Trial | None]] = []

    def __bool__(self) -> bool:
        return bool(self._ready) or any(trial for _, _, trial in self._delayed)

    def has_next(self, free_slots: int, busy: Collection[Trial]) -> bool:
        """A trial has one call at a time, so the next waits while it is among the `busy`."""
        while self._delayed and self._delayed[0][0] <= self._clock.monotonic():
            if trial := heapq.heappop(self._delayed)[2]:
                self._ready.appendleft(trial)
        if not self._ready or free_slots <= len(self._delayed) or self._ready[0] in busy:
            return False
        others_are_due = busy or self._delayed
        return not (others_are_due and self._schedule.is_far_ahead(self._ready[0]))

    def take(self) -> Trial:
        return self._ready.popleft()

    def keep_only(self, is_needed: Callable[[Trial], bool]) -> None:
        self._ready = deque(filter(is_needed, self._ready))

    def seconds_to_wait(self) -> float | None:
        return max(self._delayed[0][0] - self._clock.monotonic(), 0) if self._delayed else None

    def after(self, row: Row, following: Trial | None, delay: float) -> None:
        if delay:
            heapq.heappush(self._delayed, (self._clock.monotonic() + delay, row.call, following))
        elif following and (following == trial_of(row) or self._schedule.is_depth_first):
            self._ready.appendleft(following)
        elif following:
            self._ready.append(following)  # chains advance in step, so no arm runs ahead in time
