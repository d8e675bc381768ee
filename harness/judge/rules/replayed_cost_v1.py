"""`replayed-cost-v1`: a call's usage is the parent's, and the parent was charged for it."""

from harness.judge.rules.cost_v1 import Cost, Costs, RequestCosts
from harness.records.rows import Call, Charge, Observation


class ReplayedCosts(Costs):
    def of_agent(self, call: Call, seen: Observation, requests: RequestCosts | None) -> Cost:
        return Cost(self.run_files.parent.row(call.call).usage, Charge(tokens=0, usd=0.0))

    def seconds(self, seen: Observation) -> float:
        return seen.grading.seconds if seen.grading else 0


RULE = ReplayedCosts
