"""The plan as a person writes it. `docs/plan.md` explains every key."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from attrs import Factory, evolve, frozen
from msgspec import Meta

from harness.records.codec import without_defaults
from harness.records.corpus import GradingTerms
from harness.records.fields import FORMAT, Amount, Count, Digest, Positive, Seconds, Text, Version
from harness.records.statements import Dollars, RunLimits
from harness.records.tasks import PARTIES, Benchmark, Live, Party

Exposure = Literal["available", "inspect"]
Label = Literal["full", "smoke-only", "sanity-only"]
Preset = Literal["shipped", "bare"]
ProviderKind = Literal["openai", "anthropic", "google", "openrouter", "vertex", "compatible"]
# What an isolated job gets: its room, also the network, or also the user's files but the hidden.
Reach = Literal["room", "network", "machine"]
Scope = Literal["population", "suite"]
Scratchpad = Literal["shared", "private"]
# By factor and level: its arms. Those at the same place in two levels differ in that factor alone.
Factors = dict[str, dict[str, tuple[str, ...]]]
# What a comparison can be on, besides "cheated" and each flag.
MERITS = ("correct", "score")
COSTS = ("usd", "tokens", "seconds")
FLAG = "flag:"
LATEST = "latest"
AUTO = "auto"
# The cap on a reply's output tokens under the `bare` preset, and for a judge.
BARE_CAP = 16_000
# A pattern for the host and path of each kind of provider.
_ADDRESSES: dict[ProviderKind, str] = {
    "openrouter": r"openrouter\.ai(?:/.*)?",
    "openai": r"(?:[\w.]+\.)?api\.openai\.com(?:/.*)?|[^/]+\.azure\.com/openai/v1",
    "anthropic": r"api\.anthropic\.com(?:/.*)?|.*/anthropic(?:/v1)?",
    "google": r"generativelanguage\.googleapis\.com(?:/.*)?|.*/v1beta",
    "vertex": r".*/projects/[^/]+/locations/[^/]+",
}


@frozen(kw_only=True)
class Conditions:
    """The keys of `[runtime]` that name no path, and so go into the lock as they are."""

    adapter: Text
    model: Text | None = None
    models: tuple[Text, ...] = ()
    served_as: tuple[Text, ...] = ()
    settings: dict[str, Any] = Factory(dict)
    env: dict[str, str] = Factory(dict)
    secrets: tuple[Text, ...] = ()
    access: Literal["read", "write"] | None = None
    isolation: Text = "process"
    # With none, a sandbox reaches only the room, and shows a grader only what its command names.
    reach: Reach | None = None
    # None only in an older lock, under which an agent ran any hooks that it found in its room.
    hooks: bool | None = None
    # A lock has None only if it is from before presets, and then it means "bare".
    preset: Preset | None = None
    room: Literal["fresh", "in-place"] = "fresh"
    image: Text | None = None
    engine: Literal["podman", "docker"] | None = None
    # The environment whose set-up installs the agent, which every container then gets.
    environment: Text | None = None
    memory_mb: Positive = 4096
    processes: Positive = 1024

    @property
    def is_isolated(self) -> bool:
        """Every sandbox but `process` must confine its jobs."""
        return self.isolation != "process"

    @property
    def is_shipped(self) -> bool:
        return self.preset == "shipped"

    @property
    def sees_machine(self) -> bool:
        return not self.is_isolated or self.reach == "machine"

    @property
    def has_network(self) -> bool:
        return self.sees_machine or self.reach == "network"

    @property
    def sandbox(self) -> tuple[str, Reach | None, str | None]:
        """It is the same for two arms whose jobs have the same surroundings."""
        return self.isolation, self.reach, self.image

    def model_at(self, step: int) -> str | None:
        """The model of a step; in a relay the models take turns."""
        return self.models[(step - 1) % len(self.models)] if self.models else self.model

    @property
    def every_model(self) -> tuple[str | None, ...]:
        return self.models or (self.model,)


@frozen(kw_only=True)
class Runtime(Conditions):
    # A plan may leave it to its arms.
    adapter: str = ""
    isolation: Text = AUTO
    # The version of a known CLI to fetch, or `LATEST`.
    install: Text | None = None
    executable: Text | None = None
    args: tuple[str, ...] = ()
    sha256: Digest | None = None
    version: Text | None = None


@frozen(kw_only=True)
class Provider:
    url: Text
    key_env: Text | None = None
    # A command that prints a key that expires.
    key_command: tuple[Text, ...] = ()
    route: Text | None = None
    # Whose service it is, where the address does not show that.
    kind: ProviderKind | None = None

    @property
    def service(self) -> ProviderKind:
        """The stated `kind`, or else the one that the address shows."""
        if self.kind or self.route:
            return self.kind or "openrouter"
        url = urlsplit(self.url)
        address = f"{url.hostname}{url.path.rstrip('/')}"
        fitting = (kind for kind, pattern in _ADDRESSES.items() if re.fullmatch(pattern, address))
        return next(fitting, "compatible")

    def stand_in(self, server: str) -> "Provider":
        """The same service at a server of the harness's own, for which no key is fetched."""
        url = server + urlsplit(self.url).path.rstrip("/")
        return Provider(url=url, key_env=self.key_env, kind=self.service)


