"""What becomes of an answer that the agent could read, where the harness cannot remove it."""

from collections.abc import Iterator

from harness.base.errors import Problem
from harness.records.lock import Leak, Lock
from harness.records.plan import Checks
from harness.records.wording import leak_in_words


def problems(checks: Checks, lock: Lock) -> Iterator[Problem]:
    for leak in lock.leaks or ():
        if checks.removes_leaks and _is_the_users_to_remove(lock, leak):
            fix = 'remove it, or set leaks = "recorded" under [checks] if that is intended'
            yield Problem("answer-in-reach", "", f"{leak_in_words(lock, leak)}; {fix}")


def warnings(lock: Lock) -> Iterator[Problem]:
    for leak in lock.leaks or ():
        fate = "the agent will not see it" if leak.is_removed else "the report will say so"
        yield Problem("answer-in-reach", "", f"{leak_in_words(lock, leak)}; {fate}")


def _is_the_users_to_remove(lock: Lock, leak: Leak) -> bool:
    """A public benchmark's image must stay as it is, or its scores could not be compared."""
    terms = lock.environments.get(leak.of)
    is_a_benchmarks = terms is not None and not terms.mounts_room
    return leak.place == "arm" or (leak.place == "image" and not is_a_benchmarks)
