"""`import harbor`: Harbor's tasks as cases, each in a live container."""

import os
import re
import shutil
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import attrs
import msgspec
from attrs import Factory, evolve, frozen

from harness.base import ceilings
from harness.base.errors import InputError
from harness.base.paths import as_text, read_limited, shown
from harness.base.words import counted_noun, some
from harness.integrity.layout import is_litter
from harness.records.corpus import Case, Expected, File, Grader
from harness.records.fields import Count, Positive, Seconds
from harness.records.plan import EnvironmentPlan, Live, Party
from harness.rooms.environments import wanted_secret
from harness.tools.importers.study import Benchmark, DropError, Imported, NewStudy

_CONFIG, _INSTRUCTION, _DOCKERFILE = "task.toml", "instruction.md", "environment/Dockerfile"
_TEST, _SOLVE = "tests/test.sh", "solution/solve.sh"
_PARTS = (_CONFIG, _INSTRUCTION, "environment", "tests", "solution")
_CANARIES = re.compile(
    r"\A(?:[ \t]*(?:<!--.*canary.*-->[ \t]*|#.*canary.*)(?:\n|\Z))*", re.IGNORECASE
)
_MADE_ON_WINDOWS = re.compile(rb"\xef\xbb\xbf|.*\r\n")
_VERIFIER_SECONDS = 600.0
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}
_PARTIES: tuple[Party, ...] = ("agent", "grader")

_Mode = Literal["public", "no-network", "allowlist"]


@frozen(kw_only=True)
class _Phase:
    timeout_sec: Seconds | None = None
    user: str | int | None = None
    network_mode: _Mode | None = None
    allowed_hosts: Any = None

    @property
    def account(self) -> str | None:
        return None if self.user in (None, "") else str(self.user)


@frozen(kw_only=True)
class _Verifier(_Phase):
    env: dict[str, str] = Factory(dict)
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Any = None
    collect: Any = None


@frozen(kw_only=True)
class _Healthcheck:
    command: str
    interval_sec: float = 5.0
    timeout_sec: float = 30.0
    start_period_sec: float = 0.0
    start_interval_sec: float = 5.0
    retries: int = 3

    @property
    def seconds(self) -> float:
        """The longest that Harbor would wait."""
        longest = self.start_period_sec + self.retries * (self.interval_sec + self.timeout_sec)
        return min(max(1.0, longest), 1e9)


@frozen(kw_only=True)
class _Environment:
    docker_image: str | None = None
    build_timeout_sec: Seconds = 600.0
    os: str = "linux"
    cpus: Annotated[float, msgspec.Meta(gt=0, le=1e6)] | None = None
    memory_mb: Positive | None = None
    memory: str | None = None
    storage_mb: Any = None
    storage: Any = None
    gpus: Count | None = None
    gpu_types: Any = None
    tpu: Any = None
    mcp_servers: Any = None
    env: dict[str, str] = Factory(dict)
    skills_dir: str | None = None
    healthcheck: _Healthcheck | None = None
    workdir: str | None = None
    network_mode: _Mode | None = None
    allowed_hosts: Any = None
    allow_internet: bool | None = None

    @property
    def megabytes(self) -> int | None:
        if self.memory_mb or self.memory is None:
            return self.memory_mb
        size = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([KMG])", self.memory.strip().upper())
        if size is None:
            raise DropError(f"task.toml: the memory {self.memory!r} is no size such as 2G")
        return max(int(float(size[1]) * _MEGABYTES[size[2]]), 1)


@frozen(kw_only=True)
class _Solution:
    env: dict[str, str] = Factory(dict)


@frozen(kw_only=True)
class _Config:
    """A task's `task.toml`, as far as Harbor's schema 1.4 goes."""

    schema_version: str | float | None = None
    version: str | float | None = None
    task: dict[str, Any] = Factory(dict)
    metadata: dict[str, Any] = Factory(dict)
    source: Any = None
    agent: _Phase = Factory(_Phase)
    verifier: _Verifier = Factory(_Verifier)
    environment: _Environment = Factory(_Environment)
    solution: _Solution = Factory(_Solution)
    steps: Any = None
    multi_step_reward_strategy: Any = None
    artifacts: Any = None

    def network_of(self, who: Party) -> _Mode:
        phase = self.agent if who == "agent" else self.verifier
        older: _Mode = "no-network" if self.environment.allow_internet is False else "public"
        return phase.network_mode or self.environment.network_mode or older

    def obstacles(self) -> Iterator[str]:
        """What the task asks for that we cannot honour."""
        environment, verifier = self.environment, self.verifier
        modes = map(self.network_of, _PARTIES)
        version = str(self.schema_version or self.version or 1)
        asked = {
            f"the schema {version}": version.partition(".")[0] != "1",
            "several steps": self.steps,
            "a separate container for its verifier": verifier.environment is not None
            or verifier.environment_mode == "separate",
            "commands that collect artifacts before its verifier": verifier.collect,
            "MCP servers": environment.mcp_servers,
            "a GPU or a TPU": environment.gpus or environment.tpu,
            f"the operating system {environment.os}": environment.os.lower() != "linux",
            "a network with an allowlist": "allowlist" in modes,
        }
        return (what for what, is_asked in asked.items() if is_asked)