@frozen(kw_only=True)
class ModelJudge:
    """The model that scores answers. In a lock, `provider` and `api` are always filled in."""

    model: Text
    rubric: Text
    provider: Provider | None = None
    api: Literal["chat", "messages", "responses"] | None = None
    served_as: tuple[Text, ...] = ()
    parameters: dict[str, Any] = Factory(dict)
    seconds: Seconds = 120.0


@frozen(kw_only=True)
class ArtifactPlan:
    """A file for the scratch folder: `source`, or an `output` of a `call` in a sealed `run`."""

    name: Text
    source: Text | None = None
    run: Text | None = None
    call: Positive | None = None
    output: Text | None = None
    donor_run: Text | None = None
    donor_case: Text | None = None
    original_sha256: Digest | None = None
    edits: Text | None = None


@frozen(kw_only=True)
class ServerPlan:
    """A stdio MCP server. `files` are the files and folders that it needs besides its command."""

    command: Annotated[tuple[Text, ...], Meta(min_length=1)]
    env: dict[str, str] = Factory(dict)
    files: tuple[Text, ...] = ()


@frozen(kw_only=True)
class CallLimits:
    """What an arm states in place of the plan's limits."""

    seconds_per_call: Seconds | None = None
    tokens_per_call: Positive | None = None
    requests_per_call: Positive | None = None
    messages_per_call: Positive | None = None
    output_tokens_per_request: Positive | None = None


@frozen(kw_only=True)
class StatedLimits(CallLimits):
    """A plan's limits. Freeze derives those that it leaves out."""

    calls: Positive | None = None
    seconds: Seconds | None = None
    tokens: Positive | Literal["unmetered"] | None = None
    usd: Dollars | Literal["unpriced"] | None = None


@frozen(kw_only=True)
class ArmPlan:
    instructions: str = ""
    # By their path in the room.
    files: dict[str, Text] = Factory(dict)
    remove: tuple[Text, ...] = ()
    mcp: dict[str, ServerPlan] = Factory(dict)
    limits: CallLimits | None = None
    tools: dict[str, Text] = Factory(dict)
    must_use: tuple[Text, ...] = ()
    runtime: dict[str, Any] = Factory(dict)
    provider: dict[str, Any] = Factory(dict)
    artifact: ArtifactPlan | None = None
    exposure: Exposure | None = None
    scratchpad: Scratchpad | None = None


@frozen(kw_only=True)
class Pins:
    commit: bool | Literal["recorded"] = False
    files: dict[str, Text] = Factory(dict)
    packages: Text | None = None


@frozen(kw_only=True)
class Checks:
    reads: Literal["recorded", "required"] = "recorded"
    context: Text = "recorded"
    # What becomes of an answer that the agent could read.
    leaks: Literal["removed", "recorded"] = "removed"

    @property
    def removes_leaks(self) -> bool:
        return self.leaks == "removed"


@frozen(kw_only=True)
class Keep:
    """What a run stores of each call. In a lock, None means no."""

    transcripts: bool | None = None
    # The whole room, even where no grader or later call needs it.
    room: bool | None = None
    outputs: tuple[Text, ...] = ()

    def filled_in(self, usual: bool) -> "Keep":
        transcripts = usual if self.transcripts is None else self.transcripts
        return evolve(self, transcripts=transcripts, room=usual if self.room is None else self.room)


@frozen(kw_only=True)
class Flag:
    pattern: Text
    on: Literal["outputs", "prose", "code", "messages"] = "outputs"
    count: bool = False
    expect: Count | dict[str, Count] | None = None


@frozen(kw_only=True)
class Limits(RunLimits):
    seconds_per_call: Seconds
    tokens_per_call: Positive | None = None
    requests_per_call: Positive | None = None
    messages_per_call: Positive | None = None
    output_tokens_per_request: Positive | None = None

    def cap_for(self, runtime: Conditions) -> int | None:
        """The cap that an agent is told to put on each reply. None leaves it its own."""
        return self.output_tokens_per_request or (None if runtime.is_shipped else BARE_CAP)

    def as_locked(self, runtimes: Iterable[Conditions]) -> "Limits":
        """Where no agent keeps its own cap, the lock states the one that they all get."""
        if any(runtime.is_shipped for runtime in runtimes):
            return self
        return evolve(self, output_tokens_per_request=self.output_tokens_per_request or BARE_CAP)

    def under(self, own: CallLimits | None) -> "Limits":
        return evolve(self, **without_defaults(own)) if own else self


