"""What `rescore` refuses: a change to anything that the agent saw."""

from collections.abc import Iterator, Mapping

from attrs import evolve

from harness.agents.base import Task
from harness.analysis.verified import VerifiedRun
from harness.base.digests import sha256
from harness.base.errors import InputError
from harness.base.paths import shown
from harness.base.scrub import Scrubber
from harness.base.words import counted_noun
from harness.pins.cases import Inputs, arm_names
from harness.pins.pinning import tasks_of
from harness.pins.secrets import credentials_in, without_credentials
from harness.plans.features import FEATURES
from harness.plans.plan_file import PlanFile
from harness.plans.prompts import scratch_of
from harness.records.codec import fields_of
from harness.records.corpus import Case
from harness.records.lock import SHOWN_TERMS, Lock, Tree
from harness.records.plan import Conditions
from harness.rules.trees import Sources, expand, shapes_of

_FIX = "the agent saw it as it was, so this needs a new run"
_SEEN_LIMITS = (
    "seconds_per_call",
    "tokens_per_call",
    "requests_per_call",
    "messages_per_call",
    "output_tokens_per_request",
)
_UNUSED_TERMS = ("kind", "seed", "retries", "keep", "audit")


def refuse_changed_cases(parent: VerifiedRun, inputs: Inputs) -> None:
    lock, name = parent.lock, shown(inputs.path)
    without_rooms = set()
    for row in parent.rows:
        if row.room is None and row.ending.cause == "finished":
            without_rooms.add(row.case)
    for case_id in lock.prompts:
        if (case := inputs.cases.get(case_id)) is None:
            raise InputError(
                f"{name}: it lacks the case {case_id!r}, which {lock.run_id} has; put it back",
                code="case-missing",
            )
        was, where = parent.run_files.case(case_id), inputs.where(case)
        if case.question != was.question:
            raise InputError(f"{where}: the question has changed; {_FIX}", code="seen-by-the-agent")
        for arm in lock.arms:
            if _room(case, arm, inputs.sources, inputs.shapes) != _room(
                was, arm, lock.sources, lock.source_shapes
            ):
                raise InputError(
                    f"{where}: the files of the arm {arm} have changed; {_FIX}",
                    code="seen-by-the-agent",
                )
        if _start(case) != _start(was):
            raise InputError(
                f"{where}: its repo, environment or seconds have changed; {_FIX}",
                code="seen-by-the-agent",
            )
        if not lock.can_be_regraded(case_id) and _grading(case, inputs.sources) != _grading(
            was, lock.sources
        ):
            raise InputError(
                f"{where}: its grading has changed, but it was graded in the agent's own "
                "container, which is gone; only pass_at and reward_part can change",
                code="cannot-grade-again",
            )
        if _submissions(case) != _submissions(was):
            raise InputError(
                f"{where}: the number of submissions has changed, which needs a new run",
                code="seen-by-the-agent",
            )
        if case.grader and case_id in without_rooms:
            raise InputError(
                f"{where}: {lock.run_id} kept no room for a grader to run in, so this needs a new "
                "run",
                code="no-room-kept",
            )


def refuse_changed_plan(
    parent: VerifiedRun, file: PlanFile, inputs: Inputs, chosen: set[str]
) -> Iterator[str]:
    """Gives a warning for each other change, which can have no effect on a run that is over."""
    lock, plan = parent.lock, file.plan
    pairs: dict[str, tuple[object, object]] = {
        **{key: (getattr(plan, key), getattr(lock, key)) for key in SHOWN_TERMS},
        **{f"limits.{k}": (getattr(plan.limits, k), getattr(lock.limits, k)) for k in _SEEN_LIMITS},
        "checks.reads": (plan.checks.reads, lock.reads),
        "scratch": (scratch_of(file), lock.scratch),
        "cases": (chosen >= lock.prompts.keys(), True),
        "arms": (set(arm_names(file, inputs.chosen)), set(lock.arms)),
    }
    for terms in lock.environments.values():
        own = plan.environments.get(terms.name)
        # A live container's folder may be that of its image.
        workdir = own and (terms.workdir if own.live and not own.workdir else own.workdir)
        stated = own and (own.setup, own.env, workdir, own.live)
        stored = terms.setup, terms.env, terms.workdir, terms.live
        pairs[f"environments.{terms.name}"] = stated, stored
        pairs[f"network in {terms.name}"] = plan.network.within(terms.live), terms.network
    _refuse_differences(file, pairs)
    for name, task in tasks_of(file, inputs, list(lock.arms)).items():
        _refuse_differences(file, _arm_pairs(file, name, task, lock))
    _refuse_flags_on_lost_outputs(file, lock)
    for name, flag in plan.every_flag.items():
        if flag.on == "messages" and not any(row.trajectory for row in parent.rows):
            raise file.error(
                f"flags.{name}",
                f"{lock.run_id} kept no trajectories to search",
                code="evidence-not-kept",
            )
    unused = {key: (getattr(plan, key), getattr(lock, key)) for key in _UNUSED_TERMS}
    if not plan.judge:
        unused["prices"] = plan.prices, lock.prices
    unused["checks.context"] = plan.checks.context, lock.context
    for key, (now, was) in unused.items():
        if now != was:
            yield f"{file.name}: {key} has changed, but stays as it was in {lock.run_id}"
    if more := sorted(chosen - lock.prompts.keys()):
        yield (
            f"{lock.run_id} has no answer to {counted_noun(len(more), 'case')}, such as {more[0]!r}"
        )
    pinned = lock.pin("plan")
    if lock.version == 1 and pinned and pinned.sha256 != sha256(file.raw):
        yield (
            f"format 1 does not record the paths in a plan, so those of {file.name} were not "
            "compared"
        )


