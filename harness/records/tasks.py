"""What a plan and its lock say of a benchmark's tasks: their containers, and their set."""

from typing import Annotated, Any, Literal

from attrs import Factory, evolve, frozen
from msgspec import Meta

from harness.records.fields import Digest, Positive, Seconds, Text

Party = Literal["agent", "grader"]
PARTIES: tuple[Party, ...] = ("agent", "grader")
Cpus = Annotated[float, Meta(gt=0, le=1e6)]
Condition = Literal["service_started", "service_healthy", "service_completed_successfully"]
# The service of a compose file in which the agent works.
MAIN = "main"


@frozen(kw_only=True)
class Saved:
    """An artifact: a file or a folder that is stored once the agent has ended."""

    source: Text
    # Patterns for what a folder leaves out, as `tar --exclude` takes them.
    exclude: tuple[Text, ...] = ()
    service: Text = MAIN


@frozen(kw_only=True)
class Collect:
    """A shell command that runs before the artifacts are stored, whatever its exit status."""

    command: Text
    service: Text = MAIN
    user: Text | None = None
    seconds: Seconds = 60.0


@frozen(kw_only=True)
class Live:
    """One container for the whole call, in whose own files the agent works."""

    user: Text | None = None
    cpus: Cpus | None = None
    memory_mb: Positive | None = None
    # A shell command that must succeed before the agent starts.
    ready: Text | None = None
    ready_seconds: Seconds = 60.0
    # A folder of the image, with a folder for each skill.
    skills: Text | None = None
    # The work is a git patch, and is graded in a new container.
    patch: bool = False
    # Those who get no network here, whatever the plan allows.
    offline: tuple[Party, ...] = ()
    # Those who get only these hosts, where the plan gives them the network.
    allow: dict[Party, tuple[Text, ...]] = Factory(dict)
    artifacts: tuple[Saved, ...] = ()
    collect: tuple[Collect, ...] = ()

    @property
    def named_services(self) -> set[str]:
        return {one.service for one in self.artifacts} | {one.service for one in self.collect}

    def among(self, services: "dict[str, Service]") -> "Live":
        """As under Harbor, the limits that a compose file gives its main service win."""
        main = services.get(MAIN, Service())
        return evolve(self, cpus=main.cpus or self.cpus, memory_mb=main.memory_mb or self.memory_mb)


@frozen(kw_only=True)
class Mount:
    """A volume that lasts for one call."""

    volume: str
    target: str
    read_only: bool = False


@frozen(kw_only=True)
class Service:
    """A service of a compose file, as it was checked. No variable is left in it."""

    # It holds the files that the service would mount. The main one has its environment's image.
    image: Digest | None = None
    # The keys that need no translation, such as `command` and `environment`.
    settings: dict[str, Any] = Factory(dict)
    # Its networks, each with the names that it has there.
    networks: dict[str, tuple[str, ...]] = Factory(dict)
    # The service whose network it shares instead.
    network_of: str | None = None
    # False if it is on no network but internal ones.
    may_go_out: bool = True
    mounts: tuple[Mount, ...] = ()
    needs: dict[str, Condition] = Factory(dict)
    # Its health check as a command. An empty one turns its image's off.
    ready: tuple[str, ...] | None = None
    ready_seconds: Seconds = 120.0
    cpus: Cpus | None = None
    memory_mb: Positive | None = None

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.networks.values() for name in names))


@frozen(kw_only=True)
class Benchmark:
    """The set of tasks that a corpus was imported from."""

    # Its repository and commit, or the name of its folder or file.
    source: Text
    # How many it has, with those that were refused.
    tasks: Positive
    # By name: why the import refused a task.
    refused: dict[str, str] = Factory(dict)
