"""The lock: a plan resolved, with a digest in place of every path."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import Annotated, Literal

from attrs import Factory, evolve, frozen
from msgspec import Meta

from harness.base.digests import sha256
from harness.records.codec import encode, in_order
from harness.records.fields import FORMAT, AnyVersion, Count, Digest, Seconds
from harness.records.imported import ImportedResults
from harness.records.other_runs import EarlierRun, Outlook, Parent, Reuse, ReusedRun
from harness.records.plan import (
    CallLimits,
    Conditions,
    Exposure,
    Factors,
    Flag,
    Limits,
    Provider,
    Scratchpad,
    Terms,
)
from harness.records.statements import Pin as Pin
from harness.records.tasks import Live, Party, Service

# The time of a supplied file: the start of 2020, and so before that of any edit.
EPOCH = 1_577_836_800
# Where a call's folder lies under isolation, and how a stored room names it.
CALL_FOLDER = "/harness-call"
# Where the harness's own files lie in a sandbox, and where an image has the installed agent.
OWN = "/.harness"
AGENT = f"{OWN}/agent"
# The names of an environment's images.
OWN_IMAGE, OF_VERIFIER = "image", "verifier "
_ALWAYS_IN_A_KEY = ("name", "setup", "env", "workdir", "image", "sha256", "live", "network")

LeakPlace = Literal["environment", "image", "arm", "machine"]
Loadable = Literal["instructions", "skills", "servers"]
TreatmentKind = Literal["guide", "skill", "tool", "server"]
Unseen = Literal["reads", "usage", "context", "sent"]


@frozen(kw_only=True)
class Entry:
    """A file in a room."""

    sha256: Digest
    bytes: Count
    executable: bool = False
    cut: bool = False

    @property
    def usual_mode(self) -> int:
        return 0o755 if self.executable else 0o644


@frozen(kw_only=True)
class Tree:
    """A folder by its digests. What could not be kept, such as a pipe, is named in `skipped`."""

    version: AnyVersion = FORMAT
    files: dict[str, Entry] = Factory(dict)
    empty_folders: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    links: dict[str, str] = Factory(dict)
    # Of the files and folders whose mode is not the usual one.
    modes: dict[str, int] = Factory(dict)
    # In seconds after `EPOCH`, where that is not 0. They keep the order of the real times.
    times: dict[str, Annotated[int, Meta(ge=-(2**40), le=2**40)]] = Factory(dict)
    # The files and links in which `CALL_FOLDER` stands for the call's real folder.
    relocated: tuple[str, ...] = ()
    # Ignored files and folders that were too large to store.
    left_out: tuple[str, ...] = ()
    # A tree may be only a difference: from the tree `base`, or from the room that its case starts
    # in. It then has what is new or changed, what was `removed`, and all the empty folders.
    base: Digest | None = None
    from_start: bool = False
    removed: tuple[str, ...] = ()

    @property
    def paths(self) -> Iterator[str]:
        return chain(self.files, self.links, self.empty_folders)

    @property
    def newest(self) -> int:
        return max([0, *self.times.values()])

    def has(self, path: str) -> bool:
        return path in self.files or path in self.links


@frozen(kw_only=True)
class Environment:
    """`sha256` is that of the list of all that `setup` built. No run stores those files."""

    name: str
    setup: tuple[str, ...] = ()
    env: dict[str, str] = Factory(dict)
    workdir: str | None = None
    image: Digest | None = None
    sha256: Digest | None = None
    live: Live | None = None
    # Those who get the whole network, and those who get only some hosts.
    network: tuple[Party, ...] = ()
    hosts: dict[Party, tuple[str, ...]] = Factory(dict)
    # Those of its compose file, in the order in which they can start.
    services: dict[str, Service] = Factory(dict)
    # Where its artifacts are graded, and whether a verifier's image holds the tests.
    verifier: "Environment | None" = None
    has_tests: bool = False
    # It holds an arm's agent, and no case has it.
    holds_agent: bool = False

    @property
    def mounts_room(self) -> bool:
        """False where the agent works among the image's own files, which no run stores."""
        return self.live is None

    @property
    def for_grading(self) -> "Environment":
        """All that it takes to grade stored work."""
        if self.verifier is None:
            return self
        return evolve(self.verifier, setup=self.setup, sha256=self.sha256)

    @property
    def for_its_set_up(self) -> "Environment":
        """A set-up runs in a room, also where the agent will work in the image's own files."""
        return evolve(self, live=None, services={}, workdir=None) if self.live else self

    def key_with(self, depends_on: object) -> str:
        """A digest of all that its set-up depends on. A later field must leave it as it was."""
        fields = in_order(self.for_the_agent)
        stated = {key: value for key, value in fields.items() if value or key in _ALWAYS_IN_A_KEY}
        return sha256(encode([stated, depends_on]))[:32]

    @property
    def for_the_agent(self) -> "Environment":
        return evolve(self, verifier=None)

    @property
    def is_graded_online(self) -> bool:
        return "grader" in (*self.for_grading.network, *self.for_grading.hosts)

    @property
    def service_names(self) -> list[str]:
        return [name for service in self.services.values() for name in service.names]

    @property
    def images(self) -> dict[str, Digest]:
        """Each image by its part: `OWN_IMAGE`, a service's, or one of the verifier's."""
        images = {OWN_IMAGE: self.image}
        images |= {of_service(name): service.image for name, service in self.services.items()}
        if self.verifier:
            images |= {OF_VERIFIER + part: one for part, one in self.verifier.images.items()}
        return {part: digest for part, digest in images.items() if digest}

    def with_images(self, images: Mapping[str, str | None], prefix: str = "") -> "Environment":
        services = {
            name: evolve(service, image=images.get(prefix + of_service(name)))
            for name, service in self.services.items()
        }
        verifier = self.verifier and self.verifier.with_images(images, OF_VERIFIER)
        own = images.get(prefix + OWN_IMAGE)
        return evolve(self, image=own, services=services, verifier=verifier)


