"""Measuring all that a plan depends on. Freeze saves the result, and preflight compares it."""

import os
from collections.abc import Iterable, Mapping, Sequence

from attrs import evolve, frozen

from harness.adapters import ADAPTERS
from harness.adapters.base import Task
from harness.digests import sha256
from harness.errors import InputError
from harness.freeze.donors import Donors
from harness.freeze.environment import pin_environment
from harness.freeze.inputs import Inputs, arm_names, corpus_path, load_cases, write_prompts
from harness.freeze.launches import launch_line, secret_names
from harness.freeze.pins import PinSet
from harness.freeze.runtimes import PinnedRuntime, RuntimePinner
from harness.judge.run_files import expand, files_for
from harness.plans.corpus import room_path
from harness.plans.plan_file import PlanFile
from harness.records.codec import encode, fields_of
from harness.records.lock import Arm, Golden, Loadable, Lock, Pin
from harness.records.plan import Conditions, Flag, Terms
from harness.scrub import Scrubber
from harness.store.layout import Layout
from harness.trust.keys import key_path


@frozen(kw_only=True)
class PinnedPlan:
    file: PlanFile
    lock: Lock
    inputs: Inputs
    runtimes: Mapping[str, PinnedRuntime]
    pin_set: PinSet


def secret_values(tasks: Iterable[Task], environ: Mapping[str, str]) -> dict[str, str]:
    names = [
        name
        for task in tasks
        for name in (*secret_names(task), task.provider and task.provider.key_env)
    ]
    return {name: environ[name] for name in names if name and environ.get(name)}


def grader_programs(inputs: Inputs) -> list[str]:
    return sorted({case.grader.command[0] for case in inputs.chosen if case.grader})


def pin_plan(
    layout: Layout, file: PlanFile, expected: Lock | None = None, *, resuming: bool = False
) -> PinnedPlan:
    """With `expected`, an input that can no longer be read is a complaint and no error."""
    plan, pin_set, inputs = (
        file.plan,
        PinSet(expected, layout.own_folders),
        Inputs(corpus_path(file)),
    )
    if file.path.exists():
        pin_set.path("plan", file.path.name, file.path, None)
    scratch = _scratch(file)
    try:
        load_cases(file, inputs, pin_set)
        write_prompts(file, inputs, arm_names(file, inputs.chosen), scratch)
    except InputError as error:
        if expected is None:
            raise
        pin_set.problems.append(str(error))
    names = arm_names(file, inputs.chosen) if inputs.chosen or not expected else list(expected.arms)

    tasks = _tasks(file, inputs, names)
    scrubber = Scrubber(secret_values(tasks.values(), os.environ).values())
    hidden = (layout.root, inputs.path, file.path, key_path(None), layout.receipts)
    runtimes, arms = {}, {}
    for name, task in tasks.items():
        pinner = RuntimePinner(file, name, pin_set, layout.workdir)
        runtimes[name] = pinner.pin(task, grader_programs(inputs), hidden, resuming=resuming)
        arm = _arm(file, name, task, runtimes[name], scrubber, scratch)
        arms[name] = evolve(arm, own_files=_own_files(inputs, name, names))
        pin_set.data("launch", f"of {name}", encode(arms[name].launch))

    goldens: tuple[Golden, ...] = ()
    try:
        donors = Donors(file, inputs, pin_set, layout.signers)
        arms = {n: evolve(arm, artifact=donors.artifact(n, scratch)) for n, arm in arms.items()}
        goldens = donors.goldens(arms)
    except InputError as error:
        pin_set.problems.append(str(error))
    pin_environment(file, layout, pin_set, scrubber, inputs.keep)
    pin_set.own_code()

    # The plan is watched as it lies on disk, but pinned as it was read.
    as_read = Pin(role="plan", name=file.path.name, sha256=sha256(file.raw))
    pins = pin_set.pins | {as_read.label: as_read}
    context, corpus = plan.checks.context, pins.get("corpus")
    lock = Lock(
        **fields_of(plan, Terms),
        reads=plan.checks.reads,
        context="recorded"
        if context == "recorded"
        else "first-call"
        if context == "first-call"
        else "sealed-run",
        goldens=goldens,
        flags={n: Flag(pattern=f) if isinstance(f, str) else f for n, f in plan.flags.items()},
        scratch=scratch,
        arms=arms,
        corpus_sha256=(corpus and corpus.sha256) or "",
        sources=inputs.sources,
        prompts=inputs.prompts,
        pins=tuple(pins.values()),
    )
    return PinnedPlan(file=file, lock=lock, inputs=inputs, runtimes=runtimes, pin_set=pin_set)


def _scratch(file: PlanFile) -> str | None:
    seeded = any(arm.artifact or arm.exposure for arm in file.plan.arms.values())
    if not (folder := file.plan.scratch or ("scratch" if seeded else None)):
        return None
    if (clean := room_path(folder, f"{file.name}: scratch")) == ".":
        raise file.error("scratch", "this is the room itself; name a folder in it")
    return clean


def _tasks(file: PlanFile, inputs: Inputs, names: Sequence[str]) -> dict[str, Task]:
    plan = file.plan
    writes = plan.mode == "chain" or plan.keep.outputs or any(c.grader for c in inputs.chosen)
    supplied = {
        supplied.path
        for case in inputs.chosen
        for name in names
        for supplied in files_for(case, name, inputs.sources)
    }
    tasks = {}
    for name in names:
        runtime, arm = file.runtime_of(name), file.arm(name)
        access = runtime.access or ("write" if writes else "read")
        # What one arm supplies, all arms load, so that the arms differ in the file alone.
        loads: set[Loadable | None] = set(map(ADAPTERS[runtime.adapter].loads, supplied))
        tasks[name] = Task(
            runtime=evolve(Conditions(**fields_of(runtime, Conditions)), access=access),
            model=runtime.model_at(1),
            limits=plan.limits,
            provider=file.provider_of(name),
            tools=tuple(arm.tools),
            must_use=arm.must_use,
            loads=tuple(sorted(kind for kind in loads if kind)),
            as_json=plan.answer == "json",
        )
    return tasks


def _own_files(inputs: Inputs, arm: str, arms: Sequence[str]) -> tuple[str, ...]:
    own: dict[str, None] = {}
    for case in inputs.chosen:
        added = {name: expand(case.files_by_arm.get(name, ()), inputs.sources) for name in arms}
        shared = set.intersection(*({(f.path, f.entry) for f in files} for files in added.values()))
        own |= {f.path: None for f in added[arm] if (f.path, f.entry) not in shared}
    return tuple(own)


def _arm(
    file: PlanFile,
    name: str,
    task: Task,
    pinned: PinnedRuntime,
    scrubber: Scrubber,
    scratch: str | None,
) -> Arm:
    stated = file.arm(name)
    return Arm(
        instructions=stated.instructions,
        runtime=task.runtime,
        runtime_sha256=pinned.pin.sha256 if pinned.pin else None,
        runtime_version=pinned.pin.version if pinned.pin else None,
        provider=task.provider,
        tools=pinned.tool_digests,
        must_use=stated.must_use,
        launch=launch_line(task, pinned, scrubber),
        loads=tuple(task.loads),
        replica=ADAPTERS[task.runtime.adapter].is_replica(task.runtime),
        own_files=(),
        artifact=None,
        exposure=stated.exposure or ("available" if scratch else None),
    )
