"""Checks 1 to 5: who signed the run, and that its files are the ones that were signed."""

from contextlib import suppress
from itertools import pairwise

from harness.base.digests import sha256
from harness.base.errors import EvidenceError
from harness.base.words import counted_noun
from harness.integrity import layout
from harness.integrity.approvals import check_chain, extension_changes, lapsed
from harness.integrity.chain import link, prev_of, raw_lines
from harness.integrity.results import Finding
from harness.records.fields import FORMAT
from harness.rules.revisions import require_known
from harness.store.references import ReferenceCheck
from harness.verify.parent import stored_seal
from harness.verify.sealed_run import Checking, SealedRun

_MOST_PROBLEMS = 5


def check_seal(run: SealedRun) -> Finding:
    """1. A trusted key signed the list of the run's files."""
    return Finding("pass", f"sealed by {run.seal.signer(run.policy.signers)}")


def check_approval(run: SealedRun) -> Checking:
    """2. A trusted key approved this very lock, and the approval held at every launch."""
    lock, data, signers = run.lock, run.folder.read(layout.LOCK), run.policy.signers
    check_chain(run.approvals, lock, data, signers)
    if run.seal.predicate.run_id != lock.run_id:
        raise EvidenceError(f"{layout.SEAL} is that of another run, {run.seal.predicate.run_id}")
    in_force = 1
    while line := (yield):
        if line.row or not (call := line.call):
            continue
        if call.approval < in_force:
            raise EvidenceError(f"call {call.call} names an approval that was no longer in force")
        in_force = call.approval
        approval = run.approval_of(call)
        if call.served_as and not (
            call.arm in lock.arms and call.served_as == approval.names_for(lock, call.arm)
        ):
            raise EvidenceError(f"call {call.call} accepts names of models that were not approved")
        if problem := lapsed(approval, call.started):
            raise EvidenceError(f"call {call.call} was launched at {call.started}, but {problem}")
    said = [f"approved by {run.approvals[0].signer(signers)}"]
    for earlier, later in pairwise(run.approvals):
        changes = extension_changes(lock, earlier.predicate, later.predicate)
        said.append(
            ", ".join([f"extended by {later.signer(signers)}", *(c.change for c in changes)])
        )
    with suppress(EvidenceError):  # an untrusted seal is the finding of check 1
        if run.approvals[-1].signer(signers).fingerprint == run.seal.signer(signers).fingerprint:
            said.append("self-approved, as the same key sealed it")
    return Finding("pass", f"lock {sha256(data)[:12]}: {'; '.join(said)}")


def check_files(run: SealedRun) -> Checking:
    """3. Every file has its sealed digest, and none is added or missing."""
    sealed, withheld = run.seal.subjects, run.withheld
    problems = run.folder.differences(sealed, {f"{layout.BLOBS}/{digest}" for digest in withheld})
    problems += (
        f"{name} is not named by its digest"
        for name, digest in sealed.items()
        if name.startswith(f"{layout.BLOBS}/") and name != f"{layout.BLOBS}/{digest}"
    )
    if problems:
        more = len(problems) - _MOST_PROBLEMS
        raise EvidenceError(
            "; ".join(problems[:_MOST_PROBLEMS]) + (f" (and {more} more)" if more > 0 else "")
        )
    kinds = ", ".join(sorted(set(withheld.values())))
    absent = f"{counted_noun(len(withheld), 'file')} withheld by a signed list ({kinds})"
    if withheld and not run.policy.allow_withheld:
        raise EvidenceError(f"{absent}; pass --allow-withheld to check the rest")
    references = ReferenceCheck(
        lambda digest: f"{layout.BLOBS}/{digest}" in sealed,
        run.judge.run_files.tree_unless_withheld,
    )
    references.check_inputs(run.lock, run.folder.project())
    if original := run.lock.replicates:
        stored_seal(run, original)
    while line := (yield):
        if line.row:
            references.check_row(line.row)
    present = f"{counted_noun(len(sealed) - len(withheld), 'file')} as sealed"
    return (
        Finding("not_checked", f"{absent}; the other {present}")
        if withheld
        else Finding("pass", present)
    )


def check_chain_of_lines(run: SealedRun) -> Finding:
    """4. Each line of each journal holds the digest of the one before."""
    lines = 0
    for name in layout.JOURNALS:
        prev = run.folder.anchor()
        for number, line in enumerate(raw_lines(run.folder.file(name)), 1):
            where = f"{name}: line {number}"
            if line[-1:] != b"\n" or prev_of(line, where) != prev:
                raise EvidenceError(f"{where} does not follow the one before it")
            prev, lines = link(line), lines + 1
    return Finding("pass", f"{counted_noun(lines, 'line')} in order")


def check_schemas(run: SealedRun) -> Checking:
    """5. Every document and line has its format. Reading one is what checks it."""
    rules = run.judge.lock.rules.values()
    while line := (yield):
        if line.row and line.row.grader_revision:
            require_known([line.row.grader_revision])
    return Finding(
        "pass",
        f"the lock and every line are of format {FORMAT}, with "
        f"{counted_noun(len(rules), 'known rule')}",
    )