def of_service(name: str) -> str:
    return f"service {name}"


@frozen(kw_only=True)
class Start:
    """What a case has besides its files: its commit's tree, its environment's key, its time."""

    repository: Digest | None = None
    environment: str | None = None
    seconds: Seconds | None = None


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
class Server:
    """An MCP server. Its command has a placeholder for each pinned file."""

    command: tuple[str, ...]
    env: dict[str, str]
    # The digests of its program, its interpreter, its pinned arguments and its files.
    programs: tuple[Digest | None, ...]


@frozen(kw_only=True)
class Treatment:
    """A guide, skill, tool or server that `arms` are given, and the others are not."""

    kind: TreatmentKind
    # The path of a guide or a skill in the room, or the plan's name for a tool or a server.
    name: str
    arms: tuple[str, ...]
    # Of a guide or a skill: its text, and the cases that have it, unless all do.
    sha256: Digest | None = None
    cases: tuple[str, ...] | None = None


@frozen(kw_only=True)
class Build:
    """A package on npm. `integrity` is npm's SHA-512 of its tarball."""

    package: str
    version: str
    integrity: str


@frozen(kw_only=True)
class Release:
    """The version of a CLI that the harness installs, with its build for each platform."""

    package: str
    version: str
    builds: dict[str, Build]


