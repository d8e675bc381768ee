"""`replayed-cost-v1`: a call's usage is the parent's, and the parent was charged for it."""

from harness.judge.rules.cost_v1 import CallCosts, Cost, Costs
from harness.records.rows import Call, Charge, Observation


class ReplayedCosts(Costs):
    def of(self, call: Call, seen: Observation, requests: CallCosts | None) -> Cost:
        usage = self.run_files.parent.row(call.call).usage
        return Cost(
            usage,
            requests.cost().charged
            if requests and requests.requests
            else Charge(tokens=0, usd=0.0),
        )

    def seconds(self, seen: Observation) -> float:
        return seen.grading.seconds if seen.grading else 0


RULE = ReplayedCosts
