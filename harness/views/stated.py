"""What the user stated about a measured command. Nothing checks it, so pages keep it apart."""

from harness.analysis.verified import VerifiedRun
from harness.records.plan import Audit


def stated_of(run: VerifiedRun) -> Audit:
    return run.lock.audit or Audit()
