"""What freeze refuses from the plan alone, before anything is hashed or run."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import urlsplit

from harness.agents import adapter_named
from harness.base.scrub import url_credentials
from harness.base.words import suggestion
from harness.integrity.layout import RUN_ID
from harness.pins.checks.live import live_rules, network_rules
from harness.pins.checks.requirements import Requirement, enforce
from harness.pins.checks.teams import team_rules
from harness.pins.runtimes import runtime_of
from harness.plans.corpus import VARIABLE, check_pattern, room_path
from harness.plans.plan_file import PlanFile
from harness.records.plan import ArmPlan, EnvironmentPlan, Flag, Plan, Provider, Runtime

_TOOL = re.compile(r"\w[\w.+-]*")
_SERVER = re.compile(r"[A-Za-z][A-Za-z0-9]*(?:[_-][A-Za-z0-9]+)*")
# It is a part of each tool's name, of which providers take 64 characters.
_SERVER_NAME_CHARACTERS = 30
_PLAIN_ADDRESS = re.compile(
    r"https?://(?:[\w-]{1,63}(?:\.[\w-]{1,63})*|\[[\da-f:]+\])(?::\d{1,5})?(?:/[\w./~%-]*)?",
    re.ASCII | re.IGNORECASE,
)


def refuse_malformed(file: PlanFile) -> None:
    plan = file.plan
    if b"\\u0000" in file.raw or b"\\U00000000" in file.raw:
        raise file.error("text", "a NUL character cannot be passed to a program; remove it")
    enforce(file, _shape_rules(file))
    enforce(file, team_rules(plan))
    runtimes = {name: runtime_of(file, name) for name in plan.arms or ["default"]}
    for name, runtime in runtimes.items():
        enforce(file, _arm_rules(file, name, runtime))
    for name, flag in plan.flags.items():
        check_pattern(
            flag.pattern if isinstance(flag, Flag) else flag, f"{file.name}: flags.{name}"
        )
    for name, environment in plan.environments.items():
        enforce(file, _environment_rules(plan, name, environment, list(runtimes.values())))
        if any(map(url_credentials, (*environment.setup, *environment.env.values()))):
            raise file.error(
                f"environments.{name}",
                "an address here holds a credential, which the lock would store; set-up gets your "
                "own variables, so put it in one of those",
            )
    enforce(file, network_rules(plan))
    for glob in plan.keep.outputs:
        room_path(glob, f"{file.name}: keep.outputs")
    if plan.timestamp and not _PLAIN_ADDRESS.fullmatch(plan.timestamp.url):
        raise file.error(
            "timestamp.url",
            "give an address such as http://timestamp.example.com/tsr, with no password or query, "
            "since the lock holds it",
        )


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


def _arm_rules(file: PlanFile, name: str, runtime: Runtime) -> Iterator[Requirement]:
    plan, stated, inside = file.plan, file.arm(name), f"arms.{name}."
    yield from _runtime_rules(runtime, inside if stated.runtime else "", plan.environments.values())
    if provider := file.provider_of(name):
        yield from _provider_rules(provider, runtime, inside if stated.provider else "")
    if plan.judge and plan.judge.provider:
        yield from _provider_rules(plan.judge.provider, runtime, "judge.")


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
    plan: Plan, environment: str, stated: EnvironmentPlan, runtimes: Sequence[Runtime]
) -> Iterator[Requirement]:
    place = f"environments.{environment}"
    kinds = {runtime.isolation for runtime in runtimes}
    own_image = stated.image or stated.dockerfile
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
        yield from live_rules(plan, place, stated, runtimes)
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
