"""A provenance-pinned benchmark harness for coding agents.

The names in `__all__` are the whole public API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from harness.base.errors import BlockedError, EvidenceError, HarnessError, InputError
from harness.base.version import VERSION

if TYPE_CHECKING:
    from harness.api import (
        Approved,
        BuildResult,
        Checkout,
        Frozen,
        Imported,
        Power,
        Preflight,
        Project,
        Replicated,
        Rescored,
        RunResult,
        RunStatus,
        ShownCall,
        Status,
        Verification,
    )

__version__ = VERSION
__all__ = [
    "Approved",
    "BlockedError",
    "BuildResult",
    "Checkout",
    "EvidenceError",
    "Frozen",
    "HarnessError",
    "Imported",
    "InputError",
    "Power",
    "Preflight",
    "Project",
    "Replicated",
    "Rescored",
    "RunResult",
    "RunStatus",
    "ShownCall",
    "Status",
    "Verification",
]


def __getattr__(name: str) -> object:
    # On first use, so that `harness --help` does not wait for the whole package.
    if name in __all__:
        return getattr(import_module("harness.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
