"""Loading a plan file, and resolving each arm's runtime and provider."""

import re
import tomllib
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from harness.base import ceilings
from harness.base.digests import sha256, sha256_json
from harness.base.errors import InputError
from harness.base.paths import as_text, read_limited, shown
from harness.plans.written import quoted_line, refuse_deep, structure, too_deep
from harness.records.codec import encode, newer_version, plain
from harness.records.plan import ArmPlan, Plan, Provider, Runtime, Scratchpad

# An arm that changes the key on the left does not inherit those on the right.
_BELONG_TO = {
    "adapter": ("executable", "args", "settings", "sha256", "version"),
    "executable": ("sha256", "version"),
    "model": ("models", "served_as"),
    "models": ("model", "served_as"),
    "isolation": ("image", "engine"),
    "url": ("route",),
}


@frozen
class PlanFile:
    """`path` need not exist: `exec` makes its plan in memory. Paths are relative to its folder."""

    path: Path
    raw: bytes
    plan: Plan

    @property
    def name(self) -> str:
        return shown(self.path)

    @property
    def base(self) -> Path:
        return self.path.parent

    def error(self, place: str, problem: str) -> InputError:
        return InputError(f"{self.name}: {place}: {problem}")

    def under_id(self, run_id: str) -> "PlanFile":
        """The same file, for a run with another id."""
        return evolve(self, plan=evolve(self.plan, run_id=run_id))

    def arm(self, name: str) -> ArmPlan:
        return self.plan.arms.get(name, ArmPlan())

    def runtime_of(self, arm: str) -> Runtime:
        changes = self.arm(arm).runtime
        return structure(
            Runtime, _merged(plain(self.plan.runtime), changes), self.name, *self.runtime_place(arm)
        )

    def runtime_place(self, arm: str) -> tuple[str, ...]:
        return ("arms", arm, "runtime") if self.arm(arm).runtime else ("runtime",)

    def scratchpad_of(self, arm: str) -> Scratchpad | None:
        return (self.arm(arm).scratchpad or "shared") if self.plan.team else None

    def provider_of(self, arm: str) -> Provider | None:
        if not (changes := self.arm(arm).provider):
            return self.plan.provider
        merged = _merged(plain(self.plan.provider) or {}, changes)
        return structure(Provider, merged, self.name, "arms", arm, "provider")

    def paths_sha256(self, arm: str) -> str:
        """Of the arm's keys that name paths. A lock holds what lies there, and not the keys."""
        runtime, stated = self.runtime_of(arm), self.arm(arm)
        keys = runtime.executable, runtime.args, stated.tools, stated.artifact
        return sha256_json(plain([*keys, stated.files, stated.remove, stated.mcp]))

    def terms_sha256(self) -> str:
        """Of all that the file says but `served_as`, the one key that an open run may change."""
        document = tomllib.loads(as_text(self.raw, self.name))
        for table in (document, *document.get("arms", {}).values()):
            table["runtime"] = {
                k: v for k, v in table.get("runtime", {}).items() if k != "served_as"
            }
        return sha256_json(plain(document))

    def design_sha256(self) -> str:
        """Of all that the file says but its `run_id`, in its order, since that of arms matters."""
        return sha256(encode(tomllib.loads(as_text(self.raw, self.name)) | {"run_id": None}))


def read_plan(path: Path) -> bytes:
    return read_limited(path, ceilings.PLAN_BYTES)


def load_plan(path: Path) -> PlanFile:
    return parse_plan(path, read_plan(path))


def parse_plan(path: Path, raw: bytes) -> PlanFile:
    name = shown(path)
    text = as_text(raw, name)
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise too_deep(name) from None
    except ValueError as error:
        place = re.search(r"line (\d+), column (\d+)", str(error))
        near = f", near {quoted_line(text, int(place[1]), int(place[2]))}" if place else ""
        raise InputError(f"{name}: {error}{near}; mend the TOML") from error
    if newer := newer_version(document.get("version"), newest=1):
        raise InputError(f"{name}: {newer}")
    refuse_deep(document, name)
    _numbers_as_names(document)
    return PlanFile(path, raw, structure(Plan, plain(document), name))


def with_run_id(raw: bytes, run_id: str) -> bytes:
    """The plan's bytes with another run id, and its comments and layout as they were."""
    import tomlkit

    text = raw.decode()
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    document = tomlkit.parse(text.removeprefix(mark))
    quoted_singly = tomlkit.item(document["run_id"]).as_string().startswith("'")
    document["run_id"] = tomlkit.string(run_id, literal=quoted_singly)
    return (mark + tomlkit.dumps(document)).encode()


def _numbers_as_names(document: dict[str, Any]) -> None:
    """A corpus may number its cases and tiers, and a plan then names them by number."""

    def named(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(named, value))
        if isinstance(value, dict):
            return {key: named(inner) for key, inner in value.items()}
        return str(value) if type(value) is int else value

    document.update({key: named(document[key]) for key in ("cases", "where") if key in document})


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    changed = (key for key in _BELONG_TO if key in changes and changes[key] != base.get(key))
    dropped = {other for key in changed for other in _BELONG_TO[key]}
    merged = {key: value for key, value in base.items() if key not in dropped}
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if both_tables else value
    return merged
