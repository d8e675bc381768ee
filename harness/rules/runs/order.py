"""The order in which a study's cases come, which follows from the lock's seed."""

from harness.base.digests import sha256_text
from harness.records.lock import Lock


def draw(lock: Lock, *names: object) -> str:
    """A digest to sort by, since `random` may shuffle otherwise in another Python."""
    return sha256_text("\0".join(map(str, (lock.seed, *names))))[:16]


def units_in_order(lock: Lock) -> list[tuple[str, ...]]:
    """A unit keeps its place among the others when cases are added."""

    def place(unit: tuple[str, ...]) -> str:
        return draw(lock, lock.group_names.get(unit[0], unit[0]), 1)

    return sorted(lock.units, key=place)
