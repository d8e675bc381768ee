"""A provenance-pinned benchmark harness for coding agents.

The names in `__all__` are the whole public API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from harness.base.errors import BlockedError, EvidenceError, HarnessError, InputError
from harness.base.version import VERSION

if TYPE_CHECKING:
    from harness.api import Project
    from harness.approval.approving import Approved
    from harness.approval.locking import BuildResult, Frozen
    from harness.approval.preflight import Preflight
    from harness.exports.checkout import Checkout
    from harness.exports.reports import Reports
    from harness.exports.request import Exported
    from harness.runner.session import RunResult
    from harness.tools.exec import AuditedCommand, Executed
    from harness.tools.importers.study import Imported
    from harness.tools.power import Power
    from harness.tools.rehearse import Rehearsal
    from harness.tools.replicate import Replicated
    from harness.tools.rescore.rescoring import Rescored
    from harness.tools.status import RunStatus, Status
    from harness.tools.templates import Initialised, Signer
    from harness.tools.verifying import Verifications
    from harness.verify.checklist import Verification
    from harness.views.calls import ShownCall
    from harness.views.show import CallList, CallView

# Each is imported on first use, so that `harness --help` does not wait for the whole package.
_MODULE_OF = {
    "Approved": "harness.approval.approving",
    "AuditedCommand": "harness.tools.exec",
    "BuildResult": "harness.approval.locking",
    "CallList": "harness.views.show",
    "CallView": "harness.views.show",
    "Checkout": "harness.exports.checkout",
    "Executed": "harness.tools.exec",
    "Exported": "harness.exports.request",
    "Frozen": "harness.approval.locking",
    "Imported": "harness.tools.importers.study",
    "Initialised": "harness.tools.templates",
    "Power": "harness.tools.power",
    "Preflight": "harness.approval.preflight",
    "Project": "harness.api",
    "Rehearsal": "harness.tools.rehearse",
    "Replicated": "harness.tools.replicate",
    "Reports": "harness.exports.reports",
    "Rescored": "harness.tools.rescore.rescoring",
    "RunResult": "harness.runner.session",
    "RunStatus": "harness.tools.status",
    "ShownCall": "harness.views.calls",
    "Signer": "harness.tools.templates",
    "Status": "harness.tools.status",
    "Verification": "harness.verify.checklist",
    "Verifications": "harness.tools.verifying",
}

__version__ = VERSION
__all__ = [
    "Approved",
    "AuditedCommand",
    "BlockedError",
    "BuildResult",
    "CallList",
    "CallView",
    "Checkout",
    "EvidenceError",
    "Executed",
    "Exported",
    "Frozen",
    "HarnessError",
    "Imported",
    "Initialised",
    "InputError",
    "Power",
    "Preflight",
    "Project",
    "Rehearsal",
    "Replicated",
    "Reports",
    "Rescored",
    "RunResult",
    "RunStatus",
    "ShownCall",
    "Signer",
    "Status",
    "Verification",
    "Verifications",
]


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)
