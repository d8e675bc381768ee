"""All that `rehearse` knows of live containers."""

from collections.abc import Iterable

from harness.records.lock import Lock


def grading_is_slow(lock: Lock, case: str) -> bool:
    """However quick the grader is, each try in a live container has to start one."""
    return lock.live_of(case) is not None


def agent_has_the_tests(lock: Lock, case: str) -> bool:
    """In a live container, the tests are a script for the grader alone."""
    return lock.live_of(case) is None


def may_lack_the_network(lock: Lock, cases: Iterable[str]) -> list[str]:
    """The cases to which the plan's `[network]` applies."""
    return [case for case in cases if lock.live_of(case)]
