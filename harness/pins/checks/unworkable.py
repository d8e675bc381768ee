"""What freeze refuses once a plan is pinned: it asks for what could not be done or shown."""

import difflib
from collections.abc import Iterator

from harness.agents import adapter_named
from harness.base import ceilings
from harness.base.errors import InputError
from harness.base.words import suggestion
from harness.pins.cases import Inputs
from harness.pins.checks.comparisons import comparison_rules, cost_rules
from harness.pins.checks.live import live_problem
from harness.pins.checks.prices import proposal
from harness.pins.checks.requirements import Requirement, enforce
from harness.pins.checks.teams import member_problem, set_up_rules
from harness.pins.graders import judged_cases, refuse_missing_graders, refuse_ungradable
from harness.pins.launches import task_of
from harness.pins.pinning import PinnedPlan
from harness.plans.plan_file import PlanFile
from harness.records.corpus import Case
from harness.records.lock import Arm, Lock
from harness.rules.calls.prices import price_of
from harness.rules.grades.notation import plain_typography


def refuse_unworkable(pinned_plan: PinnedPlan) -> None:
    file, lock, inputs = pinned_plan.file, pinned_plan.lock, pinned_plan.inputs
    enforce(file, _size_rules(lock))
    refuse_unpriced(file, lock)
    for name, arm in lock.arms.items():
        enforce(file, _arm_rules(lock, name, arm))
    refuse_unknown_names(file, lock)
    enforce(file, cost_rules(file.plan, lock))
    refuse_unworkable_cases(lock, inputs)
    for runtime in pinned_plan.runtimes.values():
        refuse_missing_graders(lock, inputs, runtime.graders)
    # All arms have the same environments.
    enforce(file, set_up_rules(lock, next(iter(pinned_plan.runtimes.values())).environments))
    enforce(file, _grading_rules(lock, inputs))


def refuse_unknown_names(file: PlanFile, lock: Lock) -> None:
    enforce(file, _naming_rules(lock))
    enforce(
        file, comparison_rules(file.plan, lock.arms, has_impossible=bool(lock.impossible_cases))
    )


def refuse_unpriced(file: PlanFile, lock: Lock) -> None:
    if lock.limits.usd_cap is None:
        return
    asked = [
        (f"{arm.runtime.adapter} (arm {name})", model, arm.runtime.served_as, arm.provider)
        for name, arm in lock.arms.items()
        for model in arm.runtime.every_model
    ]
    if judge := lock.judge:
        asked.append(("the judge", judge.model, judge.served_as, judge.provider))
    proposed = {}
    for who, model, served_as, provider in asked:
        if price_of(lock.prices, model):
            continue
        if not (lines := model and proposal(model, served_as, provider.url if provider else None)):
            first = "the table does not know its model, so" if model else "set runtime.model and"
            raise file.error(
                "limits.usd",
                f'{who} has no price; {first} add [prices."{model or "MODEL"}"], '
                'or use usd = "unpriced"',
            )
        proposed[model] = lines
    if proposed:
        problem = (
            f"the plan has no price for {' or '.join(map(str, proposed))}; check these lines "
            "against your provider's, and add them to the plan:"
        )
        raise file.error("limits.usd", "\n\n".join((problem, *proposed.values())))


def _size_rules(lock: Lock) -> Iterator[Requirement]:
    yield lock.trials > ceilings.TRIALS, "repeats", f"a run has at most {ceilings.TRIALS:,} trials"
    yield (
        lock.kind == "diagnostic" and len(lock.prompts) > ceilings.DIAGNOSTIC_CASES,
        "cases",
        f"a diagnostic has at most {ceilings.DIAGNOSTIC_CASES} cases, and this has "
        f'{len(lock.prompts)}; choose some with `cases`, or set kind = "study"',
    )
    yield (
        lock.least_calls > lock.limits.calls,
        "limits.calls",
        f"{lock.trials} trials{f' of {lock.rounds} rounds' * (lock.rounds > 1)} need more than "
        f"{lock.limits.calls} calls; raise it to at least {lock.least_calls}, or run fewer trials",
    )


def _grading_rules(lock: Lock, inputs: Inputs) -> Iterator[Requirement]:
    yield (
        lock.judge and not judged_cases(inputs.chosen, lock.grading),
        "judge",
        'no case would be judged; put match = "judge" under [grading], or remove it',
    )
    splits = {case.split for case in inputs.cases.values() if case.split}
    for split in lock.impossible or ():
        yield (
            split not in {"conflicting", *splits} and difflib.get_close_matches(split, splits),
            "impossible",
            f"no case has the split {split!r}; {suggestion(split, sorted(splits))}",
        )


