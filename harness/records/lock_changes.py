"""What differs between two locks."""

from collections.abc import Iterator

from attrs import evolve

from harness.records.codec import plain
from harness.records.differences import Difference, between, flattened, pin_differences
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


def prompt_differences(old: Lock, new: Lock) -> Iterator[Difference]:
    if old.prompts != new.prompts:
        yield from between(_prompts(old), _prompts(new), "prompt of ")


def setting_differences(old: Lock, new: Lock) -> Iterator[Difference]:
    return between(_settings(old), _settings(new), "")


def lock_differences(old: Lock, new: Lock) -> list[Difference]:
    """An added case or arm is named once, and not by each of its prompts."""
    was, now = (dict.fromkeys(lock.prompts, "present") for lock in (old, new))
    return [
        *pin_differences(old.pins, new.pins),
        *(one for one in prompt_differences(old, new) if one.expected and one.found),
        *setting_differences(old, new),
        *between(was, now, "case "),
    ]


def other_programs(original: Lock, replica: Lock) -> Iterator[str]:
    """A clause for each agent, image or build that a replica has in place of its original's."""
    before, after = _programs(original), _programs(replica)
    for name, (digest, version) in after.items():
        was_digest, was_version = before.get(name, (digest, version))
        if version and was_version and version != was_version:
            yield f"{name} is {version}, and was {was_version}"
        elif digest != was_digest:
            yield f"{name} has the digest {digest!s:.12}, and had {was_digest!s:.12}"


def _programs(lock: Lock) -> dict[str, tuple[str | None, str | None]]:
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


def _prompts(lock: Lock) -> dict[str, str]:
    return {
        f"{case} in {arm}": digest
        for case, arms in lock.prompts.items()
        for arm, digest in arms.items()
    }


def _settings(lock: Lock) -> dict[str, str]:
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
