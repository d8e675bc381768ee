"""`replayed-tally-v1`: new scores do not make good a limit that the parent passed."""

from harness.judge.rules.tally_v1 import Tally
from harness.judge.spend import Spend, Totals
from harness.records.plan import RunLimits
from harness.records.rows import Row


class ReplayedTally(Tally):
    def why_uncounted(self, row: Row) -> str | None:
        if row.is_failed_submission and self.run_files.parent.row(row.call).counted:
            return "this submission now fails, and the agent was never given the next"
        return super().why_uncounted(row)

    def limits_passed(self, totals: Totals, limits: RunLimits) -> list[str]:
        report = self.run_files.parent.report
        spent, theirs = report.spent, report.limits
        kept = not (
            Spend.of(spent.tokens, spent.usd).over(theirs)
            or spent.seconds > theirs.seconds
            or (theirs.metered and spent.tokens is None)
            or (theirs.usd_cap is not None and spent.usd is None and spent.calls)
        )
        inherited = [] if kept else [f"{report.run_id} cannot show that it kept to its limits"]
        return [*inherited, *super().limits_passed(totals, limits)]


RULE = ReplayedTally