def _naming_rules(lock: Lock) -> Iterator[Requirement]:
    for name, flag in lock.flags.items():
        for arm in flag.expect if isinstance(flag.expect, dict) else ():
            problem = f"{arm!r} is no arm; {suggestion(arm, lock.arms)}"
            yield arm not in lock.arms, f"flags.{name}", problem


def _arm_rules(lock: Lock, name: str, arm: Arm) -> Iterator[Requirement]:
    runtime, limits = arm.runtime, lock.limits_of(name)
    adapter, who = adapter_named(runtime.adapter), f"{runtime.adapter} (arm {name})"
    if adapter.stream() is None:
        yield lock.reads == "required", "checks.reads", f'{who} reports no reads; use "recorded"'
        yield arm.must_use, f"arms.{name}.must_use", f"{who} reports no commands; remove it"
    for problem in adapter.refusals(task_of(lock, name)):
        yield True, "runtime.settings", f"{who}: {problem}"
    if ignored := adapter.ignored_argument(arm.launch.argv):
        yield True, "runtime.args", f"{who}: {ignored}"
    yield (
        runtime.room == "in-place"
        and (lock.mode == "chain" or lock.scratch or lock.concurrency > 1),
        "runtime.room",
        'a chain, a scratch folder and concurrency each need room = "fresh"',
    )
    if arm.provider:
        return
    yield adapter.needs_gateway, "provider", f"{who} needs a [provider] with its url; add one"
    yield (
        adapter.executable and runtime.isolation != "process",
        "runtime.isolation",
        f"an isolated {who} has no network but the gateway, and no login; add [provider]",
    )
    yield (
        adapter.stream() is None and (limits.metered or limits.tokens_per_call),
        "limits.tokens",
        f'{who} reports no usage; add [provider], or use tokens = "unmetered" and usd = "unpriced"',
    )
    mend = f"only the gateway can hold {who} to this; add [provider], or remove it"
    yield limits.requests_per_call and not adapter.limits_requests, "limits.requests_per_call", mend
    yield limits.messages_per_call, "limits.messages_per_call", mend
    yield (
        lock.context != "recorded" and not adapter.records_context,
        "checks.context",
        f'only the gateway can see the context of {who}; add [provider], or use "recorded"',
    )
    yield (
        not adapter.reports_usage_of_failures
        and lock.kind == "study"
        and limits.metered
        and not limits.tokens_per_call,
        "limits.tokens_per_call",
        f"{who} reports no usage for a failed call, which would end a metered study; "
        "add [provider], or set this",
    )


def refuse_unworkable_cases(lock: Lock, inputs: Inputs) -> None:
    refuse_ungradable(lock, inputs)
    for case in inputs.chosen:
        where = inputs.where(case)
        if case.grader and case.grader.submissions > 1 and lock.mode == "chain":
            raise InputError(f"{where}: a step of a chain has one submission; remove `submissions`")
        problem = live_problem(case, lock.live_of(case.id))
        if problem := problem or (member_problem(lock, inputs, case) if lock.team else None):
            raise InputError(f"{where}: {problem}")
        terms = lock.environment_of(case.id)
        for name, arm in lock.arms.items():
            files = inputs.supplied(case, name)
            if lock.reads == "required" and not files:
                problem = (
                    f'reads are required, but arm {name} has no files; add some, or use "recorded"'
                )
            elif arm.runtime.isolation == "container" and not (
                arm.runtime.image or (terms and terms.image)
            ):
                problem = f"arm {name} has no image for it; give it an environment that has one"
            elif arm.runtime.room == "in-place" and (
                files or arm.files or case.grader or case.repo
            ):
                problem = (
                    'files and graders need room = "fresh", or they would overwrite the project'
                )
            elif not (lock.measure or plain_typography(case.question).strip()):
                problem = "the question is empty; write one"
            elif arm.artifact and any(
                f"{arm.artifact.path}/".startswith(f"{file.path}/") for file in files
            ):
                problem = f"a file stands where arm {name} puts {arm.artifact.path}; rename one"
            else:
                continue
            raise InputError(f"{where}: {problem}")
        _refuse_unknown_evidence(lock, inputs, case)


def _refuse_unknown_evidence(lock: Lock, inputs: Inputs, case: Case) -> None:
    evidence = set(case.expected.evidence if case.expected else ())
    if evidence and lock.answer == "json":
        ids = {f.id for arm in (*lock.arms, *case.files_by_arm) for f in inputs.supplied(case, arm)}
        if unknown := sorted(evidence - ids):
            mend = suggestion(unknown[0], sorted(ids))
            raise InputError(
                f"{inputs.where(case)}: expected.evidence: no file has the id {unknown[0]!r}; "
                f"{mend}"
            )
