"""Comparing what a runtime injected with the golden record."""

from collections.abc import Mapping

from harness.records.lock import Lock
from harness.records.rows import Context, Place

_Key = tuple[str, str | None, str | None]


def differing_parts(parts: Mapping[str, str], golden: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(sorted(name for name in {*parts, *golden} if parts.get(name) != golden.get(name)))


class Goldens:
    """One golden record for each arm, model and set of instruction files in the room.

    Unless the lock brings them from a sealed run, the first row with evidence sets each.
    """

    def __init__(self, lock: Lock) -> None:
        self._lock = lock
        self._parts: dict[_Key, Mapping[str, str]] = {
            (golden.arm, golden.model, golden.instructions): golden.parts for golden in lock.goldens
        }

    def known(self, place: Place, instructions: str | None) -> Mapping[str, str] | None:
        """The golden parts, if they are set. What a sealed run did not record is empty."""
        fallback: Mapping[str, str] | None = {} if self._lock.context == "sealed-run" else None
        return self._parts.get(self._key(place, instructions), fallback)

    def differences(self, place: Place, context: Context) -> tuple[str, ...]:
        golden = self.known(place, context.instructions)
        return () if golden is None else differing_parts(context.parts, golden)

    def learn(self, place: Place, context: Context) -> None:
        if self._lock.context != "sealed-run" and not context.leaked:
            self._parts.setdefault(self._key(place, context.instructions), context.parts)

    def _key(self, place: Place, instructions: str | None) -> _Key:
        return place.arm, self._lock.arms[place.arm].runtime.model_at(place.step), instructions


def halts_on_mismatch(lock: Lock, arm: str) -> bool:
    return lock.context != "recorded" and not lock.arms[arm].replica
