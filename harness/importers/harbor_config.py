"""A Harbor task's `task.toml`, as far as schema 1.4 goes."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import attrs
import msgspec
from attrs import Factory, frozen

from harness import ceilings
from harness.importers.benchmarks import RefusedError
from harness.paths import as_text, read_limited
from harness.records.fields import Count, Positive, Seconds

_Mode = Literal["public", "no-network", "allowlist"]
_UNITS = {"K": 1 / 1024, "M": 1, "G": 1024}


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
        if not (size := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([KMG])", self.memory.strip().upper())):
            raise RefusedError(f"task.toml: the memory {self.memory!r} is no size such as 2G")
        return max(int(float(size[1]) * _UNITS[size[2]]), 1)


@frozen(kw_only=True)
class _Solution:
    env: dict[str, str] = Factory(dict)


@frozen(kw_only=True)
class Config:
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

    def network_of(self, phase: _Phase) -> _Mode:
        older: _Mode = "no-network" if self.environment.allow_internet is False else "public"
        return phase.network_mode or self.environment.network_mode or older

    def obstacles(self) -> Iterator[str]:
        """What the task asks for that we cannot honour."""
        environment, verifier = self.environment, self.verifier
        modes = map(self.network_of, (self.agent, verifier))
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


def read_config(path: Path) -> tuple[Config, list[str]]:
    """With the keys that this schema does not have."""
    try:
        document = tomllib.loads(as_text(read_limited(path, ceilings.PLAN_BYTES), path.name))
        config = msgspec.convert(document, Config, strict=False)
    except (ValueError, RecursionError) as error:
        raise RefusedError(f"{path.name}: {error}") from error
    return config, list(_unknown_keys(config, document, ""))


def _unknown_keys(record: Any, document: dict[str, Any], prefix: str) -> Iterator[str]:
    known = attrs.fields_dict(type(record))
    for key, value in document.items():
        if key not in known:
            yield prefix + key
        elif attrs.has(type(inner := getattr(record, key))):
            yield from _unknown_keys(inner, value, f"{prefix}{key}.")
