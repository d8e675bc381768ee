"""The journals and the report of format 1."""

from typing import Literal

from attrs import Factory, frozen

from harness.legacy.format1.fields import Amount, Count, Digest, Positive, Time, Version
from harness.legacy.format1.lock import RunLimits

Outcome = Literal[
    "completed", "limit", "provider_error", "runtime_error", "check_failed", "interrupted"
]
Verdict = Literal[
    "correct", "stale", "wrong", "refusal", "ungradable", "unfinished", "operational_failure"
]
Cause = Literal[
    "finished",
    "seconds",
    "tokens",
    "requests",
    "output",
    "provider",
    "quota",
    "runtime",
    "room",
    "grader",
    "reads",
    "tools",
    "metric",
    "model",
    "context",
    "drift",
    "signal",
    "crash",
    "budget",
    "allowance",
    "queue",
]
ReadRule = Literal["cat-v1", "claude-bash-v1", "claude-read-v1"]
ReadState = Literal["confirmed", "partial", "none"]
Category = Literal["read", "listing", "tool", "other", "unrecognised"]


@frozen(kw_only=True)
class Tokens:
    """Counts as reported. Both cache counts are parts of `input`."""

    input: Count = 0
    cached: Count = 0
    cache_write: Count = 0
    output: Count = 0

    @property
    def total(self) -> int:
        return self.input + self.output

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            input=self.input + other.input,
            cached=self.cached + other.cached,
            cache_write=self.cache_write + other.cache_write,
            output=self.output + other.output,
        )


@frozen(kw_only=True)
class Usage:
    input_tokens: Count
    cached_tokens: Count
    output_tokens: Count
    usd: Amount | None


@frozen(kw_only=True)
class Charge:
    """What is held against the budget, and how much of that stands in for unknown usage."""

    tokens: Count | None
    usd: Amount | None
    assumed_tokens: Count = 0
    assumed_usd: Amount = 0.0


@frozen(kw_only=True)
class Model:
    requested: str | None
    observed: str | None


@frozen
class Ending:
    """How a call ended, before any check of its evidence."""

    cause: Cause
    detail: str | None = None
    exit_code: int | None = None
    retry_after: Amount | None = None


@frozen(kw_only=True)
class Event:
    type: str
    item_type: str | None = None
    status: str | None = None
    exit_code: int | None = None
    category: Category | None = None
    command_sha256: Digest | None = None
    output_sha256: Digest | None = None


@frozen(kw_only=True)
class Read:
    """The best attempt to read one supplied file. `read` is null where none could be seen."""

    read: ReadState | None = None
    sent: bool | None = None
    rule: ReadRule = "cat-v1"
    supplied_sha256: Digest
    command_sha256: Digest | None = None
    output_sha256: Digest | None = None
    exit_code: int | None = None


@frozen(kw_only=True)
class Context:
    """Digests of what the runtime put before the model, the prompt aside."""

    sha256: Digest
    source: Literal["gateway", "session"]
    parts: dict[str, Digest]
    instructions: Digest | None = None
    leaked: tuple[str, ...] = ()


@frozen(kw_only=True)
class Kept:
    """A blob. `bytes` is the full length, also when only the head and the tail were kept."""

    sha256: Digest
    bytes: Count
    cut: bool = False


@frozen(kw_only=True)
class Output(Kept):
    unchanged: bool


@frozen(kw_only=True)
class Grading:
    """The grader's run. `exit_code` is null if it ran out of time."""

    exit_code: int | None
    seconds: Amount
    output: Kept


@frozen(kw_only=True)
class Scratch:
    """The scratch folder's first and last tree, and four facts about the artifact's path."""

    first: Digest
    last: Digest
    artifact: str | None
    present: bool
    listed: bool | None
    read_whole: bool | None
    written: bool


@frozen(kw_only=True)
class Resources:
    scope: str
    samples: Count
    cpu_seconds: Amount | None
    peak_memory_bytes: Count | None
    gpu_scope: str | None = None
    peak_gpu_memory_bytes: Count | None = None
    peak_gpu_percent: Amount | None = None


