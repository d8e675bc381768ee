"""Probes watch a call, and each adds one kind of evidence to its observation."""

import pkgutil
from functools import cache
from typing import Literal, NamedTuple

from harness.agents.base import Places, Step
from harness.calls.context import CallContext
from harness.calls.evidence import Evidence
from harness.processes.capture import Capture
from harness.processes.jobs import ProcessExit
from harness.records.rows import Cause, Observation
from harness.rooms.snapshots import Contents
from harness.sandbox.base import Session

StreamName = Literal["stdout", "stderr"]


class AgentExit(NamedTuple):
    """What there is to look at once the agent has ended."""

    process: ProcessExit
    stdout: Capture
    # How many steps its stream had.
    steps: int
    places: Places
    session: Session


class Probe:
    """It is made just before the agent starts."""

    def __init__(self, context: CallContext, evidence: Evidence) -> None:
        self.context, self.evidence = context, evidence

    @classmethod
    def is_wanted(cls, context: CallContext, evidence: Evidence) -> bool:
        return True

    def printed(self, stream: StreamName, data: bytes) -> None:
        """Take a piece of the agent's output, with its secrets scrubbed."""

    def step(self, step: Step) -> None:
        """Take a step of the agent's stream."""

    def finish(self, seen: Observation, ended: AgentExit) -> Observation:
        """Add what was seen, once the agent and all its descendants have ended."""
        return seen

    def keep(self, seen: Observation, contents: Contents) -> Observation:
        """Store a part of the room. Raise `RoomError` if that cannot be done."""
        return seen

    def needs_room(self, cause: Cause) -> bool:
        """Whether a call that ended in this way has failed if its room cannot be stored."""
        return False


# They finish in this order, and a later one may build on what an earlier one has added.
PROBES = (
    "harness.calls.probes.agent:Answer",
    "harness.calls.probes.agent:Actions",
    "harness.calls.probes.agent:NamedOutside",
    "harness.calls.probes.agent:Requests",
    "harness.calls.probes.agent:RecordedContext",
    "harness.calls.probes.agent:Treatments",
    "harness.calls.probes.agent:KeptSteps",
    "harness.calls.probes.files:Outputs",
    "harness.calls.probes.files:ScratchFolder",
    "harness.calls.probes.measured:Measurements",
)


@cache
def _probe_named(name: str) -> type[Probe]:
    kind: type[Probe] = pkgutil.resolve_name(name)
    return kind


def probes_for(context: CallContext, evidence: Evidence) -> list[Probe]:
    kinds = map(_probe_named, PROBES)
    return [kind(context, evidence) for kind in kinds if kind.is_wanted(context, evidence)]
