"""An adapter describes a launch, and turns a runtime's output into neutral steps.

Each is one file, which is named as a plan names it and whose `ADAPTER` is the adapter.
"""

import pkgutil
from functools import cache
from importlib import import_module

from harness.adapters.base import Adapter
from harness.errors import EvidenceError
from harness.records.codec import UPGRADE
from harness.records.lock import Lock

_SHARED = ("base", "context", "outside", "shell", "trace")
NAMES = tuple(found.name for found in pkgutil.iter_modules(__path__) if found.name not in _SHARED)


def require_adapters(lock: Lock) -> None:
    for arm in lock.arms.values():
        _require(arm.runtime.adapter)


@cache
def adapter_named(name: str) -> Adapter:
    _require(name)
    adapter: Adapter = import_module(f"{__name__}.{name}").ADAPTER
    return adapter


@cache
def instruction_files() -> frozenset[str]:
    """What any runtime would load from a folder above its room."""
    return frozenset(path for name in NAMES for path in adapter_named(name).inherited_files)


def is_loadable(path: str) -> bool:
    """Whether any runtime would load this file of a room by itself."""
    return any(adapter_named(name).loads(path) for name in NAMES)


def _require(name: str) -> None:
    if name not in NAMES:
        raise EvidenceError(f"this harness does not have the adapter {name!r:.60}; {UPGRADE}")