@frozen(kw_only=True)
class Effective:
    """An agent's settings, as its first request with tools shows them."""

    effort: str | None
    # On the output of a reply. It is the gateway's where the agent sent none.
    cap: Count | None
    tools: tuple[str, ...]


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
    # The digests of the runtime, its interpreter, its pinned arguments and its image.
    programs: tuple[Digest | None, ...]
    # What the rows will hold as null, because neither the runtime nor a gateway can show it.
    unseen: tuple[Unseen, ...]
    # The digest of the arm's keys that name paths, which the lock does not hold themselves.
    paths_sha256: Digest | None = None
    # What the plan lays over every case's room, and removes from it.
    files: Tree | None = None
    mcp: dict[str, Server] = Factory(dict)
    limits: CallLimits | None = None
    scratchpad: Scratchpad | None = None
    install: Release | None = None
    # A program that was installed with it, as ripgrep may be.
    companion: Release | None = None
    # Where its tunnel leads: to a provider that no gateway stands for, and to the plan's hosts.
    provider_hosts: tuple[str, ...] = ()
    allowed_hosts: tuple[str, ...] = ()
    # The plan gives or removes an AGENTS.md, so the agent is told to load that file.
    loads_agents_md: bool = False
    # By model: what the agent asked a stand-in for its provider, when the plan was frozen.
    effective: dict[str, Effective] = Factory(dict)
    # A clause for each way in which the agent differs from its stock self.
    departures: tuple[str, ...] = ()
    # What `runtime.environment` names, as it was built.
    environment: Environment | None = None

    def hosts_in(self, terms: Environment) -> tuple[str, ...]:
        """A task may forbid the network or list its own hosts, whatever the plan allows."""
        is_forbidden = terms.live and "agent" in (*terms.live.offline, *terms.live.allow)
        of_provider = () if self.provider else self.provider_hosts
        return of_provider if is_forbidden else (*of_provider, *self.allowed_hosts)


@frozen(kw_only=True)
class Golden:
    """The context that a call must match, given its arm, model and room's instruction files."""

    arm: str
    model: str | None
    instructions: Digest | None
    parts: dict[str, Digest]


@frozen(kw_only=True)
class Measure:
    """Each call's metrics and resources are recorded. One that lacks `metric` fails."""

    metric: str | None
    gpu: bool


@frozen(kw_only=True)
class Leak:
    """A file or folder within an agent's reach that holds what some cases keep from it."""

    holds: Literal["solution", "hidden tests", "corpus"]
    # A copy of the corpus concerns every case, and names none.
    cases: tuple[str, ...]
    place: LeakPlace
    # The key of the environment, or the name of the arm, its tool or the installed package.
    of: str
    path: str
    is_removed: bool


# The terms of a plan that decide what its agents are shown.
SHOWN_TERMS = ("instructions", "answer", "repeats", "mode", "steps", "team")
# The fields of a lock that decide how its calls are made. Grading them again changes none.
HOW_CALLS_ARE_MADE = (
    *SHOWN_TERMS,
    *("kind", "reads", "scratch", "arms", "prompts", "measure", "starts"),
    *("teams", "round_notices", "agents_environments"),
)


