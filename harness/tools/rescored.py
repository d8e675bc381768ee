"""What the other tools know of a run that `rescore` made."""

from harness.base.errors import InputError
from harness.records.lock import Lock


def can_be_resumed(lock: Lock) -> bool:
    """A rescoring has no plan to resume it by, though its lock pins the plan of its parent."""
    return lock.parent is None


def refuse_to_replicate(lock: Lock) -> None:
    if lock.parent:
        raise InputError(
            f"{lock.run_id} only scored {lock.parent.run_id} again, and launched no agent; "
            "replicate that run, and rescore the result",
            code="replicate-rescored",
        )
