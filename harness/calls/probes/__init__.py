"""Probes watch a call, and each adds one kind of evidence to its observation."""

import pkgutil
from functools import cache

from harness.calls.context import CallContext
from harness.calls.evidence import Evidence
from harness.calls.probes.base import Probe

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
    "harness.calls.probes.scratch:ScratchFolder",
    "harness.calls.probes.measured:Measurements",
)


@cache
def _probe_named(name: str) -> type[Probe]:
    kind: type[Probe] = pkgutil.resolve_name(name)
    return kind


def probes_for(context: CallContext, evidence: Evidence) -> list[Probe]:
    kinds = map(_probe_named, PROBES)
    return [kind(context, evidence) for kind in kinds if kind.is_wanted(context, evidence)]