def _refuse_flags_on_lost_outputs(file: PlanFile, lock: Lock) -> None:
    """A flag would count as not found in a file that the run never kept."""
    if set(file.plan.keep.outputs) == set(lock.keep.outputs):
        return
    for name, flag in file.plan.every_flag.items():
        if flag.on == "outputs":
            kept = f"only {', '.join(lock.keep.outputs)}" if lock.keep.outputs else "no outputs"
            raise file.error(
                f"flags.{name}",
                f"it searches keep.outputs, but {lock.run_id} kept {kept}; other outputs need a "
                "new run",
                code="evidence-not-kept",
            )


def _arm_pairs(
    file: PlanFile, name: str, task: Task, lock: Lock
) -> dict[str, tuple[object, object]]:
    arm, stated, runtime = lock.arms[name], file.arm(name), file.runtime_of(name)
    credentials = credentials_in(file, name)
    # Only a grader or kept outputs set the default of `access`, and those may change.
    now, was = (
        evolve(
            without_credentials(side, credentials),
            access=runtime.access or arm.runtime.access,
            served_as=(),
        )
        for side in (task.runtime, arm.runtime)
    )
    scrubbed = Scrubber(credentials).text
    words = {scrubbed(word) for word in runtime.args if "/" not in word and "." not in word}
    pairs: dict[str, tuple[object, object]] = {
        **{
            f"runtime.{key}": (value, getattr(was, key))
            for key, value in fields_of(now, Conditions).items()
        },
        "runtime.access": (now.access, arm.runtime.access),
        "instructions": (stated.instructions, arm.instructions),
        "provider": (task.provider, arm.provider),
        "tools": (set(stated.tools), set(arm.tools)),
        "limits": (stated.limits, arm.limits),
        "must_use": (stated.must_use, arm.must_use),
        "exposure": (stated.exposure or ("available" if lock.scratch else None), arm.exposure),
        "artifact": (bool(stated.artifact), bool(arm.artifact)),
    }
    for feature in FEATURES:
        for key, value in feature.arm_fields(file, name).items():
            pairs[key] = value, getattr(arm, key)
    if arm.paths_sha256:
        pairs["executable, args, files, remove, tools, mcp or artifact"] = (
            file.paths_sha256(name),
            arm.paths_sha256,
        )
    else:
        pairs["files, remove or mcp"] = bool(stated.files or stated.remove or stated.mcp), False
        pairs["runtime.args"] = words <= set(map(scrubbed, arm.launch.argv)), True
    return {f"{key} of the arm {name}": pair for key, pair in pairs.items()}


def _refuse_differences(file: PlanFile, pairs: Mapping[str, tuple[object, object]]) -> None:
    for place, (now, was) in pairs.items():
        if now != was:
            raise file.error(place, f"this has changed; {_FIX}", code="seen-by-the-agent")


def _room(case: Case, arm: str, sources: Sources, shapes: Mapping[str, Tree]) -> object:
    files = [(file.path, file.id, file.entry) for file in expand(case.files_in(arm), sources)]
    return files, [
        (s.links, s.removed) for s in shapes_of(case.files_in(arm), shapes) if s.links or s.removed
    ]


def _start(case: Case) -> object:
    return case.repo and case.repo.commit, case.environment, case.seconds


def _grading(case: Case, sources: Sources) -> object:
    if (grader := case.grader) is None:
        return case.expected
    files = [(file.path, file.entry) for file in expand(grader.files, sources)]
    return files, grader.command, grader.env, grader.seconds, grader.user, grader.reward


def _submissions(case: Case) -> int:
    return case.grader.submissions if case.grader else 1