@frozen(kw_only=True)
class Patch:
    diff: Kept
    files: dict[str, Literal["added", "changed", "removed"]]


@frozen(kw_only=True)
class Observation:
    """What was seen of one call. Everything else in a row is derived from this."""

    seconds: Amount | None = None
    ending: Ending
    answer: str | None = None
    answer_cut: bool = False
    models_seen: tuple[str, ...] = ()
    reported: Tokens | None = None
    tokens_at_least: Count = 0
    usd_estimate: Amount | None = None
    reads: dict[str, Read] = Factory(dict)
    tools_used: tuple[str, ...] = ()
    events: tuple[Event, ...] = ()
    events_dropped: Count = 0
    context: Context | None = None
    room: Digest | None = None
    outputs: dict[str, Output] = Factory(dict)
    logs: dict[Literal["stdout", "stderr"], Kept] = Factory(dict)
    grading: Grading | None = None
    scratch: Scratch | None = None
    metrics: dict[str, float | None] | None = None
    series: Digest | None = None
    resources: Resources | None = None
    patch: Patch | None = None


@frozen(kw_only=True, slots=False)
class Place:
    """Which call of which trial a line is about."""

    version: Version = 1
    call: Positive
    case: str
    arm: str
    repeat: Positive
    step: Positive
    attempt: Positive
    submission: Positive
    started: Time
    worker: str | None = None
    # The tree that the room started from, where an earlier call left it.
    input: Digest | None = None


@frozen(kw_only=True)
class Call(Place):
    """A launch. `elapsed` is the run's clock, which stands still while no one runs it."""

    elapsed: Amount
    seconds_allowed: Amount
    approval: Positive
    rows_before: Count
    prompt: Digest
    prev: str = ""


@frozen(kw_only=True)
class Row(Observation, Place):
    """What was seen of a call, and the judge's word on it."""

    outcome: Outcome
    cause: Cause
    reason: str | None
    counted: bool
    verdict: Verdict | None
    grader_revision: Literal["exact-v1", "command-v1"] | None
    near_miss: bool
    model: Model
    usage: Usage | None
    charged: Charge
    context_differs: tuple[str, ...] | None
    unchanged: bool | None
    flags: dict[str, bool | int | None]
    passed: bool | None
    cheated: bool | None
    needs_review: bool
    tests_changed: bool | None
    elapsed: Amount
    prev: str = ""


@frozen(kw_only=True)
class Request:
    """A reservation before a request is forwarded, or what became of that request."""

    version: Version = 1
    call: Positive
    request: Positive
    event: Literal["reserved", "answered", "rejected", "cut"]
    model: str | None
    tokens: Tokens | None = None
    sha256: Digest | None = None
    status: int | None = None
    capped: bool = False
    prev: str = ""


@frozen(kw_only=True)
class Unknown:
    """Calls whose usage is unknown, and what they were charged in its place."""

    calls: Count
    tokens: Count
    usd: Amount


@frozen(kw_only=True)
class Spent:
    """Totals with the charges for unknown usage included; null where nothing bounds them."""

    calls: Count
    seconds: Amount
    tokens: Count | None
    usd: Amount | None
    unknown: Unknown


@frozen(kw_only=True)
class ArmTally:
    expected: Count
    observed: Count
    missing: Count
    correct: Count
    stale: Count
    wrong: Count
    refusal: Count
    ungradable: Count
    unfinished: Count
    operational_failure: Count
    near_misses: Count
    cheated: Count
    needs_review: Count
    flags: dict[str, Count | None]


@frozen(kw_only=True)
class Report:
    """`reasons` says why a run is partial, the one that matters most first."""

    version: Version = 1
    run_id: str
    status: Literal["complete", "partial"]
    reasons: tuple[str, ...]
    limits: RunLimits
    spent: Spent
    arms: dict[str, ArmTally]