def _read_config(path: Path) -> tuple[_Config, list[str]]:
    """The task's settings, and the keys in its file that the schema does not have."""
    try:
        document = tomllib.loads(as_text(read_limited(path, ceilings.SETTINGS_BYTES), path.name))
        config = msgspec.convert(document, _Config, strict=False)
    except (ValueError, RecursionError) as error:
        raise DropError(f"{path.name}: {error}") from error
    return config, list(_unknown_keys(config, document, ""))


def _unknown_keys(record: Any, document: dict[str, Any], prefix: str) -> Iterator[str]:
    known = attrs.fields_dict(type(record))
    for key, value in document.items():
        if key not in known:
            yield prefix + key
        elif attrs.has(type(getattr(record, key))):
            yield from _unknown_keys(getattr(record, key), value, f"{prefix}{key}.")


def import_harbor(study: NewStudy, folders: Sequence[Path], network: Sequence[str]) -> Imported:
    benchmark, configs = Benchmark(study, network), {}
    # Each remark, with the tasks that it is about.
    remarks: dict[str, list[str]] = defaultdict(list)
    for task in dict.fromkeys(task for folder in folders for task in _tasks_in(folder)):
        try:
            name, config, unknown_keys = _take(task, benchmark)
        except (DropError, InputError) as error:
            study.drop(shown(task), error)
            continue
        configs[name] = config
        for remark in dict.fromkeys(_remarks(task, config, unknown_keys)):
            remarks[remark].append(name)
    for who in _PARTIES:
        online = [name for name, config in configs.items() if config.network_of(who) == "public"]
        if online and who not in network:
            remark = f"the {who} would have the network under Harbor, and has none here; "
            remarks[f"{remark}to give it, set {who} = true under [network]"] = online
    warnings = [
        f"in {counted_noun(len(names), 'task')} ({some(names)}), {remark}"
        for remark, names in remarks.items()
    ]
    return benchmark.write("", warnings)


def _tasks_in(folder: Path) -> list[Path]:
    """A folder that has only a part of a task is one too, so that it is refused by name."""
    if not folder.is_dir():
        raise InputError(
            f"{shown(folder)} is no folder; name a task's, or a folder of tasks", code="no-folder"
        )
    found = []
    for place, inner, _ in os.walk(folder):
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        linked = [Path(place, name) for name in inner if os.path.islink(f"{place}/{name}")]
        if _is_task(Path(place)):
            found.append(Path(place))
            inner.clear()
        else:
            found += filter(_is_task, linked)
    if not found:
        raise InputError(
            f"{shown(folder)} holds no task, which is a folder with a {_CONFIG}", code="no-task"
        )
    return found


def _is_task(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in (_CONFIG, _INSTRUCTION))


def _take(task: Path, benchmark: Benchmark) -> tuple[str, _Config, list[str]]:
    """Add a task to the benchmark. Return its name, its settings, and their unknown keys."""
    _refuse_unsafe_files(task)
    if not (task / _CONFIG).exists():
        raise DropError(f"it has no {_CONFIG}")
    config, unknown_keys = _read_config(task / _CONFIG)
    _refuse_unrunnable(task, config)
    name = str(config.task.get("name") or task.name)
    place = benchmark.place_for(name)
    case = _case(task, config, name, place)
    benchmark.keep(case, _environment(config, place), partial(_copy, task))
    return name, config, unknown_keys


def _refuse_unsafe_files(task: Path) -> None:
    """A stranger's link must not bring a file of the user's into a run."""
    inside, size = task.resolve(), 0
    for path in (found for part in _PARTS for found in (task / part, *(task / part).rglob("*"))):
        name = path.relative_to(task)
        spelt = os.fsencode(name).decode(errors="backslashreplace")
        if spelt != str(name):
            raise DropError(f"the name {spelt} is not UTF-8")
        if path.is_symlink():
            target = Path(os.path.realpath(path))
            is_copied = any(target.is_relative_to(inside / part) for part in _PARTS)
            if not is_copied or path.readlink().is_absolute():
                raise DropError(f"{name} is a link that leads out of the task")
        elif path.is_file():
            if name.parts[0] != "environment":
                size += path.stat().st_size
            if not os.access(path, os.R_OK):
                raise DropError(f"{name} cannot be read")
        elif path.exists() and not path.is_dir():
            raise DropError(f"{name} is neither a file nor a folder")
    if size > ceilings.ROOM_BYTES:
        raise DropError(f"its tests and solution are over {ceilings.ROOM_BYTES // ceilings.MB} MB")


