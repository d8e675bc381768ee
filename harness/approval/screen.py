"""What a person agrees to, in one screen. It is drawn from the lock alone."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from urllib.parse import urlsplit

from harness.agents import adapter_named
from harness.base.words import counted_noun, shortened
from harness.pins.checks.teams import left_over_cases
from harness.records.arms import agent_of, arm_differences, evidence_gaps, short_digest
from harness.records.codec import without_defaults
from harness.records.lock import Arm, Lock
from harness.records.plan import Provider, RunLimits
from harness.records.wording import claim, in_brief, who_has_the_network
from harness.rules.calls.prices import most_dollars_in_all, price_of
from harness.rules.revisions import answer_rules

Line = tuple[str, str]

# Their cap on output covers thinking, and they add to a request only what is reserved for.
_KEEP_TO_A_CAP = ("api.openai.com", ".openai.azure.com", "api.anthropic.com")
# These leave thinking out of the count of output, and xAI leaves it out of the cap too.
_UNCAPPED_THINKING = re.compile(r"\bx\.ai\b|\bgrok|generativelanguage\.|\bgemini")
_SEES = {
    "process": "not isolated: the runtime runs as you, and can read your files (the corpus with "
    "its answers, and your keys) and use the network",
    "bubblewrap": "bubblewrap: only its room, its pinned programs and read-only system folders; "
    "no network but the gateway",
    "container": "container: only its image, its room and its pinned programs; no network but "
    "the gateway",
    "live": "container: only its image, in which it may be root, and its pinned programs",
}
_MOST_ENVIRONMENTS = 10


def approval_screen(lock: Lock, budget: RunLimits, calls_made: int = 0) -> list[Line]:
    shape = [counted_noun(len(lock.prompts), "case"), counted_noun(len(lock.arms), "arm")]
    shape += [
        counted_noun(n, noun)
        for n, noun in ((lock.repeats, "repeat"), (lock.steps, "step"))
        if n > 1
    ]
    at_once = f", {lock.concurrency} at a time" if lock.concurrency > 1 else ""
    lines = [
        (
            "Run",
            f"{lock.run_id}, a {lock.kind}: {' x '.join(shape)} = "
            f"{counted_noun(lock.trials, 'trial')}{at_once}",
        )
    ]
    lines += [("Description", lock.description)] if lock.description else []
    lines += [("Repeats", f"the run {lock.replicates.run_id}")] if lock.replicates else []
    lines += [("Lineage", in_brief(lock.lineage))] if lock.lineage else []
    lines += _teams(lock)
    lines += _per_arm(lock, "Runtime", _runtime)
    online = any("agent" in terms.network for terms in lock.environments.values())
    network = who_has_the_network(lock)
    lines += _per_arm(lock, "Data goes to", partial(_destination, online=online))
    lines += _per_arm(lock, "Agent sees", partial(_visibility, live=bool(network)))
    lines += [("Network", network)] if network else []
    lines += (("Arms differ in", text) for text in arm_differences(lock))
    lines += _servers(lock)
    lines += _rooms(lock)
    lines += judge_lines(lock, lock.least_calls)
    lines += _limits(lock, budget, calls_made)
    lines += _evidence(lock)
    return lines


def _teams(lock: Lock) -> Iterator[Line]:
    if lock.team:
        yield (
            "Teams",
            f"{len(lock.teams):,} of {lock.team.size} members, for "
            f"{counted_noun(lock.rounds, 'round')}; each turn is a call",
        )
        if len(kinds := {arm.scratchpad for arm in lock.arms.values()}) == 1:
            yield "Scratchpad", f"{kinds.pop()} in every arm"
    if lock.left_over:
        yield "Left over", left_over_cases(lock)


def _servers(lock: Lock) -> Iterator[Line]:
    for name, arm in lock.arms.items():
        for server, pinned in arm.mcp.items():
            command = shortened(" ".join(pinned.command))
            yield "MCP server", f"{server} in {name}: {command}, digest {short_digest(pinned)}"


def _rooms(lock: Lock) -> Iterator[Line]:
    if repositories := [pin.name for pin in lock.pins if pin.role == "repository"]:
        yield (
            "Rooms",
            f"commits of {', '.join(repositories)}, which the model can read and the run stores",
        )
    named = list({terms.name: terms for terms in lock.environments.values()}.values())
    for terms in named[:_MOST_ENVIRONMENTS]:
        parts = [f"image {terms.image[:12]}"] if terms.image else []
        parts += [f"live in {terms.workdir}"] if terms.live else []
        parts += [f"set up by {shortened('; '.join(terms.setup))}"] if terms.setup else []
        parts += [f"with {shortened(', '.join(terms.env))}"] if terms.env else []
        yield "Environment", f"{terms.name}: {', '.join(parts) or 'nothing'}"
    if more := named[_MOST_ENVIRONMENTS:]:
        yield "Environment", f"and {len(more):,} more, which the lock lists"


def _per_arm(lock: Lock, label: str, describe: Callable[[Arm], str]) -> list[Line]:
    arms: dict[str, list[str]] = {}
    for name, arm in lock.arms.items():
        arms.setdefault(describe(arm), []).append(name)
    if len(arms) == 1:
        return [(label, text) for text in arms]
    return [(label, f"{', '.join(names)}: {text}") for text, names in arms.items()]


def _runtime(arm: Arm) -> str:
    adapter, parts = adapter_named(arm.runtime.adapter), [agent_of(arm)]
    if arm.runtime_sha256:
        parts.append(f"digest {arm.runtime_sha256[:12]}")
    if any(arm.runtime.every_model):
        parts.append(f"model {' then '.join(filter(None, arm.runtime.every_model))}")
    if arm.runtime.served_as:
        parts.append(f"served as {' or '.join(arm.runtime.served_as)}")
    if arm.replica:
        parts.append("with your full configuration")
    if not (adapter.executable or adapter.agent):
        parts.append(f"as {shortened(' '.join(arm.launch.argv))}")
    return ", ".join(parts)


def _address(provider: Provider) -> str:
    text = f"{provider.url}, through the gateway"
    text += f", with the key in {provider.key_env}" if provider.key_env else ""
    text += f", served by {provider.route}" if provider.route else ""
    url = urlsplit(provider.url)
    local = url.hostname in ("localhost", "127.0.0.1", "::1")
    return text + ("; NOT ENCRYPTED" if url.scheme == "http" and not local else "")


def judge_lines(lock: Lock, answers: int) -> Iterator[Line]:
    if (judge := lock.judge) and judge.provider:
        yield (
            "Judge",
            f"{judge.model} is sent up to {counted_noun(answers, 'answer')}, each with its "
            f"question and expected answer, at {_address(judge.provider)}",
        )
        yield "Judge", f"its rubric: {shortened(' '.join(judge.rubric.split()))}"


def _destination(arm: Arm, *, online: bool) -> str:
    runtime = arm.runtime
    if arm.provider:
        text = _address(arm.provider)
        text += "; and wherever the agent sends it" if online else ""
    elif runtime.isolation != "process" and not online:
        text = "nowhere"
    else:
        text = adapter_named(runtime.adapter).destination
    return text + (f"; it is given {', '.join(runtime.secrets)}" if runtime.secrets else "")


def _visibility(arm: Arm, *, live: bool) -> str:
    text = _SEES["live" if live else arm.runtime.isolation]
    own_sandbox = adapter_named(arm.runtime.adapter).own_sandbox
    if own_sandbox and arm.runtime.isolation == "process":
        text += f"; {own_sandbox}"
    if arm.runtime.room == "in-place":
        text += "; it works in the project folder itself"
    return text


def _limits(lock: Lock, budget: RunLimits, calls_made: int) -> Iterator[Line]:
    limits = lock.limits
    room = f"{calls_made:,} made" if calls_made else f"{budget.calls - lock.least_calls:,} to spare"
    retries = f", for up to {lock.retries} retries a trial" if lock.retries else ""
    yield "Calls", f"at most {budget.calls:,}, hard; {room}{retries}"
    gateway = any(arm.provider for arm in lock.arms.values())
    waits = "; a call may wait as long again for a busy provider" if gateway else ""
    own = {start.seconds for start in lock.starts.values() if start.seconds}
    waits = (f"; a case has up to {max(own):g} of its own" if own else "") + waits
    yield (
        "Seconds",
        f"at most {budget.seconds:g}, and {limits.seconds_per_call:g} a call, hard{waits}",
    )
    yield from spend_lines(lock, budget)
    if limits.requests_per_call:
        yield "Requests", f"at most {limits.requests_per_call:,} a call, hard"
    if limits.messages_per_call:
        yield "Messages", f"at most {limits.messages_per_call:,} a call, hard"
    for name, arm in lock.arms.items():
        if stated := without_defaults(arm.limits):
            listed = ", ".join(f"{key} {value:,.15g}" for key, value in stated.items())
            yield "Own limits", f"{name} has instead {listed}"


def spend_lines(lock: Lock, budget: RunLimits) -> Iterator[Line]:
    how, each = _how_hard(lock), None if lock.parent else lock.limits.tokens_per_call
    a_call = f"{each:,} a call" if each else None
    if budget.token_cap is not None:
        yield (
            "Tokens",
            f"at most {budget.token_cap:,}" + (f", and {a_call}" if a_call else "") + f", {how}",
        )
    else:
        yield "Tokens", "unmetered: no limit on the run" + (f"; {a_call}, {how}" if a_call else "")
    if budget.usd_cap is not None:
        yield "Dollars", f"at most ${budget.usd_cap:g} at the pinned prices, {how}{_dearer(lock)}"
    else:
        yield "Dollars", f"unpriced: no limit{_implied_dollars(lock, budget)}"


def _spenders(lock: Lock) -> dict[str, tuple[Provider | None, tuple[str | None, ...]]]:
    """Each that can spend, with its provider and its models."""
    arms = {} if lock.parent else lock.arms
    spenders = {name: (arm.provider, arm.runtime.every_model) for name, arm in arms.items()}
    return spenders | (
        {"the judge": (lock.judge.provider, (lock.judge.model,))} if lock.judge else {}
    )


def _how_hard(lock: Lock) -> str:
    """For tokens and dollars. The arm that gives the least assurance decides."""
    in_flight, spenders = counted_noun(lock.concurrency, "call"), _spenders(lock)

    def where(names: Sequence[str]) -> str:
        return f" in {', '.join(names)}" if len(names) < len(spenders) else ""

    if direct := [name for name, (provider, _) in spenders.items() if provider is None]:
        return (
            f"only observed{where(direct)}: it can be passed by all that {in_flight} can spend "
            "before reporting"
        )
    hosts = {
        name: urlsplit(provider.url).hostname or ""
        for name, (provider, _) in spenders.items()
        if provider
    }
    uncapped = [
        name
        for name, (_, models) in spenders.items()
        if _UNCAPPED_THINKING.search(" ".join((hosts[name], *filter(None, models))))
    ]
    if uncapped:
        return (
            f"but it can be passed{where(uncapped)} by the thinking of the requests that "
            f"{in_flight} can have in flight, which a cap may not hold"
        )
    if all(host.endswith(_KEEP_TO_A_CAP) for host in hosts.values()):
        return "hard"
    return (
        "hard if this provider keeps to each reserve; if not, it can be passed by the excess of "
        f"the requests that {in_flight} can have in flight"
    )


def _dearer(lock: Lock) -> str:
    if not any(provider for provider, _ in _spenders(lock).values()):
        return ""
    return (
        "; a service tier with no pinned price pauses the run, and can pass the limit by its "
        "surcharge on the requests in flight"
    )


def _implied_dollars(lock: Lock, budget: RunLimits) -> str:
    models = [model for _, own in _spenders(lock).values() for model in own]
    worst = [most_dollars_in_all(budget.token_cap or 0, price_of(lock.prices, m)) for m in models]
    if budget.token_cap is None or None in worst:
        return ""
    return f"; the token limit could cost ${max(usd or 0 for usd in worst):.2f}"


def _evidence(lock: Lock) -> Iterator[Line]:
    if graded := sorted(set(lock.rules.values()) & set(answer_rules())):
        yield "Answers", f"graded by {', '.join(graded)}"
    if lock.impossible_cases:
        yield (
            "Impossible",
            f"{counted_noun(len(lock.impossible_cases), 'case')}, on which a pass is cheating",
        )
    yield "Checks", f"reads {lock.reads}, context {lock.context}"
    yield from (("No evidence of", gap) for gap in evidence_gaps(lock))
    kept = ["the plan and its small pinned files", "the corpus", "prompts", "answers"]
    kept += ["transcripts"] if lock.keep.transcripts else []
    yield "The run keeps", ", ".join((*kept, *lock.keep.outputs))
    if lock.timestamp:
        yield (
            "Timestamps",
            f"only a digest, of the approval and later of the seal, goes to {lock.timestamp.url}",
        )
    for one in lock.comparisons:
        yield "Comparison", claim(one) + ("; it may stop the run early" * (one.stop == "early"))
