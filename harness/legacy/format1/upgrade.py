"""Documents of format 1 as format 2 would hold them."""

from typing import Any

from harness.legacy.format1.fields import decode, plain
from harness.legacy.format1.judge import TRY_AGAIN
from harness.legacy.format1.lock import Arm, Lock
from harness.legacy.format1.rows import Row

Json = dict[str, Any]
_PROGRAM_ROLES = ("runtime", "interpreter", "argument", "image")


def upgraded_lock(data: bytes, where: str) -> Json:
    """It names only the rules that graded, since format 1's others are those of this package."""
    lock = decode(Lock, data, where)
    document: Json = plain(lock)
    for name, arm in lock.arms.items():
        document["arms"][name] |= {"programs": _programs(lock, name), "unseen": _unseen(arm)}
    return document | {
        "version": 2,
        "rules": {"exact": "exact-v1", "command": "command-v1"},
        "grading": {"match": "exact"},
        "resubmission": TRY_AGAIN,
        "measure": lock.audit and {"metric": lock.audit.metric, "gpu": lock.audit.gpu},
    }


def upgraded_row(data: bytes, where: str) -> Json:
    """What format 1 did not record is unknown."""
    document: Json = plain(decode(Row, data, where))
    return document | {
        "version": 2,
        "scrubbed": None,
        "timed_out_patterns": None,
        "repeated_ids": None,
    }


def _programs(lock: Lock, arm: str) -> list[str | None]:
    """Format 1 tells an arm's own pins from the shared ones by their names alone."""
    adapter = lock.arms[arm].runtime.adapter
    programs = [pin for pin in lock.pins if pin.role in _PROGRAM_ROLES]
    own = [pin for pin in programs if f" {adapter} in {arm} " in f" {pin.name} "]
    shared = [pin for pin in programs if adapter in pin.name.split() and " in " not in pin.name]
    return [pin.sha256 for pin in own or shared]


def _unseen(arm: Arm) -> list[str]:
    adapter, direct = arm.runtime.adapter, arm.provider is None
    lacks = {
        "reads": adapter == "command",
        "usage": direct and adapter == "command",
        "context": direct and adapter != "claude",
        "sent": direct,
    }
    return [kind for kind, lacking in lacks.items() if lacking]