@frozen(kw_only=True)
class Rates:
    """USD per million tokens."""

    input: Amount
    output: Amount
    cached: Amount | None = None
    cache_write: Amount | None = None
    cache_write_1h: Amount | None = None


@frozen(kw_only=True)
class LongContext(Rates):
    """A request with more input than `tokens` is charged wholly at these rates."""

    tokens: Positive


@frozen(kw_only=True)
class Price(Rates):
    above: tuple[LongContext, ...] = ()
    # How many times these rates each dearer service tier costs.
    tiers: dict[str, Annotated[float, Meta(ge=1, le=1000)]] = Factory(dict)


@frozen(kw_only=True)
class Comparison:
    """A comparison that a study commits to before it runs."""

    control: Text
    treatment: Text
    margin: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    require: Literal["better", "no worse"] = "no worse"
    on: Text = "correct"
    scope: Scope = "population"
    stop: Literal["end", "early"] = "end"
    # With a factor of the matrix, `control` and `treatment` are two of its levels.
    factor: Text | None = None

    def pairs_of_arms(self, factors: Factors) -> list[tuple[str, str]]:
        """Each control's arm, with the treatment's arm that it is held against."""
        if self.factor is None:
            return [(self.control, self.treatment)]
        levels = factors[self.factor]
        return list(zip(levels[self.control], levels[self.treatment], strict=True))

    @property
    def is_on_a_cost(self) -> bool:
        return self.on in COSTS

    @property
    def less_is_better(self) -> bool:
        return self.on not in MERITS


@frozen(kw_only=True)
class Selection:
    """A race, which ends once one arm is shown to be within `margin` of the best."""

    margin: Annotated[float, Meta(gt=0, lt=1)]
    scope: Scope = "population"
    on: Literal["correct", "score"] = "correct"


@frozen(kw_only=True)
class Profile:
    provider: Text
    model: Text
    capabilities: tuple[Text, ...] = ()


@frozen(kw_only=True)
class Audit:
    """Turns on logs, metrics and resources for a command. The last three are the user's word."""

    label: Label | None = None
    metric: Text | None = None
    gpu: bool = False
    invocation: tuple[str, ...] = ()
    profile: Profile | None = None
    changes: tuple[str, ...] = ()
    baselines: dict[str, float] = Factory(dict)


@frozen(kw_only=True)
class CorpusPlan:
    """`case` is a case whose strings are templates over the columns of one record."""

    path: Text
    # The key under which a JSON file holds its records.
    records: Text | None = None
    sample: Positive | None = None
    case: dict[str, Any] | None = None


@frozen(kw_only=True)
class Network:
    agent: bool = False
    grader: bool = False
    # The hosts that an agent with no network may reach all the same.
    allow: tuple[Text, ...] = ()

    def within(self, container: "ContainerPlan") -> tuple[Party, ...]:
        """The parties that get the whole network there."""
        return tuple(who for who, hosts in self._online(container).items() if hosts is None)

    def hosts_within(self, container: "ContainerPlan") -> dict[Party, tuple[str, ...]]:
        """The parties that get only the container's own list of hosts."""
        return {who: hosts for who, hosts in self._online(container).items() if hosts is not None}

    def _online(self, container: "ContainerPlan") -> dict[Party, tuple[str, ...] | None]:
        live = container.live
        if live is None:
            return {}
        allowed: dict[Party, bool] = {"agent": self.agent, "grader": self.grader}
        online = [who for who in container.parties if allowed[who] and who not in live.offline]
        return {who: live.allow.get(who) for who in online}


@frozen(kw_only=True)
class ContainerPlan:
    """The keys that an environment and its verifier both have."""

    env: dict[str, str] = Factory(dict)
    image: Text | None = None
    dockerfile: Text | None = None
    compose: Text | None = None
    workdir: Text | None = None
    # For a pull, or for the Dockerfile.
    build_seconds: Seconds | None = None
    live: Live | None = None

    @property
    def has_image(self) -> bool:
        return bool(self.image or self.dockerfile or self.compose)

    @property
    def parties(self) -> tuple[Party, ...]:
        """Those who work in it. Another party's network never reaches it."""
        return PARTIES


@frozen(kw_only=True)
class VerifierPlan(ContainerPlan):
    """A container of its own for the grader, which gets the artifacts and nothing else."""

    live: Live = Factory(Live)
    # Its image holds the tests, so the grader's `files` are not put there.
    has_tests: bool = False

    @property
    def parties(self) -> tuple[Party, ...]:
        return ("grader",)


