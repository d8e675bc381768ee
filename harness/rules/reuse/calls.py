"""The `reused-` revisions, under which a reused call keeps its own time and usage."""

from attrs import evolve

from harness.records.lock import Lock
from harness.records.rows import Call, Charge, Observation, Row, Usage
from harness.rules.calls.causes import VOID
from harness.rules.calls.cost import Cost, RequestCosts
from harness.rules.calls.outcome import CallOutcome
from harness.rules.calls.prices import dollars_if_all_short, money, price_of
from harness.rules.stored_work import CostsOfStoredWork, OutcomesOfStoredWork


class ReusedOutcomes(OutcomesOfStoredWork):
    """`reused-outcome-v1`: as `outcome-v2`, but this run's clock does not limit a reused call."""

    def of(
        self, call: Call, seen: Observation, usage: Usage | None
    ) -> tuple[CallOutcome, str | None]:
        return super().of(self._with_its_own_time(call), seen, usage)

    def enter(self, call: Call, row: Row) -> None:
        super().enter(self._with_its_own_time(call), row)

    def _with_its_own_time(self, call: Call) -> Call:
        if not call.is_reused:
            return call
        return evolve(call, seconds_allowed=self.lock.seconds_for(call.case, call.arm))


class ReusedCosts(CostsOfStoredWork):
    """`reused-cost-v1`: as `cost-v2`, but an earlier run was charged for a reused call."""

    def of_agent(self, call: Call, seen: Observation, requests: RequestCosts | None) -> Cost:
        # Requests would be those of an agent that was launched after all.
        if call.origin is None or (requests and requests.requests):
            return super().of_agent(call, seen, requests)
        earlier = self.run_files.reused[str(call.origin.seal)]
        usage = self._at_this_price(earlier.row(call.origin.call), earlier.lock)
        if seen.ending.cause in VOID and not seen.agent_ending:  # it will be taken again
            usage = Usage(input_tokens=0, cached_tokens=0, output_tokens=0, usd=0.0)
        return Cost(usage, Charge(tokens=0, usd=0.0))

    def _at_this_price(self, was: Row, old: Lock) -> Usage | None:
        """Otherwise a change of price would look like a difference between arms.

        A row does not say how its cache was written, so its dollars are scaled and not billed anew.
        """
        usage, model = was.usage, was.model.requested
        now, then = price_of(self.lock.prices, model), price_of(old.prices, model)
        if usage is None or usage.usd is None or now is None or now == then:
            return usage
        before = dollars_if_all_short(usage, then) if then else 0
        after = dollars_if_all_short(usage, now)
        return evolve(usage, usd=money(usage.usd * after / before if before else after))

    def seconds(self, call: Call, seen: Observation) -> float:
        return 0 if call.is_reused else super().seconds(call, seen)
