"""All that `[audit]` adds to a plan, whose calls are then measured commands."""

from typing import Any

from harness.records.lock import Lock, Measure
from harness.records.plan import Plan, Terms
from harness.rules.revisions import newest


def rules(terms: Terms) -> dict[str, str]:
    return {"metrics": newest("metrics")} if terms.audit else {}


def lock_fields(plan: Plan) -> dict[str, Any]:
    audit = plan.audit
    return {"measure": Measure(metric=audit.metric, gpu=audit.gpu) if audit else None}


def needs_question(lock: Lock) -> bool:
    """A measured command may be given nothing to read."""
    return lock.measure is None
