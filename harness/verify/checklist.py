"""The verifier's checklist. The numbers are the same here, in the output and in the docs.

1. seal: a trusted key signed the list of the run's files.
2. approval: a trusted key approved this very lock, and the approval held at every launch.
3. files: every file has its sealed digest, and none is added or missing.
4. chain: each line of each journal holds the digest of the one before.
5. schemas: every document and line has its format.
6. trials: each launch was planned and has one row, and each trial counts once.
7. limits: every cost adds up again, and nothing was launched or forwarded past a limit.
8. reads: each confirmed read follows from its stored digests.
9. verdicts: each outcome, verdict and flag is given again by the judge.
10. report: the tallies are computed again.
11. time: with `[timestamp]`, a trusted authority dated each approval and the seal.

Each check is one function, which returns its finding or raises `EvidenceError`. A check that needs
the journals is a generator: each `yield` gives it the next line, and None after the last. So a run
of any length is read once, and never held in memory.
"""

from collections.abc import Callable
from itertools import chain
from pathlib import Path

from attrs import evolve

from harness.base.errors import EvidenceError
from harness.integrity.envelopes import Signed
from harness.integrity.folder import RunFolder
from harness.integrity.policy import Policy
from harness.integrity.results import Finding, Name, Verification, holds, verification
from harness.records.fields import FORMAT
from harness.records.lock import EarlierRun
from harness.records.report import Report
from harness.records.statements import Seal
from harness.verify.conduct import check_limits, check_trials
from harness.verify.integrity import (
    check_approval,
    check_chain_of_lines,
    check_files,
    check_schemas,
    check_seal,
)
from harness.verify.reviews import read_reviews
from harness.verify.scores import check_reads, check_report, check_verdicts
from harness.verify.sealed_run import Checking, Line, SealedRun, UnreadableError
from harness.verify.times import check_time

_CHECKS: dict[Name, Callable[[SealedRun], Finding | Checking | None]] = {
    "seal": check_seal,
    "approval": check_approval,
    "files": check_files,
    "chain": check_chain_of_lines,
    "schemas": check_schemas,
    "trials": check_trials,
    "limits": check_limits,
    "reads": check_reads,
    "verdicts": check_verdicts,
    "report": check_report,
    "time": check_time,
}
# When one of these fails, the checks that follow the journals have nothing to stand on.
_FOUNDATIONS = ("schemas", "trials")

Findings = dict[str, Finding]


def verify_run(path: Path, policy: Policy) -> Verification:
    folder = RunFolder(path)
    try:
        seal = folder.seal()
    except EvidenceError as error:
        return verification(path.name, {"seal": Finding("fail", str(error))}, None)
    found, report, lineage = _checked(folder, seal, policy)
    del seal  # it lists every file, and regrading needs the memory
    if not (holds(found) and report):
        if policy.regrade and "verdicts" in found:  # a stranger's grader is never run
            found["verdicts"] = found["verdicts"].also(Finding("not_checked", "no grader was run"))
        return verification(path.name, found, report)
    if policy.regrade:
        from harness.grading.regrade import regrade

        found["verdicts"] = found["verdicts"].also(regrade(folder, policy))
    warnings = read_reviews(folder, policy.signers)[1]
    if report.run_id != path.name:
        warnings += (f"the folder {path.name} holds the run {report.run_id}",)
    return evolve(verification(report.run_id, found, report, warnings), lineage=lineage)


def _checked(
    folder: RunFolder, seal: Signed[Seal], policy: Policy
) -> tuple[Findings, Report | None, tuple[EarlierRun, ...] | None]:
    if seal.predicate.version != FORMAT:
        from harness.verify.older import verify_format_1

        return *verify_format_1(folder.path, policy), None
    found = _run_checks(run := SealedRun(folder, seal, policy))
    return (found, run.report, run.lock.lineage) if "report" in found else (found, None, None)


def _run_checks(run: SealedRun) -> Findings:
    found: Findings = {}
    following: dict[Name, Checking] = {}
    for name, check in _CHECKS.items():
        try:
            started = check(run)
        except EvidenceError as error:
            _fail(found, name, error)
            continue
        if isinstance(started, Finding):
            found[name] = started
        elif started:
            following[name] = started
    try:
        # The first None starts each check, and the last one ends it.
        for line in chain([None], run.lines(), [None]):
            if not _advance(following, line, found):
                break
    except EvidenceError as error:
        _fail(found, "schemas", error)
    return found


def _advance(following: dict[Name, Checking], line: Line | None, found: Findings) -> bool:
    """Give a line to each check that is still going. False if none can go on."""
    for name, check in list(following.items()):
        try:
            check.send(line)
        except StopIteration as ended:
            found.setdefault(name, ended.value)
        except EvidenceError as error:
            del following[name]
            _fail(found, name, error)
            if name in _FOUNDATIONS:
                return False
    return True


def _fail(found: Findings, name: Name, error: EvidenceError) -> None:
    failed = error.owner if isinstance(error, UnreadableError) else name
    if failed not in found or found[failed].result != "fail":
        found[failed] = Finding("fail", str(error))
