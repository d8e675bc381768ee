"""Settling what a plan leaves open of each arm's isolation and preset, for the lock to pin."""

import re
from collections.abc import Mapping
from functools import cache, partial
from urllib.parse import urlsplit

from attrs import evolve

from harness.agents import agent_named
from harness.base.errors import InputError
from harness.base.hosts import Host
from harness.plans.plan_file import UNLISTED, PlanFile, Settled
from harness.records.lock import Arm
from harness.records.plan import AUTO, Reach, Runtime
from harness.sandbox.choosing import CONFINED, strongest
from harness.sandbox.kinds import sandbox_named

# How a variable or an argument points a CLI at a provider of the plan's own.
_BASE_URL = re.compile(r"""base_url\s*=\s*["']?(https?://[^\s"',}]+)""", re.IGNORECASE)


def settled_for(file: PlanFile, earlier: Mapping[str, Arm], *, is_locked: bool) -> PlanFile:
    """`earlier` has the arms of the plan's own lock if it `is_locked`, or of the run it repeats.

    A lock's choice is kept and nothing else is tried, so that no run falls back to a weaker one.
    """
    needs_fixed_paths = any(stated.workdir for stated in file.plan.environments.values())
    # Most arms ask the same question, and the answer takes a launch.
    choose = cache(partial(strongest, needs_fixed_paths=needs_fixed_paths))
    settled = {}
    for name in file.plan.arms or [UNLISTED]:
        stated = file.runtime_of(name)
        arm = next(iter(earlier.values()), None) if name == UNLISTED else earlier.get(name)
        preset = stated.preset or (arm.runtime.preset if arm else "shipped")
        # The arm's earlier runtime, unless the plan now names another sandbox.
        before = arm.runtime if arm and stated.isolation in (AUTO, arm.runtime.isolation) else None
        hooks: bool | None = bool(stated.hooks)
        # An original with no reach made no choice that another machine could make otherwise.
        if before and (is_locked or before.reach is None):
            isolation, reach = before.isolation, stated.reach or before.reach
            hooks = before.hooks if stated.hooks is None else stated.hooks
        elif stated.isolation != AUTO:
            isolation = stated.isolation
            reach = stated.reach or sandbox_named(isolation).usual_reach
        else:
            preferred = (before.isolation, before.reach) if before else None
            try:
                isolation, reach = choose(_reaches(stated, needs_fixed_paths), preferred)
            except InputError as error:
                place = ".".join((*file.runtime_place(name), "isolation"))
                raise file.error(place, str(error), error.code) from error
        settled[name] = Settled(isolation, reach, hooks, preset)
    return evolve(file, settled=settled)


def _reaches(stated: Runtime, needs_fixed_paths: bool) -> tuple[Reach, ...]:
    facts = agent_named(stated.adapter).facts
    if stated.reach:
        return (stated.reach,)
    if facts.executable or facts.script:
        return CONFINED
    # The harness cannot know what a user's own program needs, so that loses the least.
    return ("network",) if needs_fixed_paths else ("machine",)


def provider_hosts(file: PlanFile, arm: str) -> tuple[str, ...]:
    """Where a known CLI with no gateway and no network finds its model."""
    runtime = file.runtime_of(arm)
    vendors = agent_named(runtime.adapter).facts.vendor_hosts
    if file.provider_of(arm) or runtime.has_network or not vendors:
        return ()
    settings = (*(f"{name}={value}" for name, value in runtime.env.items()), *runtime.args)
    hosts = list(vendors)
    for address in _BASE_URL.findall(" ".join(settings)):
        try:
            url = urlsplit(address)
            port = url.port or (443 if url.scheme == "https" else 80)
            hosts.append(str(Host.parse(str(Host(url.hostname or "", port)))))
        except ValueError:
            continue  # the CLI will say what is wrong with it
    return tuple(dict.fromkeys(hosts))
