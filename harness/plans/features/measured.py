"""All that `[audit]` adds to a plan, whose calls are then measured commands."""

from typing import Any

from harness.plans.features.base import Deal, Feature
from harness.records.lock import Measure
from harness.records.plan import Plan, Terms
from harness.rules.revisions import newest


class Measured(Feature):
    def rules(self, terms: Terms) -> dict[str, str]:
        return {"metrics": newest("metrics")} if terms.audit else {}

    def lock_fields(self, plan: Plan, dealt: Deal) -> dict[str, Any]:
        audit = plan.audit
        return {"measure": Measure(metric=audit.metric, gpu=audit.gpu) if audit else None}
