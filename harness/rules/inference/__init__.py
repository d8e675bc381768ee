"""The statistical tests of `comparison-v1`. Like any rule, they never change what they give.

Each test needs only sums over pairs, and takes arrays. So the same code decides one run, follows
a run case by case, and simulates thousands of runs for `power`.
"""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
Mask = NDArray[np.bool_]
Level = float | Numbers
# The chance of a false finding, in either direction.
LEVEL = 0.05
# The chance of a true finding that a study should be sized for.
POWER = 0.8


class PairedTest(ABC):
    """Asks whether the second of each pair is above the first, or at most `margin` below it."""

    def __init__(self, margin: float = 0.0) -> None:
        self.margin = margin

    @abstractmethod
    def terms(self, first: Numbers, second: Numbers) -> Numbers:
        """What each pair adds to the sums, along a new last axis."""

    @abstractmethod
    def is_above(self, sums: Numbers, level: Level) -> Mask: ...

    @abstractmethod
    def is_within_margin(self, sums: Numbers, level: Level) -> Mask: ...

    @abstractmethod
    def lower_end(self, first: Numbers, second: Numbers, level: float) -> float:
        """The lower end of the interval for the second's lead. Swapping gives the other end."""

    def interval(self, first: Numbers, second: Numbers) -> tuple[float, float]:
        return self.lower_end(first, second, LEVEL), -self.lower_end(second, first, LEVEL)