@frozen(kw_only=True)
class Lock(Terms):
    limits: Limits
    # The revision in force for each role. The referee chooses its rules by it.
    rules: dict[str, str]
    # What a later submission's prompt says before the grader's output.
    resubmission: str
    measure: Measure | None = None
    # The digest of what the plan's file says, less its `served_as`.
    terms_sha256: Digest | None = None
    # The same, less its `run_id` instead. It shows that a repeat has the plan of its original.
    design_sha256: Digest | None = None
    parent: Parent | None = None
    replicates: Parent | None = None
    # None where the ledger was not asked.
    lineage: tuple[EarlierRun, ...] | None = None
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
    # For each `source` that has any: its links, modes, times and empty folders.
    source_shapes: dict[str, Tree] = Factory(dict)
    # By case, for those that have one.
    starts: dict[str, Start] = Factory(dict)
    environments: dict[str, Environment] = Factory(dict)
    # Those on which a pass is cheating. Format 1 does not list them.
    impossible_cases: tuple[str, ...] = ()
    treatments: tuple[Treatment, ...] = ()
    # The cases of each team, in the order of their turns, and those that were dealt into none.
    teams: tuple[tuple[str, ...], ...] = ()
    left_over: tuple[str, ...] = ()
    # What the prompt of each round ends with, where there are several.
    round_notices: tuple[str, ...] = ()
    # By an image's digest: the references by which it could be pulled when the plan was frozen.
    registry_digests: dict[str, tuple[str, ...]] = Factory(dict)
    # Earlier tries at the same rescoring, which were stopped. It takes their judge's replies.
    judged_in: tuple[Parent, ...] = ()
    # The models in `prices` that only a side request would use. They have the table's price.
    helper_prices: tuple[str, ...] = ()
    # By the key of a shared environment: the case in whose room its set-up runs, if not the first.
    set_up_in: dict[str, str] = Factory(dict)
    # What the search for answers found at the freeze. None in a lock that had no search.
    leaks: tuple[Leak, ...] | None = None
    # The keys of the environments whose images could not be searched.
    unsearched: tuple[str, ...] = ()
    # By case: the model that drafted its question.
    drafted_by: dict[str, str] = Factory(dict)
    factors: Factors = Factory(dict)
    # By group: its chosen cases.
    groups: dict[str, tuple[str, ...]] = Factory(dict)
    # Whether some possible case is graded, so that a saving must not cost correctness.
    has_grades: bool = False
    # The limits that the plan leaves out, and its own models that have the table's price.
    derived_limits: tuple[str, ...] = ()
    listed_prices: tuple[str, ...] = ()
    reuse: Reuse | None = None
    outlook: Outlook | None = None
    # By case: why a rescoring leaves it out of every figure.
    excluded: dict[str, str] = Factory(dict)
    # A clause for each program or image of a replica that is not its original's.
    unlike_original: tuple[str, ...] = ()
    imported: ImportedResults | None = None

    @property
    def trials_per_arm(self) -> int:
        return len(self.prompts) * self.repeats * self.steps

    @property
    def trials(self) -> int:
        if self.imported:
            return sum(sum(arm.repeats.values()) for arm in self.imported.arms.values())
        return self.trials_per_arm * len(self.arms)

    def repeats_of(self, case: str, arm: str) -> int:
        """Only imported arms can differ in their trials."""
        if self.imported is None:
            return self.repeats
        own = self.imported.arms.get(arm)
        return own.repeats.get(case, 0) if own else 0

    @property
    def least_calls(self) -> int:
        """The launches that the run needs if none fails."""
        reused = self.reuse.trials if self.reuse else 0
        return (self.trials - reused) * self.calls_per_trial

    @property
    def counted_cases(self) -> list[str]:
        return [case for case in self.prompts if case not in self.excluded]

    @cached_property
    def team_numbers(self) -> dict[str, int]:
        return {case: number for number, team in enumerate(self.teams, 1) for case in team}

    def members(self, case: str) -> tuple[str, ...]:
        """The cases of a case's team, or the case alone."""
        return self.teams[self.team_numbers[case] - 1] if self.teams else (case,)

    @cached_property
    def group_names(self) -> dict[str, str]:
        return {case: name for name, cases in self.groups.items() for case in cases}

    @property
    def unit(self) -> str:
        return "group" if self.groups else super().unit

    @property
    def has_joint_units(self) -> bool:
        return self.unit != "case"

    def cases_with(self, case: str) -> tuple[str, ...]:
        """The cases of a case's unit."""
        group = self.group_names.get(case)
        return self.members(case) if group is None else self.groups[group]

    @property
    def units(self) -> list[tuple[str, ...]]:
        return list(dict.fromkeys(map(self.cases_with, self.prompts)))

    def unit_of(self, case: str) -> str:
        """The name under which the statistics count a case."""
        group = self.group_names.get(case)
        return " + ".join(self.members(case)) if group is None else f"{group} (group)"

    @property
    def is_one_command(self) -> bool:
        """Whether the run is one measured command in the project's folder, as `exec` makes."""
        in_place = all(arm.runtime.room == "in-place" for arm in self.arms.values())
        return self.measure is not None and self.trials == 1 and in_place

    @property
    def needs_questions(self) -> bool:
        """A command that is measured may be given nothing to read."""
        return self.measure is None

    def keeps_steps(self, arm: str) -> bool:
        """One command has logs, and no steps unless a gateway sees its requests."""
        has_steps = not self.is_one_command or self.arms[arm].provider is not None
        return bool(self.keep.transcripts) and has_steps

    @property
    def origins(self) -> list[Parent]:
        """The sealed runs whose calls this one replays under the same numbers."""
        return [self.parent, *self.judged_in] if self.parent else []

    @property
    def reused_runs(self) -> tuple[ReusedRun, ...]:
        return self.reuse.runs if self.reuse else ()

    @property
    def rescored_from(self) -> str | None:
        return self.parent.run_id if self.parent else None

    @property
    def other_runs(self) -> list[Parent]:
        """The sealed runs whose seal, lock, rows and report this one stores."""
        others = self.parent, self.replicates, *self.judged_in, *self.reused_runs
        return [other for other in others if other]

    def in_scratch(self, path: str) -> bool:
        return path.startswith(f"{self.scratch}/")

    def is_shared(self, path: str) -> bool:
        """Whether other trials may write this path of a room, so that it is no part of the task."""
        return self.shares_scratch and self.in_scratch(path)

    @property
    def uses_files_of_images(self) -> bool:
        return not all(terms.mounts_room for terms in self.environments.values())

    @property
    def images_of_arms(self) -> list[str]:
        """Such a pin has the image's name as its version, which an environment's pin lacks."""
        return [
            pin.sha256 for pin in self.pins if pin.role == "image" and pin.version and pin.sha256
        ]

    @property
    def images(self) -> list[str]:
        """The digest of each image: those of the environments, and then those of the arms."""
        of_environments = [one for env in self.environments.values() for one in env.images.values()]
        return list(dict.fromkeys((*of_environments, *self.images_of_arms)))

    @property
    def installs(self) -> list[Release]:
        return [one for arm in self.arms.values() for one in (arm.install, arm.companion) if one]

    @property
    def stored_digests(self) -> list[str]:
        """The digests of what it needs of the user's store, which no run holds."""
        of_arms = (arm.environment for arm in self.arms.values() if arm.environment)
        builds = [terms.sha256 for terms in (*self.environments.values(), *of_arms) if terms.sha256]
        return [*builds, *self.images]

    @property
    def agents_environments(self) -> dict[str, Environment]:
        return {key: terms.for_the_agent for key, terms in self.environments.items()}

    def start_of(self, case: str) -> Start:
        return self.starts.get(case) or Start()

    def environment_of(self, case: str) -> Environment | None:
        key = self.start_of(case).environment
        return self.environments[key] if key else None

    def live_of(self, case: str) -> Live | None:
        environment = self.environment_of(case)
        return environment.live if environment else None

    def mounts_room(self, case: str) -> bool:
        return self.live_of(case) is None

    def can_be_regraded(self, case: str) -> bool:
        """False for a case that is graded in the agent's own container, which no run stores."""
        terms = self.environment_of(case)
        return terms is None or terms.live is None or terms.live.patch or bool(terms.verifier)

    def served_as(self, arm: str) -> tuple[str, ...]:
        """The other names that the replies of an arm's model may carry."""
        return self.arms[arm].runtime.served_as

    def limits_of(self, arm: str) -> Limits:
        return self.limits.under(self.arms[arm].limits)

    def seconds_for(self, case: str, arm: str) -> float:
        """A call's time. An arm's own goes before a case's, since the study is about the arms."""
        own = (self.arms[arm].limits or CallLimits()).seconds_per_call
        return own or self.start_of(case).seconds or self.limits.seconds_per_call

    def notice_of(self, round: int | None) -> str:
        """What follows the pinned prompt in a round of a team."""
        return f"\n\n{self.round_notices[round - 1]}" if round and self.round_notices else ""

    def treatments_in(self, case: str) -> list[Treatment]:
        return [one for one in self.treatments if one.cases is None or case in one.cases]

    def pin(self, role: str) -> Pin | None:
        return next((pin for pin in self.pins if pin.role == role), None)

    def artifact_path(self, arm: str) -> str | None:
        """The path to watch. An arm with no artifact has the others', in case it writes there."""
        artifacts = (other.artifact for other in (self.arms[arm], *self.arms.values()))
        return next((artifact.path for artifact in artifacts if artifact), None)

    def case_by_case(self) -> "Lock":
        """The same lock with each case on its own. The caller must name a schedule for that."""
        return evolve(self, mode="sample", team=None, teams=()) if self.team else self

    def with_pins(self, replacements: Iterable[Pin]) -> "Lock":
        pins = {pin.label: pin for pin in (*self.pins, *replacements)}
        return evolve(self, pins=tuple(pins.values()))