@frozen(kw_only=True)
class EnvironmentPlan(ContainerPlan):
    setup: tuple[Text, ...] = ()
    # Globs for the files that set-up depends on. None is the whole starting tree.
    inputs: tuple[Text, ...] | None = None
    verifier: VerifierPlan | None = None

    @property
    def parties(self) -> tuple[Party, ...]:
        return ("agent",) if self.verifier else PARTIES

    @property
    def verifier_in_full(self) -> VerifierPlan | None:
        """A verifier that names no image has this environment's, and its services."""
        if self.verifier is None or self.verifier.has_image:
            return self.verifier
        own = {key: getattr(self, key) for key in ("image", "dockerfile", "compose")}
        return evolve(self.verifier, **own, build_seconds=self.build_seconds)

    @property
    def mounts_room(self) -> bool:
        """False where the agent works among the image's own files, which no run stores."""
        return self.live is None


@frozen(kw_only=True)
class Team:
    size: Annotated[int, Meta(ge=2, le=100)]
    rounds: Annotated[int, Meta(ge=1, le=100)] = 1


@frozen(kw_only=True)
class Timestamp:
    """An RFC 3161 authority. `roots` is the file by which each token is checked on receipt."""

    url: Text
    roots: Text = "tsa.pem"


@frozen(kw_only=True)
class Terms:
    """What a plan and its lock say in the same words."""

    version: Version = FORMAT
    run_id: Text
    description: str = ""
    kind: Literal["diagnostic", "study"]
    instructions: str = ""
    answer: Literal["text", "json"] = "text"
    repeats: Positive = 1
    mode: Literal["sample", "chain", "team"] = "sample"
    steps: Positive = 1
    team: Team | None = None
    concurrency: Annotated[int, Meta(ge=1, le=1024)] = 1
    seed: int = 0
    retries: Count = 0
    prices: dict[str, Price] = Factory(dict)
    keep: Keep = Keep()
    comparison: Comparison | tuple[Comparison, ...] | None = None
    selection: Selection | None = None
    audit: Audit | None = None
    grading: GradingTerms = Factory(GradingTerms)
    judge: ModelJudge | None = None
    impossible: tuple[Text, ...] | None = None
    # Those that `review` takes besides the usual ones.
    review_labels: tuple[Text, ...] = ()
    timestamp: Timestamp | None = None
    benchmark: Benchmark | None = None

    @property
    def rounds(self) -> int:
        return self.team.rounds if self.team else 1

    @property
    def calls_per_trial(self) -> int:
        """The calls that a trial takes if none fails."""
        return self.rounds

    @property
    def shares_scratch(self) -> bool:
        """Whether the scratch folder can pass from one trial to another."""
        return self.team is not None

    @property
    def unit(self) -> str:
        """What the statistics take to be independent of the others."""
        return "team" if self.team else "case"

    @property
    def cases_per_unit(self) -> int:
        return self.team.size if self.team else 1

    @property
    def comparisons(self) -> tuple[Comparison, ...]:
        stated = self.comparison or ()
        return stated if isinstance(stated, tuple) else (stated,)

    @property
    def early_scope(self) -> Scope | None:
        """How the run is staged, if its results may end it early. A race goes case by case."""
        if self.selection:
            return "population"
        return next((one.scope for one in self.comparisons if one.stop == "early"), None)


@frozen(kw_only=True)
class Plan(Terms):
    version: Literal[1] = 1
    corpus: Text | CorpusPlan
    cases: tuple[Text, ...] | None = None
    where: dict[Literal["split", "category", "tier"], str | tuple[str, ...]] = Factory(dict)
    scratch: Text | None = None
    runtime: Runtime = Factory(Runtime)
    provider: Provider | None = None
    limits: StatedLimits = StatedLimits()
    # By factor and level. Once the plan is loaded, `arms` has each combination of levels.
    matrix: dict[str, dict[str, ArmPlan]] = Factory(dict)
    arms: dict[str, ArmPlan] = Factory(dict)
    # Sealed runs, whose trials are not paid for again.
    reuse: tuple[Text, ...] = ()
    environments: dict[str, EnvironmentPlan] = Factory(dict)
    network: Network = Network()
    pins: Pins = Pins()
    checks: Checks = Checks()
    flags: dict[str, Text | Flag] = Factory(dict)

    @property
    def uses_files_of_images(self) -> bool:
        """Whether some case may work in an image's own files, of which freeze knows nothing."""
        return not all(stated.mounts_room for stated in self.environments.values())

    @property
    def has_images(self) -> bool:
        return any(stated.has_image for stated in self.environments.values())

    @property
    def data_set(self) -> CorpusPlan:
        return CorpusPlan(path=self.corpus) if isinstance(self.corpus, str) else self.corpus

    @property
    def every_flag(self) -> dict[str, Flag]:
        return {
            n: Flag(pattern=flag) if isinstance(flag, str) else flag
            for n, flag in self.flags.items()
        }
