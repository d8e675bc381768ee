"""The ten checks of a format 1 run, as release one made them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.base.digests import sha256
from harness.base.errors import EvidenceError
from harness.legacy.format1.corpus import RunFiles, UnavailableError, parse_corpus
from harness.legacy.format1.fields import counted_noun, decode, plain
from harness.legacy.format1.findings import Findings, changes
from harness.legacy.format1.folder import BLOBS, LOCK, REPORT, SEAL, WITHHELD, RunFolder
from harness.legacy.format1.judge import Judge
from harness.legacy.format1.lock import Lock
from harness.legacy.format1.replay import Replay
from harness.legacy.format1.rows import Report
from harness.legacy.format1.statements import (
    Approval,
    Seal,
    Signed,
    SignerOf,
    Withheld,
    Withholdable,
    check_binding,
    open_envelope,
)


def verify(
    path: Path, signer_of: SignerOf, *, allow_withheld: bool, attest_graders: bool
) -> tuple[Findings, Any]:
    """What was found, and the report as it is computed again, if the checks got that far."""
    folder, found = RunFolder(path), Findings()
    seal, sealer = folder.seal(), None
    with found.checking("seal"):  # 1
        sealer = seal.signer(signer_of)
        found.note("seal", "pass", f"sealed by {sealer}")

    withheld: Mapping[str, str] = {}
    with found.checking("files"):  # 3
        withheld = _withheld_blobs(folder, seal, signer_of)
        _check_files(folder, seal, withheld, allow_withheld, found)

    with found.checking("schemas"):  # 5, for the lock; each line is checked as it is read
        lock = folder.lock()
        if seal.predicate.run_id != lock.run_id:
            found.fail("seal", f"{SEAL} is that of another run, {seal.predicate.run_id}")
        approvals = []
        with found.checking("approval"):  # 2; each launch's time is checked with its call
            approvals = folder.approvals()
            _check_approvals(folder, lock, approvals, signer_of, sealer, found)
        if not approvals:
            return found, None

        judge = Judge(lock, run_files_of(folder, lock, withheld))
        replay = Replay(folder, judge, approvals, set(seal.subjects), found)
        if not replay.run():  # 4 to 9, in one pass over the journals
            return found, None
        if replay.graded and attest_graders:
            detail = f"{counted_noun(replay.graded, 'grader result')} on the operator's word"
            found.note("verdicts", "attested", f"{detail}; --regrade runs the graders again")

        report = judge.report(approvals[-1].predicate.limits, seal.predicate.stopped)
        with found.checking("report"):  # 10
            _check_report(folder, report, found)
        return found, plain(report)
    return found, None


def _withheld_blobs(
    folder: RunFolder, seal: Signed[Seal], signer_of: SignerOf
) -> Mapping[str, Withholdable]:
    """What an export left out, by digest."""
    if not (folder.path / WITHHELD).exists():
        return {}
    listed = open_envelope(Withheld, folder.read(WITHHELD), WITHHELD)
    listed.signer(signer_of)
    if listed.subjects != {SEAL: seal.sha256}:
        raise EvidenceError(f"{WITHHELD} belongs to another seal")
    return listed.predicate.blobs


def run_files_of(folder: RunFolder, lock: Lock, withheld: Mapping[str, str]) -> RunFiles:
    def read(digest: str) -> bytes:
        if digest in withheld:
            raise UnavailableError(f"the {withheld[digest]}")
        return folder.blob(digest)

    try:
        cases = parse_corpus(read(lock.corpus_sha256))
    except UnavailableError:
        return RunFiles(lock, None, read)
    sources = {file.source for case in cases.values() for file in case.every_file} - {None}
    if not (lock.prompts.keys() <= cases.keys() and sources <= lock.sources.keys()):
        raise EvidenceError(f"{LOCK} does not fit the run's corpus")
    return RunFiles(lock, cases, read)


def _check_files(
    folder: RunFolder,
    seal: Signed[Seal],
    withheld: Mapping[str, str],
    allow_withheld: bool,
    found: Findings,
) -> None:
    problems = folder.differences(seal.subjects, {f"{BLOBS}/{digest}" for digest in withheld})
    problems += (
        f"{name} is not named by its digest"
        for name, digest in seal.subjects.items()
        if name.startswith(f"{BLOBS}/") and name != f"{BLOBS}/{digest}"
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
    if not allow_withheld:
        raise EvidenceError(f"{absent}; pass --allow-withheld to check the rest")
    found.note("files", "not_checked", f"{absent}; the other {present}")


def _check_approvals(
    folder: RunFolder,
    lock: Lock,
    approvals: list[Signed[Approval]],
    signer_of: SignerOf,
    sealer: str | None,
    found: Findings,
) -> None:
    data, said = folder.read(LOCK), []
    for earlier, approval in zip((None, *approvals), approvals, strict=False):
        check_binding(approval, lock, data, earlier)
        signer, limits = approval.signer(signer_of), approval.predicate.limits
        said.append(f"approved by {signer}")
        if earlier:
            raised = changes(plain(earlier.predicate.limits), plain(limits))
            said[-1] = ", ".join(
                [f"extended by {signer}", *(f"{name}: {old} -> {new}" for name, old, new in raised)]
            )
    if signer == sealer:
        said.append("self-approved, as the same key sealed it")
    found.note("approval", "pass", f"lock {sha256(data)[:12]}: {'; '.join(said)}")


def _check_report(folder: RunFolder, report: Report, found: Findings) -> None:
    stored = decode(Report, folder.read(REPORT), REPORT)
    for name, said, due in changes(plain(stored), plain(report)):
        raise EvidenceError(f"{REPORT}: {name} is {said}, but the rows give {due}")
    found.note("report", "pass", f"computed again: the run is {report.status}")
