"""A provenance-pinned benchmark harness for coding agents.

The names in `__all__` are the whole public API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from harness.base.errors import BlockedError, EvidenceError, HarnessError, InputError
from harness.base.version import VERSION

if TYPE_CHECKING:  # to a type checker, `as` marks a name as public
    from harness.api import Project as Project
    from harness.approval.approving import Approved as Approved
    from harness.approval.locking import BuildResult as BuildResult
    from harness.approval.locking import Frozen as Frozen
    from harness.approval.preflight import Preflight as Preflight
    from harness.exports.checkout import Checkout as Checkout
    from harness.exports.reports import Reports as Reports
    from harness.exports.request import Exported as Exported
    from harness.runner.session import RunResult as RunResult
    from harness.tools.draft import Drafted as Drafted
    from harness.tools.environments.prune import Pruned as Pruned
    from harness.tools.exec import AuditedCommand as AuditedCommand
    from harness.tools.exec import Executed as Executed
    from harness.tools.importers.results import ImportedRun as ImportedRun
    from harness.tools.importers.study import Imported as Imported
    from harness.tools.power import Power as Power
    from harness.tools.rehearse import Rehearsal as Rehearsal
    from harness.tools.replicate import Replicated as Replicated
    from harness.tools.rescore import Rescored as Rescored
    from harness.tools.status import RunStatus as RunStatus
    from harness.tools.status import Status as Status
    from harness.tools.templates import Initialised as Initialised
    from harness.tools.templates import Signer as Signer
    from harness.tools.verifying import Verifications as Verifications
    from harness.tools.vet import Vetted as Vetted
    from harness.verify.checklist import Verification as Verification
    from harness.views.calls import ShownCall as ShownCall
    from harness.views.search import Matches as Matches
    from harness.views.show import CallList as CallList
    from harness.views.show import CallView as CallView

# Each is imported on first use, so that `harness --help` does not wait for the whole package.
_MODULE_OF = {
    "Approved": "harness.approval.approving",
    "AuditedCommand": "harness.tools.exec",
    "BuildResult": "harness.approval.locking",
    "CallList": "harness.views.show",
    "CallView": "harness.views.show",
    "Checkout": "harness.exports.checkout",
    "Drafted": "harness.tools.draft",
    "Executed": "harness.tools.exec",
    "Exported": "harness.exports.request",
    "Frozen": "harness.approval.locking",
    "Imported": "harness.tools.importers.study",
    "ImportedRun": "harness.tools.importers.results",
    "Initialised": "harness.tools.templates",
    "Power": "harness.tools.power",
    "Preflight": "harness.approval.preflight",
    "Project": "harness.api",
    "Pruned": "harness.tools.environments.prune",
    "Rehearsal": "harness.tools.rehearse",
    "Replicated": "harness.tools.replicate",
    "Reports": "harness.exports.reports",
    "Rescored": "harness.tools.rescore",
    "RunResult": "harness.runner.session",
    "RunStatus": "harness.tools.status",
    "Matches": "harness.views.search",
    "ShownCall": "harness.views.calls",
    "Signer": "harness.tools.templates",
    "Status": "harness.tools.status",
    "Verification": "harness.verify.checklist",
    "Verifications": "harness.tools.verifying",
    "Vetted": "harness.tools.vet",
}

__version__ = VERSION
__all__ = ["BlockedError", "EvidenceError", "HarnessError", "InputError"]
__all__ += _MODULE_OF


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)