def _refuse_unrunnable(task: Path, config: _Config) -> None:
    obstacles = list(config.obstacles())
    if compose := next((task / "environment").glob("*compose.y*ml"), None):
        obstacles.append(f"a second service, or other settings, in {compose.name}")
    if obstacles:
        raise DropError(f"it asks for {', and for '.join(obstacles)}, which we cannot honour")
    needed = [_INSTRUCTION, _TEST]
    if not config.environment.docker_image:
        needed.append(_DOCKERFILE)
    for name in needed:
        if not (task / name).is_file():
            raise DropError(f"it has no {name}")
    for name in (_TEST, _SOLVE):
        if (task / name).is_file() and _MADE_ON_WINDOWS.match((task / name).read_bytes()):
            raise DropError(
                f"{name} has Windows line endings or a byte-order mark, so no shell could run it"
            )


def _script(name: str) -> tuple[str, ...]:
    """Harbor starts a script through bash, which also runs one that has no #! line."""
    return "bash", "-c", f"chmod +x /{name} && /{name}"


def _case(task: Path, config: _Config, name: str, place: str) -> Case:
    written = as_text(read_limited(task / _INSTRUCTION, ceilings.KEPT_BYTES), _INSTRUCTION)
    question = _CANARIES.sub("", re.sub(r"\r\n?", "\n", written)).strip()
    if not question:
        raise DropError(f"its {_INSTRUCTION} is empty")
    grader = Grader(
        command=_script(_TEST),
        files=(File(path=".", source=f"{place}/tests"),),
        seconds=config.verifier.timeout_sec or _VERIFIER_SECONDS,
        env=config.verifier.env,
        user=config.verifier.account,
        reward=True,
    )
    if (task / _SOLVE).is_file():
        grader = evolve(
            grader,
            solution=(File(path=".", source=f"{place}/solution"),),
            solution_command=_script(_SOLVE),
            solution_env={"DEBIAN_FRONTEND": "noninteractive"} | config.solution.env,
        )
    # With an image and no Dockerfile, Harbor puts that folder's files in the working folder.
    has_files = any((task / "environment").glob("*")) and not (task / _DOCKERFILE).exists()
    category, tier = (config.metadata.get(key) for key in ("category", "difficulty"))
    return Case(
        id=name,
        question=question,
        origin=place,
        environment=name,
        seconds=config.agent.timeout_sec,
        files=(File(path=".", source=f"{place}/environment"),) if has_files else (),
        expected=Expected(grader=grader),
        category=category if isinstance(category, str) else None,
        tier=tier if isinstance(tier, str) else None,
    )


def _environment(config: _Config, place: str) -> EnvironmentPlan:
    stated = config.environment
    container = Live(
        user=config.agent.account,
        cpus=stated.cpus,
        memory_mb=stated.megabytes,
        skills=stated.skills_dir or None,
        offline=tuple(who for who in _PARTIES if config.network_of(who) != "public"),
    )
    if check := stated.healthcheck:
        container = evolve(container, ready=check.command or None, ready_seconds=check.seconds)
    return EnvironmentPlan(
        env=stated.env,
        image=stated.docker_image or None,
        dockerfile=None if stated.docker_image else f"../corpus/{place}/{_DOCKERFILE}",
        workdir=stated.workdir or None,
        build_seconds=None if stated.docker_image else stated.build_timeout_sec,
        live=container,
    )


def _copy(task: Path, target: Path) -> None:
    def not_of_the_task(folder: str, names: list[str]) -> set[str]:
        return set(names) - set(_PARTS) if folder == str(task) else set()

    shutil.copytree(task, target, symlinks=True, ignore=not_of_the_task)


def _remarks(task: Path, config: _Config, unknown_keys: Sequence[str]) -> Iterator[str]:
    """Where the task will run otherwise than under Harbor."""
    for key in unknown_keys:
        yield f"the key {key} is unknown, and is ignored"
    tables = config.environment.env, config.verifier.env, config.solution.env
    wanted = (wanted_secret(value) for table in tables for value in table.values())
    for name, default in filter(None, wanted):
        instead = "stays unset" if default is None else f"is {default!r}"
        yield (
            f"Harbor would take {name} from your variables, and here it {instead}; to give "
            "yours, name it in runtime.secrets, and keep the provider's key in another variable"
        )
    if not config.agent.timeout_sec:
        yield "Harbor would give the agent unlimited time, and here it has limits.seconds_per_call"
    if not config.environment.megabytes:
        yield "Harbor would not limit the memory, and here runtime.memory_mb does"
    graded = (path for part in ("tests", "solution") for path in (task / part).rglob("*"))
    if any(is_litter(path.name) or path.name == "__pycache__" for path in graded):
        yield "__pycache__ and the files that a file manager leaves do not reach the grader"
    if config.environment.storage_mb or config.environment.storage:
        yield "the limit on storage is not enforced"
    if config.artifacts:
        yield "the artifacts are not collected; a run keeps what changed in the working folder"
    if any(next((task / part).rglob(".harborignore"), None) for part in ("tests", "solution")):
        yield ".harborignore is not applied, so the grader gets every file"
    if not (task / _SOLVE).is_file():
        yield "there is no solution, so `rehearse` cannot show that a pass is possible"
