"""A plan for a run of format 1, which stored none. It is drafted from the lock."""

from typing import Any

import tomlkit
from attrs import evolve

from harness.agents import agent_named
from harness.records.codec import fields_of, without_defaults
from harness.records.lock import Arm
from harness.records.plan import ArmPlan, Checks, Conditions, Plan, Runtime, Terms
from harness.tools.replicate.restoring import Restoring

_HEAD = """\
# Drafted from the lock of a run that stored no plan. A lock holds no paths, so put your own in
# place of each word in braces.
"""


def draft_plan(restoring: Restoring) -> tomlkit.TOMLDocument:
    lock = restoring.run.lock
    first = next(iter(lock.arms.values()))
    runtimes = {name: _runtime(arm) for name, arm in lock.arms.items()}
    one_runtime = all(runtime == _runtime(first) for runtime in runtimes.values())
    one_provider = all(arm.provider == first.provider for arm in lock.arms.values())
    arms = {
        name: ArmPlan(
            instructions=arm.instructions,
            tools={tool: f"{{{tool}}}" for tool in arm.tools},
            must_use=arm.must_use,
            runtime={} if one_runtime else without_defaults(runtimes[name]),
            provider={} if one_provider or not arm.provider else without_defaults(arm.provider),
            artifact=restoring.restore_artifact(arm.artifact) if arm.artifact else None,
            exposure=arm.exposure,
        )
        for name, arm in lock.arms.items()
    }
    terms: dict[str, Any] = fields_of(lock, Terms) | {"version": 1}
    plan = Plan(
        **terms,
        corpus=f"../{restoring.corpus}",
        cases=tuple(lock.prompts),
        scratch=lock.scratch,
        runtime=_runtime(first) if one_runtime else Runtime(adapter=first.runtime.adapter),
        provider=first.provider if one_provider else None,
        arms=arms,
        checks=Checks(reads=lock.reads, context=lock.context.replace("sealed-run", "{run}")),
        flags=dict(lock.flags),
    )
    graded_as_then = evolve(plan, grading=evolve(plan.grading, match="exact-v1"))
    return tomlkit.parse(_HEAD + tomlkit.dumps(without_defaults(graded_as_then)))


def _runtime(arm: Arm) -> Runtime:
    agent, argv = agent_named(arm.runtime.adapter), arm.launch.argv
    runtime = Runtime(**fields_of(arm.runtime, Conditions))
    if agent.facts.executable or agent.facts.script:
        return runtime
    program = argv.index("{runtime}") if "{runtime}" in argv else 0
    return evolve(runtime, executable=argv[program], args=argv[program + 1 :])
