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
"""

import json
from collections.abc import Mapping
from pathlib import Path

from attrs import frozen

from harness.digests import sha256
from harness.errors import EvidenceError, InputError
from harness.judge.ruling import Judge
from harness.judge.run_files import RunFiles, UnavailableError
from harness.plans.corpus import parse_corpus
from harness.records.codec import decode, plain
from harness.records.differences import between, flattened
from harness.records.lock import Lock
from harness.records.report import Report
from harness.records.schema import violations
from harness.records.statements import Approval, Seal, Withheld, Withholdable
from harness.store import layout
from harness.store.folder import RunFolder
from harness.trust.approvals import check_binding
from harness.trust.envelopes import Signed, open_envelope
from harness.trust.signers import Signers
from harness.verify import reviews
from harness.verify.replay import Replay
from harness.verify.results import Findings, Verification
from harness.words import counted_noun


@frozen(kw_only=True)
class Policy:
    """The caller says whom to trust. Nothing inside a run can."""

    signers: Signers
    allow_withheld: bool = False
    regrade: bool = False


def policy_for(
    project: layout.Layout, signers: Path | None, *, allow_withheld: bool, regrade: bool = False
) -> Policy:
    if signers is not None and not signers.exists():
        raise InputError(f"--signers {signers}: no such file; check the path")
    trusted = Signers.load(signers or project.signers)
    return Policy(signers=trusted, allow_withheld=allow_withheld, regrade=regrade)


def verify_run(path: Path, policy: Policy) -> Verification:
    folder, found, report = RunFolder(path), Findings(), None
    with found.checking("seal"):
        seal = folder.seal()
        report = _check(folder, seal, policy, found)
    warnings = reviews.read_reviews(folder, policy.signers)[1] if found.ok else ()
    if report and report.run_id != path.name:
        warnings += (f"the folder {path.name} holds the run {report.run_id}",)
    return found.verification(report.run_id if report and found.ok else path.name, report, warnings)


def _check(folder: RunFolder, seal: Signed[Seal], policy: Policy, found: Findings) -> Report | None:
    with found.checking("seal"):  # 1
        found.note("seal", "pass", f"sealed by {seal.signer(policy.signers)}")

    withheld: Mapping[str, str] = {}
    with found.checking("files"):  # 3
        withheld = withheld_blobs(folder, seal, policy.signers)
        _check_files(folder, seal, withheld, policy, found)

    with found.checking("schemas"):  # 5, for the lock; each line is checked as it is read
        lock = folder.lock()
        if seal.predicate.run_id != lock.run_id:
            found.fail("seal", f"{layout.SEAL} is that of another run, {seal.predicate.run_id}")
        approvals = []
        with found.checking("approval"):  # 2; each launch's time is checked with its call
            approvals = folder.approvals()
            _check_approvals(folder, lock, approvals, policy.signers, found)
        if not approvals:
            return None

        judge = Judge(lock, run_files_of(folder, lock, withheld))
        replay = Replay(folder, judge, approvals, set(seal.subjects), found)
        if not replay.run():  # 4 to 9, in one pass over the journals
            return None

        report = judge.report(approvals[-1].predicate.limits, seal.predicate.stopped)
        with found.checking("report"):  # 10
            _check_report(folder, report, found)
        if replay.graded and policy.regrade and found.ok:  # a stranger's grader is never run
            from harness.verify.regrade import regrade

            regrade(folder, judge, found)
        elif replay.graded:
            detail = f"{counted_noun(replay.graded, 'grader result')} on the operator's word"
            found.note("verdicts", "attested", f"{detail}; --regrade runs the graders again")
        return report
    return None


def withheld_blobs(
    folder: RunFolder, seal: Signed[Seal], signers: Signers
) -> Mapping[str, Withholdable]:
    """What an export left out, by digest."""
    if not (folder.path / layout.WITHHELD).exists():
        return {}
    listed = open_envelope(Withheld, folder.read(layout.WITHHELD), layout.WITHHELD)
    listed.signer(signers)
    if listed.subjects != {layout.SEAL: seal.sha256}:
        raise EvidenceError(f"{layout.WITHHELD} belongs to another seal")
    return listed.predicate.blobs


def run_files_of(folder: RunFolder, lock: Lock, withheld: Mapping[str, str]) -> RunFiles:
    def read(digest: str) -> bytes:
        if digest in withheld:
            raise UnavailableError(f"the {withheld[digest]}")
        return folder.blobs.read(digest)

    try:
        cases = parse_corpus(read(lock.corpus_sha256), "the run's corpus")
    except UnavailableError:
        return RunFiles(lock, None, read)
    except InputError as error:
        raise EvidenceError(str(error)) from error
    sources = {file.source for case in cases.values() for file in case.every_file} - {None}
    if not (lock.prompts.keys() <= cases.keys() and sources <= lock.sources.keys()):
        raise EvidenceError(f"{layout.LOCK} does not fit the run's corpus")
    return RunFiles(lock, cases, read)


def _check_files(
    folder: RunFolder,
    seal: Signed[Seal],
    withheld: Mapping[str, str],
    policy: Policy,
    found: Findings,
) -> None:
    problems = folder.differences(
        seal.subjects, {f"{layout.BLOBS}/{digest}" for digest in withheld}
    )
    problems += (
        f"{name} is not named by its digest"
        for name, digest in seal.subjects.items()
        if name.startswith(f"{layout.BLOBS}/") and name != f"{layout.BLOBS}/{digest}"
    )
    if problems:
        more = f" (and {len(problems) - 5} more)" if len(problems) > 5 else ""
        raise EvidenceError("; ".join(problems[:5]) + more)
    present = f"{counted_noun(len(seal.subjects) - len(withheld), 'file')} as sealed"
    if not withheld:
        found.note("files", "pass", present)
        return
    kinds = ", ".join(sorted(set(withheld.values())))
    absent = f"{counted_noun(len(withheld), 'file')} withheld by a signed list ({kinds})"
    if not policy.allow_withheld:
        raise EvidenceError(f"{absent}; pass --allow-withheld to check the rest")
    found.note("files", "not_checked", f"{absent}; the other {present}")


def _check_approvals(
    folder: RunFolder,
    lock: Lock,
    approvals: list[Signed[Approval]],
    signers: Signers,
    found: Findings,
) -> None:
    data, said = folder.read(layout.LOCK), []
    for earlier, approval in zip((None, *approvals), approvals, strict=False):
        check_binding(approval, lock, data, earlier)
        signer, limits = approval.signer(signers), approval.predicate.limits
        said.append(f"approved by {signer}")
        if earlier:
            raised = between(
                flattened(plain(earlier.predicate.limits)), flattened(plain(limits)), ""
            )
            said[-1] = ", ".join([f"extended by {signer}", *(change.change for change in raised)])
    if signer.fingerprint == folder.seal().keyid:
        said.append("self-approved, as the same key sealed it")
    found.note("approval", "pass", f"lock {sha256(data)[:12]}: {'; '.join(said)}")


def _check_report(folder: RunFolder, report: Report, found: Findings) -> None:
    data = folder.read(layout.REPORT)
    stored = decode(Report, data, layout.REPORT)
    for violation in violations(Report, json.loads(data)):
        found.fail("schemas", f"{layout.REPORT}: {violation.json_path}: {violation.message}")
    for difference in between(flattened(plain(stored)), flattened(plain(report)), ""):
        raise EvidenceError(
            f"{layout.REPORT}: {difference.name} is {difference.expected or 'null'}, "
            f"but the rows give {difference.found or 'null'}"
        )
    found.note("report", "pass", f"computed again: the run is {report.status}")
