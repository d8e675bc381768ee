"""A trial, and what its next call must look like."""

from typing import NamedTuple

from harness.records.rows import Place


class Trial(NamedTuple):
    case: str
    arm: str
    repeat: int
    step: int


class NextCall(NamedTuple):
    """What the next call of a trial must look like."""

    attempt: int = 1
    submission: int = 1
    failures: int = 0
    input: str | None = None
    feedback: str | None = None


def trial_of(place: Place) -> Trial:
    return Trial(place.case, place.arm, place.repeat, place.step)
