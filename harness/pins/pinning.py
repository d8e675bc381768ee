"""Measuring all that a plan depends on. Freeze saves the result, and preflight compares it."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from attrs import evolve, frozen

from harness.agents import adapter_named
from harness.agents.base import Task
from harness.base.digests import sha256
from harness.base.errors import InputError
from harness.base.scrub import Scrubber
from harness.grading.programs import grader_commands
from harness.integrity.keys import usual_key_path
from harness.integrity.layout import Layout
from harness.pins.cases import (
    Inputs,
    arm_names,
    check_expectations,
    corpus_path,
    load_cases,
    write_prompts,
)
from harness.pins.collecting import PinSet
from harness.pins.earlier_runs import Donors, original_of
from harness.pins.environments import Builder, EnvironmentPinner
from harness.pins.graders import (
    grading_of,
    grading_rules,
    impossible_cases,
    judge_of,
    pin_swebench,
    refuse_unknown_matches,
)
from harness.pins.launches import launch_line
from harness.pins.room_files import pin_arm_files, pin_commits
from harness.pins.runtimes import PinnedRuntime, RuntimePinner, runtime_of
from harness.pins.secrets import credentials_in, scrubber_for, without_credentials
from harness.pins.stated import pin_stated
from harness.pins.treatments import RoomGuides, treatments_of
from harness.plans.corpus import room_path
from harness.plans.plan_file import PlanFile
from harness.plans.prompts import RESUBMISSION, round_notices
from harness.records.codec import encode, fields_of
from harness.records.fields import FORMAT
from harness.records.lock import Arm, Golden, Loadable, Lock, Measure, Pin, Unseen
from harness.records.plan import Conditions, Terms
from harness.rooms.environments import Environments
from harness.rules.referee import ROLES
from harness.rules.revisions import newest
from harness.rules.trees import expand, with_arm_files


@frozen(kw_only=True)
class PinnedPlan:
    file: PlanFile
    lock: Lock
    inputs: Inputs
    guides: RoomGuides
    runtimes: Mapping[str, PinnedRuntime]
    pin_set: PinSet


def pin_plan(
    layout: Layout,
    file: PlanFile,
    expected: Lock | None = None,
    *,
    resuming: bool = False,
    builder: Builder | None = None,
) -> PinnedPlan:
    """With `expected`, an input that can no longer be read is noted as a problem."""
    plan, pin_set, inputs = (
        file.plan,
        PinSet(expected, layout.own_folders),
        Inputs(corpus_path(file), earlier=expected),
    )
    if file.path.exists():
        pin_set.path("plan", file.path.name, file.path, None)
    scratch = scratch_of(file)
    try:
        pin_inputs(layout, file, inputs, pin_set, builder)
    except InputError as error:
        if expected is None:
            raise
        pin_set.note(None, str(error))
        inputs.chosen = []
    names = arm_names(file, inputs.chosen) if inputs.chosen or not expected else list(expected.arms)

    guides = RoomGuides(inputs, names)
    tasks = tasks_of(file, inputs, names, guides.paths)
    credentials = [found for name in names for found in credentials_in(file, name)]
    scrubber = scrubber_for(list(tasks.values()), plan.judge, credentials, os.environ)
    hidden = hidden_from_agents(layout, inputs.path, file.path, *inputs.checkouts.values())
    environments = Environments(inputs.environments, layout.environments)
    runtimes, arms = {}, {}
    for name, task in tasks.items():
        pinner = RuntimePinner(file, name, pin_set, layout.workdir)
        runtimes[name] = pinner.pin(
            task,
            grader_commands(inputs.chosen, inputs.starts, environments),
            environments,
            hidden,
            resuming=resuming,
        )
        arm = _arm(file, name, task, runtimes[name], scrubber, scratch)
        arms[name] = evolve(
            arm, files=inputs.arm_files.get(name), own_files=_own_files(inputs, name, names)
        )
        pin_set.data("launch", f"of {name}", encode(arms[name].launch))

    goldens: tuple[Golden, ...] = ()
    original = None
    try:
        original = None if resuming else original_of(layout, file.path, inputs)
        donors = Donors(file, inputs, pin_set, layout.signers)
        arms = {n: evolve(arm, artifact=donors.artifact(n, scratch)) for n, arm in arms.items()}
        goldens = donors.goldens(arms)
    except InputError as error:
        pin_set.note(None, str(error))
    pin_stated(file, layout, pin_set, scrubber, inputs.keep)
    grading = grading_of(file)
    graded_by = grading_rules(inputs.chosen, grading)
    pin_swebench(graded_by, pin_set)
    pin_set.own_code()

    # The plan is watched as it lies on disk, but pinned as it was read.
    as_read = Pin(role="plan", name=file.path.name, sha256=sha256(file.raw))
    pins = pin_set.pins | {as_read.label: as_read}
    context = plan.checks.context
    terms = fields_of(plan, Terms)
    terms |= {"version": FORMAT, "grading": grading, "judge": judge_of(file)}
    audit = plan.audit
    lock = Lock(
        **terms,
        rules=rules_for(plan, arms.values()) | graded_by,
        resubmission=RESUBMISSION,
        terms_sha256=file.terms_sha256() if file.path.exists() else None,
        design_sha256=file.design_sha256() if file.path.exists() else None,
        replicates=original,
        # It is history, and no input: `freeze` asks the ledger, once.
        lineage=expected.lineage if expected else None,
        measure=Measure(metric=audit.metric, gpu=audit.gpu) if audit else None,
        reads=plan.checks.reads,
        context="recorded"
        if context == "recorded"
        else "first-call"
        if context == "first-call"
        else "sealed-run",
        goldens=goldens,
        flags=plan.every_flag,
        scratch=scratch,
        arms=arms,
        corpus_sha256=inputs.corpus_sha256,
        sources=inputs.sources,
        source_shapes=inputs.shapes,
        starts=inputs.starts,
        environments=inputs.environments,
        prompts=inputs.prompts,
        pins=tuple(pins.values()),
        impossible_cases=impossible_cases(inputs.chosen, plan.impossible),
        treatments=treatments_of(arms, guides),
        teams=inputs.teams,
        left_over=inputs.left_over,
        round_notices=round_notices(plan.rounds),
    )
    return PinnedPlan(
        file=file, lock=lock, inputs=inputs, guides=guides, runtimes=runtimes, pin_set=pin_set
    )


def pin_inputs(
    layout: Layout, file: PlanFile, inputs: Inputs, pin_set: PinSet, builder: Builder | None
) -> None:
    """The cases, with all that their rooms are made of."""
    load_cases(inputs, pin_set, file)
    check_expectations(inputs)
    refuse_unknown_matches(inputs)
    arms = arm_names(file, inputs.chosen)
    pin_arm_files(file, inputs, pin_set)
    write_prompts(file, inputs, arms, scratch_of(file))
    if builder and pin_set.problems:  # nothing is built from a room that lacks a file
        raise InputError(str(pin_set.problems[0]))
    pin_commits(inputs, pin_set)
    EnvironmentPinner(layout, file, arms, inputs, pin_set, builder).pin()


def hidden_from_agents(layout: Layout, *inputs: Path) -> list[Path]:
    return [layout.root, *inputs, *filter(None, (usual_key_path(), layout.state))]


def rules_for(terms: Terms, arms: Iterable[Arm]) -> dict[str, str]:
    """The newest revision of each rule that the run will need, grading aside."""
    reads = sorted({name for arm in arms for name in adapter_named(arm.runtime.adapter).read_rules})
    rules = {role: newest(role) for role in (*ROLES, *(["metrics"] if terms.audit else []))}
    if terms.team:
        rules |= {"trials": newest("team-trials"), "turns": newest("turns")}
    return rules | {name.rpartition("-")[0]: name for name in reads}


def _unseen(task: Task) -> tuple[Unseen, ...]:
    adapter, direct = adapter_named(task.runtime.adapter), task.provider is None
    lacks: dict[Unseen, bool] = {
        "reads": adapter.stream() is None,
        "usage": direct and adapter.stream() is None,
        "context": direct and not adapter.records_context,
        "sent": direct,
    }
    return tuple(kind for kind, lacking in lacks.items() if lacking)


def scratch_of(file: PlanFile) -> str | None:
    has_one = file.plan.team or any(a.artifact or a.exposure for a in file.plan.arms.values())
    if not (folder := file.plan.scratch or ("scratch" if has_one else None)):
        return None
    if (clean := room_path(folder, f"{file.name}: scratch")) == ".":
        raise file.error("scratch", "this is the room itself; name a folder in it")
    return clean


def tasks_of(
    file: PlanFile, inputs: Inputs, names: Sequence[str], guides: Collection[str] = ()
) -> dict[str, Task]:
    """`guides` are the paths of the guides and skills that any room has."""
    plan = file.plan
    live = [terms.live for terms in plan.environments.values() if terms.live]
    writes = (
        plan.mode != "sample"
        or plan.keep.outputs
        or live
        or any(case.grader or case.repo for case in inputs.chosen)
    )
    tasks = {}
    for name in names:
        runtime, arm = runtime_of(file, name), file.arm(name)
        adapter = adapter_named(runtime.adapter)
        access = runtime.access or ("write" if writes else "read")
        # What one arm supplies, all arms load, so that the arms differ in the file alone.
        loads: set[Loadable | None] = set(map(adapter.loads, guides))
        if "servers" in adapter.loadable and any(other.mcp for other in plan.arms.values()):
            loads.add("servers")
        # An image may hold a guide, of which freeze knows nothing.
        if live and "instructions" in adapter.loadable:
            loads.add("instructions")
        if any(terms.skills for terms in live) and adapter.skills_folder:
            loads.add("skills")
        tasks[name] = Task(
            runtime=evolve(Conditions(**fields_of(runtime, Conditions)), access=access),
            model=runtime.model_at(1),
            limits=plan.limits.under(arm.limits),
            provider=file.provider_of(name),
            tools=tuple(arm.tools),
            servers=tuple(arm.mcp),
            must_use=arm.must_use,
            loads=tuple(sorted(kind for kind in loads if kind)),
            as_json=plan.answer == "json",
            requires_reads=plan.checks.reads == "required",
        )
    return tasks


def _own_files(inputs: Inputs, arm: str, arms: Sequence[str]) -> tuple[str, ...]:
    own: dict[str, None] = {}
    for case in inputs.chosen:
        added = {
            name: with_arm_files(
                expand(case.files_by_arm.get(name, ()), inputs.sources), inputs.arm_files.get(name)
            )
            for name in arms
        }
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
        runtime=without_credentials(task.runtime, pinned.credentials),
        runtime_sha256=pinned.pin.sha256 if pinned.pin else None,
        runtime_version=pinned.pin.version if pinned.pin else None,
        provider=task.provider,
        tools=pinned.tool_digests,
        mcp={server: found.as_locked(scrubber) for server, found in pinned.servers.items()},
        limits=stated.limits,
        must_use=stated.must_use,
        launch=launch_line(task, pinned.shown_program, pinned.shown_args, scrubber),
        loads=tuple(task.loads),
        replica=adapter_named(task.runtime.adapter).is_replica(task.runtime),
        own_files=(),
        programs=pinned.programs,
        unseen=_unseen(task),
        paths_sha256=file.paths_sha256(name),
        artifact=None,
        exposure=stated.exposure or ("available" if scratch else None),
        scratchpad=file.scratchpad_of(name),
    )
