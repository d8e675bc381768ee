"""The sandboxes that a plan can name. Each is one file, and one line of `SANDBOXES`."""

import os
import pkgutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing

from attrs import evolve

from harness.base.errors import EvidenceError, Problem
from harness.records.codec import UPGRADE
from harness.records.lock import Environment, Lock
from harness.records.plan import Conditions
from harness.rooms.environments import Surroundings
from harness.rooms.workspace import Workspace
from harness.sandbox.base import Sandbox

# Each is imported on first use.
SANDBOXES = {
    "auto": "harness.sandbox.choosing:Unchosen",
    "process": "harness.sandbox.process:Unisolated",
    "bubblewrap": "harness.sandbox.host.bubblewrap:Bubblewrap",
    "landlock": "harness.sandbox.host.landlock:Landlock",
    "seatbelt": "harness.sandbox.host.seatbelt:Seatbelt",
    "container": "harness.sandbox.containers.sandbox:Container",
}


def sandbox_named(name: str) -> type[Sandbox]:
    if name not in SANDBOXES:
        message = f"this harness does not have the isolation {name!r:.60}; {UPGRADE}"
        raise EvidenceError(message, code="unknown-isolation")
    kind: type[Sandbox] = pkgutil.resolve_name(SANDBOXES[name])
    return kind


def find_sandbox(runtime: Conditions, images: Sequence[str] = ()) -> Sandbox:
    return sandbox_named(runtime.isolation).find(runtime, images)


def pinned_sandbox(lock: Lock, arm: str) -> Sandbox:
    """An arm's sandbox in the very image that the lock pins, whatever its name now stands for."""
    runtime = lock.arms[arm].runtime
    if runtime.image:
        by_name = {pin.version: pin.sha256 for pin in lock.pins if pin.role == "image"}
        runtime = evolve(runtime, image=by_name.get(runtime.image))
    return find_sandbox(runtime, lock.images)


def starting_problems(
    sandboxes: Iterable[Sandbox], environments: Collection[Environment] = ()
) -> Iterator[Problem]:
    """Start each distinct sandbox, in each kind of environment that it is to have."""
    distinct = {(type(one), one.program, one.image, one.runtime.reach): one for one in sandboxes}
    for sandbox in distinct.values():
        if any(sandbox.problems()):
            continue
        for terms in sandbox.trials(environments):
            with closing(Workspace()) as workspace, workspace.launcher() as launcher:
                around = Surroundings.of(f"{workspace.scratch}/trial", terms)
                os.makedirs(around.room_here)
                site = sandbox.site(around, {})
                problems = list(site.sandbox.try_to_start(site.around, launcher))
            yield from problems
