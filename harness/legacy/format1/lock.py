"""The lock of format 1."""

from typing import Annotated, Any, Literal

from attrs import Factory, frozen
from msgspec import Meta

from harness.legacy.format1.fields import Amount, Count, Digest, Positive, Seconds, Text, Version

AdapterName = Literal["codex", "claude", "external", "command", "baseline", "chat"]
Exposure = Literal["available", "inspect"]
Label = Literal["full", "smoke-only", "sanity-only"]


@frozen(kw_only=True)
class Conditions:
    """The keys of `[runtime]` that name no path."""

    adapter: AdapterName
    model: Text | None = None
    models: tuple[Text, ...] = ()
    settings: dict[str, Any] = Factory(dict)
    env: dict[str, str] = Factory(dict)
    secrets: tuple[Text, ...] = ()
    access: Literal["read", "write"] | None = None
    isolation: Literal["process", "bubblewrap", "container"] = "process"
    room: Literal["fresh", "in-place"] = "fresh"
    image: Text | None = None
    engine: Literal["podman", "docker"] | None = None
    memory_mb: Positive = 4096
    processes: Positive = 1024

    def model_at(self, step: int) -> str | None:
        """The model of a step; in a relay the models take turns."""
        return self.models[(step - 1) % len(self.models)] if self.models else self.model


@frozen(kw_only=True)
class Provider:
    url: Text
    key_env: Text | None = None
    route: Text | None = None


@frozen(kw_only=True)
class Keep:
    transcripts: bool = False
    outputs: tuple[Text, ...] = ()


@frozen(kw_only=True)
class Flag:
    pattern: Text
    on: Literal["outputs", "prose", "code"] = "outputs"
    count: bool = False
    expect: Count | dict[str, Count] | None = None


@frozen(kw_only=True)
class RunLimits:
    """The run-wide limits, which a further approval can raise."""

    calls: Positive
    seconds: Seconds
    tokens: Positive | Literal["unmetered"]
    usd: Annotated[float, Meta(gt=0, le=1e9)] | Literal["unpriced"]

    @property
    def token_cap(self) -> int | None:
        return None if self.tokens == "unmetered" else self.tokens

    @property
    def usd_cap(self) -> float | None:
        return None if self.usd == "unpriced" else self.usd

    @property
    def metered(self) -> bool:
        return self.tokens != "unmetered" or self.usd != "unpriced"


@frozen(kw_only=True)
class Limits(RunLimits):
    seconds_per_call: Seconds
    tokens_per_call: Positive | None = None
    requests_per_call: Positive | None = None
    output_tokens_per_request: Positive = 16_000

    @property
    def budget(self) -> RunLimits:
        return RunLimits(calls=self.calls, seconds=self.seconds, tokens=self.tokens, usd=self.usd)


@frozen(kw_only=True)
class Price:
    """USD per million tokens."""

    input: Amount
    output: Amount
    cached: Amount | None = None
    cache_write: Amount | None = None


@frozen(kw_only=True)
class Comparison:
    """The one comparison that a study commits to before it runs."""

    control: Text
    treatment: Text
    margin: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    require: Literal["better", "no worse"] = "no worse"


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
class Terms:
    """What a plan and its lock say in the same words."""

    version: Version = 1
    run_id: Text
    kind: Literal["diagnostic", "study"]
    instructions: str = ""
    answer: Literal["text", "json"] = "text"
    repeats: Positive = 1
    mode: Literal["sample", "chain"] = "sample"
    steps: Positive = 1
    concurrency: Annotated[int, Meta(ge=1, le=1024)] = 1
    seed: int = 0
    retries: Count = 0
    limits: Limits
    prices: dict[str, Price] = Factory(dict)
    keep: Keep = Keep()
    comparison: Comparison | None = None
    audit: Audit | None = None


Loadable = Literal["instructions", "skills"]
Role = Literal[
    "plan",
    "corpus",
    "source",
    "launch",
    "runtime",
    "interpreter",
    "argument",
    "tool",
    "configuration",
    "isolation",
    "image",
    "grader",
    "artifact",
    "run",
    "file",
    "commit",
    "patch",
    "packages",
    "harness",
]


@frozen(kw_only=True)
class Pin:
    """One input. `sha256` is null where it is absent.

    `parts` has a folder's files with their digests, the installed packages with their versions,
    or the files that a patch changes.
    """

    role: Role
    name: str
    sha256: Digest | None
    version: str | None = None
    parts: dict[str, str] | None = None


@frozen(kw_only=True)
class Entry:
    """A file in a room."""

    sha256: Digest
    bytes: Count
    executable: bool = False
    cut: bool = False


@frozen(kw_only=True)
class Tree:
    """A folder by its digests. Links and special files are named in `skipped`, never followed."""

    version: Version = 1
    files: dict[str, Entry] = Factory(dict)
    empty_folders: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()


@frozen(kw_only=True)
class LaunchLine:
    argv: tuple[str, ...]
    env: dict[str, str]


@frozen(kw_only=True)
class Artifact:
    path: str
    entry: Entry
    donor_run: str | None = None
    donor_case: str | None = None
    original_sha256: Digest | None = None
    edits: str | None = None


@frozen(kw_only=True)
class Arm:
    instructions: str
    runtime: Conditions
    runtime_sha256: Digest | None
    runtime_version: str | None
    provider: Provider | None
    tools: dict[str, Digest | None]
    must_use: tuple[str, ...]
    launch: LaunchLine
    # What the runtime is told to load from the room, because some arm supplies it.
    loads: tuple[Loadable, ...]
    # The runtime gets the user's own configuration, so its context may vary.
    replica: bool
    # The paths that some case supplies to this arm, but not with the same bytes to every arm.
    own_files: tuple[str, ...]
    artifact: Artifact | None
    exposure: Exposure | None


@frozen(kw_only=True)
class Golden:
    """The context that a call must match, given its arm, model and room's instruction files."""

    arm: str
    model: str | None
    instructions: Digest | None
    parts: dict[str, Digest]


@frozen(kw_only=True)
class Lock(Terms):
    reads: Literal["recorded", "required"]
    context: Literal["recorded", "first-call", "sealed-run"]
    goldens: tuple[Golden, ...]
    flags: dict[str, Flag]
    scratch: str | None
    arms: dict[str, Arm]
    corpus_sha256: Digest
    # Each `source` of the corpus: its files by relative path, where "" is a lone file.
    sources: dict[str, dict[str, Entry]]
    # The chosen cases in written order: case, then arm, then the digest of the whole prompt.
    prompts: dict[str, dict[str, Digest]]
    pins: tuple[Pin, ...]

    @property
    def trials_per_arm(self) -> int:
        return len(self.prompts) * self.repeats * self.steps

    @property
    def trials(self) -> int:
        return self.trials_per_arm * len(self.arms)

    def pin(self, role: Role) -> Pin | None:
        return next((pin for pin in self.pins if pin.role == role), None)
