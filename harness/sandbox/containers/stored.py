"""Which of a run's builds and images this machine has."""

from collections.abc import Iterable
from pathlib import Path

from attrs import evolve

from harness.records.lock import Environment, Lock
from harness.records.rebuilt import versions_of
from harness.records.statements import Pin
from harness.rooms.environments import Environments
from harness.sandbox.containers.images import image_id
from harness.sandbox.kinds import pinned_sandbox, sandbox_named


def why_gone(lock: Lock, key: str, terms: Environment, store: Path | None) -> str | None:
    """None if this machine has the build and the image of one version of an environment."""
    for image in terms.images.values():
        if not engine_with(lock, image):
            pull = "".join(f", from {one}," for one in lock.registry_digests.get(image, ())[:1])
            return (
                f"the environment {terms.name} cannot be used: its image {image[:12]}{pull} "
                "is not on this machine"
            )
    return Environments({key: terms}, store).problem(key)


def recorded_rebuilds(lock: Lock, later: Iterable[Pin], store: Path | None) -> list[Pin]:
    """For each environment, the pin of the newest version that is here, unless that is the first.

    `later` are the pins of the run's approvals.
    """
    pins = []
    for key, versions in versions_of(lock, later).items():
        if len(versions) > 1:
            here = (
                one for one in versions if not why_gone(lock, key, one.terms.for_grading, store)
            )
            if pin := next(here, versions[0]).pin:
                pins.append(pin)
    return pins


def images_of(lock: Lock, later: Iterable[Pin]) -> list[str]:
    """The images that its graders need, and those that were rebuilt in their place."""
    versions = (one.terms for each in versions_of(lock, later).values() for one in each)
    needed = (image for terms in versions for image in terms.for_grading.images.values())
    return list(dict.fromkeys((*needed, *lock.images_of_arms)))


def engine_for(lock: Lock) -> Path | None:
    """The engine that the lock's graders would use here."""
    arm = _arm_with_image(lock)
    return pinned_sandbox(lock, arm).program if arm else None


def engine_with(lock: Lock, image: str) -> Path | None:
    """An engine that the lock allows, and that has this image."""
    if (arm := _arm_with_image(lock)) is None:
        return None
    runtime = evolve(lock.arms[arm].runtime, image=None)
    engine = sandbox_named(runtime.isolation).find(runtime, [image]).program
    return engine if engine and image_id(engine, image) else None


def _arm_with_image(lock: Lock) -> str | None:
    for name, arm in lock.arms.items():
        if sandbox_named(arm.runtime.isolation).has_image:
            return name
    return None
