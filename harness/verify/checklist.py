"""The verifier's checklist. The numbers are the same here, in the output and in the docs.

1. seal: a trusted key signed the list of the run's files.
2. approval: a trusted key approved this very lock, and the approval held at every launch.
3. files: every file has its sealed digest, and none is added or missing.
4. chain: each line of each journal holds the digest of the one before.
5. schemas: every document and line has its format.
6. trials: each launch was planned and has one row, and each trial counts once.
7. limits: every cost adds up again, and nothing was launched or forwarded past a limit.
8. reads: each confirmed read follows from its stored digests.
9. verdicts: each outcome, verdict and flag is given again by the rules.
10. report: the tallies are computed again.
11. time: with `[timestamp]`, a trusted authority dated each approval and the seal.

`integrity.checks` makes checks 1 to 4 and 11, and `replay` makes the others.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from attrs import evolve

from harness.base.errors import EvidenceError
from harness.integrity.checks import Sealed, check_integrity
from harness.integrity.findings import Finding, Findings
from harness.records.fields import FORMAT
from harness.records.lock import EarlierRun
from harness.records.report import Report
from harness.store.folder import RunFolder
from harness.verify.policy import Policy
from harness.verify.replay import replay
from harness.verify.results import Verification, holds, verification
from harness.verify.reviews import read_reviews
from harness.verify.sealed_run import SealedRun

# Runs a run's graders again. It gives None if the run has no grader's result.
Regrade = Callable[[RunFolder, Policy], Finding | None]


class Checked(NamedTuple):
    found: Findings
    # The report as it is computed again, if the checks got that far.
    report: Report | None = None
    lineage: tuple[EarlierRun, ...] | None = None


def verify_run(path: Path, policy: Policy, regrade: Regrade | None = None) -> Verification:
    """Nothing is launched, except by `regrade`, which is called only for a run that holds."""
    if policy.regrade and regrade is None:  # FORWARD
        from harness.grading.regrade import regrade  # FORWARD
    folder = RunFolder(path)
    found, report, lineage = check_run(folder, policy, will_regrade=regrade is not None)
    if not (holds(found) and report):
        if regrade and "verdicts" in found:  # a stranger's grader is never run
            found["verdicts"] = found["verdicts"].also(Finding("not_checked", "no grader was run"))
        return verification(path.name, found, report)
    if regrade:
        found["verdicts"] = found["verdicts"].also(regrade(folder, policy))
    _, warnings = read_reviews(folder, policy.signers)
    if report.run_id != path.name:
        warnings += (f"the folder {path.name} holds the run {report.run_id}",)
    return evolve(verification(report.run_id, found, report), warnings=warnings, lineage=lineage)


def check_run(folder: RunFolder, policy: Policy, *, will_regrade: bool = False) -> Checked:
    """Both claims. The seal lists every file, so it is let go before any grader needs memory."""
    try:
        seal = folder.seal()
    except EvidenceError as error:
        return Checked(Findings(seal=Finding("fail", str(error), error.code)))
    if seal.predicate.version != FORMAT:
        from harness.verify.older import verify_format_1  # only an old run loads the frozen reader

        return Checked(*verify_format_1(folder.path, policy, will_regrade=will_regrade))
    sealed = Sealed(folder, seal, policy)
    found = check_integrity(sealed)
    try:
        run = SealedRun(folder, sealed, will_regrade=will_regrade)
    except EvidenceError as error:
        found.fail("schemas", error)
        return Checked(_without_unproven(found))
    if not replay(run, found):
        return Checked(_without_unproven(found))
    return Checked(found, run.report, run.lock.lineage) if "report" in found else Checked(found)


def _without_unproven(found: Findings) -> Findings:
    """Only a whole replay shows that the journal has every launch, and the seal every blob."""
    for name in ("approval", "files"):
        if not found.has_failed(name):
            found.pop(name, None)
    return found
