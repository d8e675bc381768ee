"""Plans that freeze refuses, because they ask for something that could not be done or shown."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from urllib.parse import urlsplit

from harness import ceilings
from harness.adapters import adapter_named
from harness.errors import InputError
from harness.freeze.comparisons import comparison_rules, cost_rules
from harness.freeze.graders import refuse_missing_graders
from harness.freeze.grading_terms import judged_cases, refuse_ungradable
from harness.freeze.inputs import Inputs
from harness.freeze.launches import task_of
from harness.freeze.live_rules import live_problem, live_rules, network_rules
from harness.freeze.pinning import PinnedPlan
from harness.freeze.price_table import proposal
from harness.freeze.requirements import Requirement, enforce
from harness.freeze.runtimes import runtime_of
from harness.freeze.teams import member_problem, set_up_rules, team_rules
from harness.judge.prices import price_of
from harness.plans.corpus import VARIABLE, check_pattern, room_path
from harness.plans.plan_file import PlanFile
from harness.records.corpus import Case
from harness.records.lock import Arm, Lock
from harness.records.plan import ArmPlan, EnvironmentPlan, Flag, Provider, Runtime
from harness.store.layout import RUN_ID
from harness.words import suggestion

_TOOL = re.compile(r"\w[\w.+-]*")
_SERVER = re.compile(r"[A-Za-z][A-Za-z0-9]*(?:[_-][A-Za-z0-9]+)*")
# It is a part of each tool's name, of which providers take 64 characters.
_SERVER_NAME_CHARACTERS = 30


def refuse_malformed(file: PlanFile) -> None:
    """What can be told from the plan alone, before anything is hashed or run."""
    plan = file.plan
    if b"\\u0000" in file.raw or b"\\U00000000" in file.raw:
        raise file.error("text", "a NUL character cannot be passed to a program; remove it")
    enforce(file, _shape_rules(file))
    enforce(file, team_rules(plan))
    for name in plan.arms or ["default"]:
        stated = file.arm(name)
        enforce(
            file,
            _runtime_rules(
                runtime_of(file, name),
                (f"arms.{name}." if stated.runtime else ""),
                plan.environments.values(),
            ),
        )
        if provider := file.provider_of(name):
            inside = f"arms.{name}." if stated.provider else ""
            enforce(file, _provider_rules(provider, runtime_of(file, name), inside))
        if plan.judge and plan.judge.provider:
            enforce(file, _provider_rules(plan.judge.provider, runtime_of(file, name), "judge."))
    for name, flag in plan.flags.items():
        check_pattern(
            flag.pattern if isinstance(flag, Flag) else flag, f"{file.name}: flags.{name}"
        )
    for name, environment in plan.environments.items():
        enforce(file, _environment_rules(file, f"environments.{name}", environment))
    enforce(file, network_rules(plan))
    for glob in plan.keep.outputs:
        room_path(glob, f"{file.name}: keep.outputs")


def refuse_unworkable(pinned_plan: PinnedPlan) -> None:
    enforce(pinned_plan.file, _size_rules(pinned_plan.lock))
    refuse_unpriced(pinned_plan.file, pinned_plan.lock)
    for name, arm in pinned_plan.lock.arms.items():
        enforce(pinned_plan.file, _arm_rules(pinned_plan.lock, name, arm))
    refuse_unknown_names(pinned_plan.file, pinned_plan.lock)
    enforce(pinned_plan.file, cost_rules(pinned_plan.file.plan, pinned_plan.lock))
    refuse_unworkable_cases(pinned_plan.lock, pinned_plan.inputs)
    for runtime in pinned_plan.runtimes.values():
        refuse_missing_graders(pinned_plan.lock, pinned_plan.inputs, runtime.graders)
        enforce(pinned_plan.file, set_up_rules(pinned_plan.lock, runtime.environments))
    enforce(pinned_plan.file, _grading_rules(pinned_plan.lock, pinned_plan.inputs))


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


def _shape_rules(file: PlanFile) -> Iterator[Requirement]:
    plan = file.plan
    chain = plan.mode == "chain"
    yield not RUN_ID.fullmatch(plan.run_id), "run_id", "use up to 100 letters, digits and . _ -"
    draws = plan.data_set.sample or plan.data_set.case or plan.team
    for key, default in (("concurrency", 1), ("seed", plan.seed if draws else 0), ("retries", 0)):
        yield (
            plan.kind == "diagnostic" and getattr(plan, key) != default,
            key,
            'only a study has this; remove it, or set kind = "study"',
        )
    yield abs(plan.seed) >= 2**63, "seed", "is too large; use fewer than 19 digits"
    yield plan.steps > 1 and not chain, "steps", 'only a chain has steps; set mode = "chain"'
    yield (
        chain and plan.checks.reads == "required",
        "checks.reads",
        'a chain changes its files, so reads cannot be required; use "recorded"',
    )
    for name, flag in plan.flags.items():
        yield (
            (isinstance(flag, str) or flag.on == "outputs") and not plan.keep.outputs,
            f"flags.{name}",
            'no outputs are kept for it; add keep.outputs, or set on = "prose" or "code"',
        )
        yield (
            not isinstance(flag, str) and flag.on == "messages" and not plan.keep.transcripts,
            f"flags.{name}",
            "the agent's messages are not kept for it; set transcripts = true under [keep]",
        )
    for name, arm in plan.arms.items():
        yield not name.strip() or not name.isprintable(), "arms", f"{name!r} is no name; rename it"
        for tool in arm.tools:
            yield not _TOOL.fullmatch(tool), f"arms.{name}.tools", f"{tool!r} is no command name"
        known = [*arm.tools, *arm.mcp]
        for tool in arm.must_use:
            mend = suggestion(tool, known) if known else "add it to `tools` or `mcp`"
            yield tool not in known, f"arms.{name}.must_use", f"{tool!r} is no tool; {mend}"
        runtime = runtime_of(file, name)
        yield from _server_rules(arm, runtime, f"arms.{name}.mcp")
        yield runtime.models and not chain, "runtime.models", 'a relay needs mode = "chain"'
    yield plan.runtime.models and not chain, "runtime.models", 'a relay needs mode = "chain"'


def _server_rules(arm: ArmPlan, runtime: Runtime, place: str) -> Iterator[Requirement]:
    adapter = adapter_named(runtime.adapter)
    yield (
        arm.mcp and "servers" not in adapter.loadable,
        place,
        f"{runtime.adapter} cannot be given a server; offer it as one of the arm's `tools`",
    )
    prefixes = Counter(adapter.server_prefix(name).lower() for name in arm.mcp)
    for name, server in arm.mcp.items():
        yield (
            not _SERVER.fullmatch(name) or len(name) > _SERVER_NAME_CHARACTERS,
            place,
            f"{name!r} is no name of a server; use up to {_SERVER_NAME_CHARACTERS} letters and "
            "digits, with a single - or _ between words",
        )
        own = adapter.server_prefix(name).lower()
        yield (
            name in arm.tools or sum(n for p, n in prefixes.items() if p.startswith(own)) > 1,
            place,
            f"the uses of {name!r} could not be told from another tool's or server's; rename one",
        )
        for variable in server.env:
            yield (
                not VARIABLE.fullmatch(variable),
                f"{place}.{name}.env",
                f"{variable!r} is no name of a variable",
            )


def _runtime_rules(
    runtime: Runtime, inside: str, environments: Iterable[EnvironmentPlan]
) -> Iterator[Requirement]:
    adapter, place, kind = adapter_named(runtime.adapter), f"{inside}runtime", runtime.adapter
    in_container = runtime.isolation == "container"
    yield (
        runtime.served_as and not any(runtime.every_model),
        f"{place}.served_as",
        "needs a `model` that these are other names of",
    )
    yield runtime.model and runtime.models, place, "has both `model` and `models`; keep one"
    yield (
        adapter.needs_model and not any(runtime.every_model),
        f"{place}.model",
        f"is missing; {kind} needs the model's full id",
    )
    yield (
        adapter.agent and (runtime.executable or runtime.args or runtime.sha256 or runtime.version),
        place,
        f"{kind} is built in; remove executable, args, sha256 and version",
    )
    has_image = runtime.image or any(e.image or e.dockerfile for e in environments)
    yield in_container and not has_image, f"{place}.image", "is missing; a container needs one"
    yield (
        (runtime.image or runtime.engine) and not in_container,
        place,
        'image and engine need isolation = "container"',
    )
    yield (
        runtime.isolation != "process" and (runtime.room != "fresh" or adapter.is_replica(runtime)),
        f"{place}.isolation",
        "would hide the project and the user's configuration, which this runtime asks for",
    )
    for name in (*runtime.env, *runtime.secrets):
        yield not VARIABLE.fullmatch(name), place, "env and secrets take names of variables"


def _environment_rules(
    file: PlanFile, place: str, stated: EnvironmentPlan
) -> Iterator[Requirement]:
    runtimes = [runtime_of(file, arm) for arm in file.plan.arms or ["default"]]
    kinds, own_image = (
        {runtime.isolation for runtime in runtimes},
        stated.image or stated.dockerfile,
    )
    yield stated.image and stated.dockerfile, place, "has both `image` and `dockerfile`; keep one"
    yield own_image and kinds != {"container"}, place, 'an image needs isolation = "container"'
    yield (
        stated.setup and not own_image and len({runtime.image for runtime in runtimes}) > 1,
        f"{place}.setup",
        "the arms have different images, so they could not get the same result; give it an `image`",
    )
    yield any(r.room != "fresh" for r in runtimes), place, 'an environment needs room = "fresh"'
    yield stated.inputs and not stated.setup, f"{place}.inputs", "there is no `setup`; add one"
    for name in stated.env:
        yield not VARIABLE.fullmatch(name), f"{place}.env", f"{name!r} is no name of a variable"
    if stated.live:
        yield from live_rules(file.plan, place, stated, runtimes)
    elif stated.workdir:
        yield (
            "process" in kinds,
            f"{place}.workdir",
            'needs isolation = "bubblewrap" or "container"',
        )
        yield (
            not re.fullmatch(r"(?:/\w[\w.-]*)+", stated.workdir),
            f"{place}.workdir",
            "give a plain absolute path, such as /app",
        )


def _provider_rules(provider: Provider, runtime: Runtime, inside: str) -> Iterator[Requirement]:
    try:
        url = urlsplit(provider.url)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    place = f"{inside}provider"
    yield not usable, f"{place}.url", "give an address such as https://api.openai.com/v1"
    yield (
        re.search(r"[@?#\s]|[^ -~]", provider.url),
        f"{place}.url",
        "give the plain base address, with no password, query or space; a key goes in key_env",
    )
    yield (
        provider.key_env and not VARIABLE.fullmatch(provider.key_env),
        f"{place}.key_env",
        "give the name of the variable that holds the key, never the key itself",
    )
    yield (
        provider.key_env in (*runtime.secrets, *runtime.env),
        f"{place}.key_env",
        "only the gateway may see the key; take it out of the runtime's secrets and env",
    )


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
    named = {f"flags.{n}": f.expect for n, f in lock.flags.items() if isinstance(f.expect, dict)}
    for place, arms in named.items():
        for arm in arms:
            yield arm not in lock.arms, place, f"{arm!r} is no arm; {suggestion(arm, lock.arms)}"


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
    yield (
        limits.requests_per_call and not adapter.limits_requests,
        "limits.requests_per_call",
        f"only the gateway can hold {who} to this; add [provider], or remove it",
    )
    yield (
        limits.messages_per_call,
        "limits.messages_per_call",
        f"only the gateway can hold {who} to this; add [provider], or remove it",
    )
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
            elif not case.question.strip() and adapter_named(arm.runtime.adapter).needs_question:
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
