"""How a run records an environment that was built again, because the pinned one was gone.

The lock's `environments` never change. A pin of the role `REBUILT`, in a further approval or in the
lock of a rescoring, names what takes the place of one of them.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from attrs import evolve

from harness.base.words import counted_noun
from harness.records.lock import Environment, Lock
from harness.records.statements import Pin

REBUILT = "rebuilt environment"
REBUILD_ADVICE = "pass --rebuild to build it again, and to check the cases in it"


class Version(NamedTuple):
    """An environment as it was pinned, or as it was rebuilt under `pin`."""

    terms: Environment
    pin: Pin | None = None


def pin_name(key: str, terms: Environment) -> str:
    return f"{terms.name} {key[:12]}"


def rebuilt_pin(key: str, terms: Environment, sound_cases: int) -> Pin:
    parts = {"build": terms.sha256, **terms.images}
    return Pin(
        role=REBUILT,
        name=pin_name(key, terms),
        sha256=terms.sha256 or terms.image,
        version=f"{counted_noun(sound_cases, 'case')} shown sound",
        parts={name: digest for name, digest in parts.items() if digest},
    )


def rebuilt_among(pins: Iterable[Pin]) -> list[Pin]:
    return [pin for pin in pins if pin.role == REBUILT]


def versions_of(lock: Lock, later: Iterable[Pin] = ()) -> dict[str, list[Version]]:
    """By key, the newest first. `later` are the pins of the run's approvals, in their order."""
    versions = {key: [Version(terms)] for key, terms in lock.environments.items()}
    keys = {pin_name(key, terms): key for key, terms in lock.environments.items()}
    for pin in rebuilt_among((*lock.pins, *later)):
        if key := keys.get(pin.name):
            parts = pin.parts or {}
            terms = evolve(lock.environments[key].with_images(parts), sha256=parts.get("build"))
            versions[key].insert(0, Version(terms, pin))
    return versions


def with_rebuilds(lock: Lock, pins: Iterable[Pin]) -> Lock:
    """The lock with these pins of rebuilt environments, and no others."""
    return evolve(lock, pins=(*(pin for pin in lock.pins if pin.role != REBUILT), *pins))


def in_force(lock: Lock) -> Lock:
    """The lock with the environments that its pins name. It is for running, and is never stored."""
    newest = {key: versions[0].terms for key, versions in versions_of(lock).items()}
    return evolve(lock, environments=newest)


def in_words(pins: Iterable[Pin]) -> Iterator[str]:
    """A clause for each environment that was rebuilt."""
    for pin in rebuilt_among(pins):
        yield f"the environment {pin.name} was gone, and was rebuilt, with {pin.version} in it"
