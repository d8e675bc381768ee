"""What differs between two sets of pins, settings or limits."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrs import evolve, frozen

from harness.base.paths import shown
from harness.records.codec import plain
from harness.records.statements import Pin

if TYPE_CHECKING:  # checking an approval must not load the whole lock
    from harness.records.lock import Lock

# Each of these only repeats what a pin says.
_ARM_ECHOES = (
    *("runtime_sha256", "runtime_version", "launch", "tools", "programs", "paths_sha256"),
    *("effective", "departures", "companion", "environment"),
)
# These are history and findings, and no settings.
_FINDINGS = (
    *("lineage", "registry_digests", "set_up_in", "leaks", "unsearched"),
    *("has_grades", "derived_limits", "listed_prices", "outlook", "unlike_original"),
)
# An upgrade changes most of the harness's files, and a list of them all tells nothing more.
_HARNESS_PARTS = 10


@frozen
class Difference:
    """`expected` and `found` are digests, or values as JSON. None means absent."""

    name: str
    expected: str | None
    found: str | None
    version: str | None = None

    @property
    def change(self) -> str:
        return f"{self.name}: {self.expected or 'absent'} -> {self.found or 'absent'}"

    def __str__(self) -> str:
        fix = f"; put back {self.version}" if self.version else ""
        return (
            f"{self.name}: pinned {self.expected or 'absent'}, found {self.found or 'absent'}{fix}"
        )


def pin_differences(
    old: Iterable[Pin], new: Iterable[Pin], paths: Mapping[str, Path] | None = None
) -> Iterator[Difference]:
    before, after = ({pin.label: pin for pin in pins} for pins in (old, new))
    for label in before | after:
        was, now = before.get(label), after.get(label)
        name = f"{label} ({shown(paths[label])})" if paths and label in paths else label
        version = was.version if was else None
        pinned, found = (pin.sha256 if pin else None for pin in (was, now))
        if pinned != found:
            yield Difference(name, pinned, found, version)
            if was and now and was.parts is not None and now.parts is not None:
                parts = between(was.parts, now.parts, f"{label}: ")
                yield from islice(parts, _HARNESS_PARTS if was.role == "harness" else None)
        elif was and now and now.version and now.version != version:
            yield Difference(f"version of {name}", version, now.version, version)


def other_programs(original: "Lock", replica: "Lock") -> Iterator[str]:
    """A clause for each agent, image or build that a replica has in place of its original's."""
    before, after = _programs(original), _programs(replica)
    for name, (digest, version) in after.items():
        was_digest, was_version = before.get(name, (digest, version))
        if version and was_version and version != was_version:
            yield f"{name} is {version}, and was {was_version}"
        elif digest != was_digest:
            yield f"{name} has the digest {digest!s:.12}, and had {was_digest!s:.12}"


def _programs(lock: "Lock") -> dict[str, tuple[str | None, str | None]]:
    """Each digest and version, by a name that stays the same when the digest does not."""
    found = {}
    for name, arm in lock.arms.items():
        found[f"the agent of {name}"] = arm.runtime_sha256, arm.runtime_version
        if arm.environment:
            found[f"the agent's environment in {name}"] = arm.environment.sha256, None
    for pin in lock.pins:
        if pin.role in ("image", "tool", "server"):
            found[f"the {pin.label}"] = pin.sha256, pin.version
    for terms in filter(None, map(lock.environment_of, lock.prompts)):
        found.setdefault(f"the build of {terms.name}", (terms.sha256, None))
    return found


def between(old: Mapping[str, str], new: Mapping[str, str], prefix: str) -> Iterator[Difference]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield Difference(prefix + name, old.get(name), new.get(name))


def prompt_differences(old: "Lock", new: "Lock") -> Iterator[Difference]:
    if old.prompts != new.prompts:
        yield from between(_prompts(old), _prompts(new), "prompt of ")


def setting_differences(old: "Lock", new: "Lock") -> Iterator[Difference]:
    return between(_settings(old), _settings(new), "")


def lock_differences(old: "Lock", new: "Lock") -> list[Difference]:
    """An added case or arm is named once, and not by each of its prompts."""
    was, now = (dict.fromkeys(lock.prompts, "present") for lock in (old, new))
    return [
        *pin_differences(old.pins, new.pins),
        *(one for one in prompt_differences(old, new) if one.expected and one.found),
        *setting_differences(old, new),
        *between(was, now, "case "),
    ]


def flattened(value: Any, place: str = "") -> dict[str, str]:
    """Every leaf of a JSON value by its dotted path. Null and empty ones are left out."""
    if isinstance(value, dict):
        return {
            path: leaf
            for key, inner in value.items()
            for path, leaf in flattened(inner, f"{place}.{key}" if place else key).items()
        }
    return {} if value in (None, [], "") else {place: json.dumps(value, ensure_ascii=False)}


def _prompts(lock: "Lock") -> dict[str, str]:
    return {
        f"{case} in {arm}": digest
        for case, arms in lock.prompts.items()
        for arm, digest in arms.items()
    }


def _settings(lock: "Lock") -> dict[str, str]:
    document = plain(evolve(lock, pins=(), prompts={}, sources={}, source_shapes={}))
    del document["corpus_sha256"], document["terms_sha256"], document["design_sha256"]
    for key in _FINDINGS:
        del document[key]
    document["reuse"] = {run.run_id: run.seal for run in lock.reused_runs}
    document["replicates"] = lock.replicates.run_id if lock.replicates else None
    for environment in document["environments"].values():
        del environment["sha256"]  # its pin says the same
    for arm in document["arms"].values():
        for key in _ARM_ECHOES:
            del arm[key]
        if arm["install"]:  # the builds that are used have pins
            del arm["install"]["builds"]
    return flattened(document)
