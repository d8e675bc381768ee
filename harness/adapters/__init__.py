"""An adapter describes a launch, and turns a runtime's output into neutral steps."""

from harness.adapters.base import Adapter
from harness.adapters.claude import Claude
from harness.adapters.codex import Codex
from harness.adapters.external import Baseline, Chat, Command, External
from harness.records.plan import AdapterName

ADAPTERS: dict[AdapterName, Adapter] = {
    "codex": Codex(),
    "claude": Claude(),
    "external": External(),
    "command": Command(),
    "baseline": Baseline(),
    "chat": Chat(),
}
