"""A trial, and what its next call must look like."""

from typing import NamedTuple

from harness.records.lock import Lock
from harness.records.plan import Scope
from harness.records.rows import Place


class Trial(NamedTuple):
    case: str
    arm: str
    repeat: int
    step: int


class Block(NamedTuple):
    """One repeat of one case, in every arm."""

    case: str
    repeat: int


class NextCall(NamedTuple):
    """What the next call of a trial must look like."""

    attempt: int = 1
    submission: int = 1
    failures: int = 0
    input: str | None = None
    feedback: str | None = None
    round: int | None = None
    handed: str | None = None


def trial_of(place: Place) -> Trial:
    return Trial(place.case, place.arm, place.repeat, place.step)


def block_of(trial: Trial | Place) -> Block:
    return Block(trial.case, trial.repeat)


def unit_of(lock: Lock, part: Block | Trial | Place, scope: Scope) -> Block:
    """What it is compared, and finished, together with."""
    return Block(lock.unit_of(part.case), part.repeat if scope == "suite" else 1)
