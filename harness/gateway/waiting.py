"""How long one call may wait for a busy provider. That time is not the agent's."""

import time
from collections.abc import Callable

_FIRST_SECONDS = 0.5
_LONGEST_SECONDS = 30.0


class Waits:
    """`allowance` is for all of the call's waits, and `deadline` is the end of the run's time.

    `give_back` is told of each stretch that is added to the agent's clock.
    """

    def __init__(
        self, allowance: float, deadline: float, give_back: Callable[[float], None]
    ) -> None:
        self._allowance, self._deadline, self._give_back = allowance, deadline, give_back
        self._granted = 0.0
        self._until = 0.0

    def seconds(self, until: float) -> float:
        """How long the call had waited by a moment of the monotonic clock."""
        return self._granted - min(max(self._until - until, 0), self._granted)

    def before_next_try(self, began: float, tries: int, asked: float | None) -> float | None:
        """Seconds to sleep after a try that began then and was turned away. None to give up."""
        moment = time.monotonic()
        # Requests that wait side by side cost the call that time only once.
        start = max(began, self._until)
        left = min(start + self._allowance - self._granted, self._deadline) - moment
        ours = min(_FIRST_SECONDS * 2 ** min(tries - 1, 10), _LONGEST_SECONDS)
        if (asked or 0) > left or left < _FIRST_SECONDS / 10:
            return None
        sleep = min(max(ours, asked or 0), left)
        if (more := moment + sleep - start) > 0:
            self._granted, self._until = self._granted + more, moment + sleep
            self._give_back(more)
        return float(sleep)
