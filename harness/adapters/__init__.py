"""An adapter describes a launch, and turns a runtime's output into neutral steps.

Each is one file or package, which is named as a plan names it and whose `ADAPTER` is the adapter.
"""

import pkgutil
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Literal

from harness.adapters.guides import SKILL_FILE
from harness.errors import EvidenceError
from harness.judge.globs import Globs
from harness.records.codec import UPGRADE
from harness.records.lock import Lock

if TYPE_CHECKING:
    from harness.adapters.base import Adapter

_SHARED = (
    *("base", "context", "delivery", "guides", "listings"),
    *("outside", "shell", "steps", "trace", "uses"),
)
_GUIDES_OF_OTHER_AGENTS = (
    *("AGENT.md", "GEMINI.md", "copilot-instructions.md"),
    *(".cursorrules", ".windsurfrules", ".clinerules"),
)
NAMES = tuple(found.name for found in pkgutil.iter_modules(__path__) if found.name not in _SHARED)


def require_adapters(lock: Lock) -> None:
    for arm in lock.arms.values():
        _require(arm.runtime.adapter)


@cache
def adapter_named(name: str) -> "Adapter":
    _require(name)
    adapter: Adapter = import_module(f"{__name__}.{name}").ADAPTER
    return adapter


@cache
def instruction_files() -> frozenset[str]:
    """What any runtime would load from a folder above its room."""
    return frozenset(path for name in NAMES for path in adapter_named(name).inherited_files)


def kind_of(path: str) -> Literal["guide", "skill"] | None:
    """What a file was meant to be, even where no runtime would find it."""
    name = path.rpartition("/")[2].lower()
    if name == SKILL_FILE.lower():
        return "skill"
    is_guide = name in _guide_names() or (name.endswith(".md") and _loadable().match(path))
    return "guide" if is_guide else None


def may_be_loaded(path: str) -> bool:
    return kind_of(path) is not None or _loadable().match(path)


@cache
def _guide_names() -> frozenset[str]:
    paths = (*instruction_files(), *_GUIDES_OF_OTHER_AGENTS)
    return frozenset(path.rpartition("/")[2].lower() for path in paths)


@cache
def _loadable() -> Globs:
    every = (globs for name in NAMES for globs in adapter_named(name).loadable.values())
    return Globs(dict.fromkeys(pattern for globs in every for pattern in globs.patterns))


def _require(name: str) -> None:
    if name not in NAMES:
        raise EvidenceError(f"this harness does not have the adapter {name!r:.60}; {UPGRADE}")
