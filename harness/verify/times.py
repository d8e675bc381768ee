"""Check 11: a third party dated the approval before the first launch, and the seal after it."""

from datetime import datetime

from harness.base.digests import sha256
from harness.base.errors import EvidenceError
from harness.integrity import layout
from harness.integrity.approvals import CLOCK_SKEW
from harness.integrity.results import Finding
from harness.records.codec import decode
from harness.records.rows import Call
from harness.verify.sealed_run import SealedRun


def check_time(run: SealedRun) -> Finding | None:
    """11. A trusted authority dated each approval and the seal. None without `[timestamp]`."""
    if run.lock.timestamp is None:
        return None
    from harness.integrity.tokens import (
        Roots,
        time_of,  # most runs have no need of X.509
    )

    roots = Roots.load(run.policy.roots) if run.policy.roots else None

    def dated(document: bytes, name: str) -> datetime:
        token = run.folder.read(name)
        if name != layout.SEAL_TOKEN and run.seal.subjects.get(name) != sha256(token):
            raise EvidenceError(f"{name} is not the token that was sealed")
        return time_of(token, document, roots, name)

    approved, *extended = (dated(one.raw, layout.token_name(one.name)) for one in run.approvals)
    # Check 4 shows that every line was written after this token. The run's own clock must agree.
    if line := next(run.folder.whole_lines(layout.CALLS), None):
        started = decode(Call, line, layout.CALLS).started
        if started + CLOCK_SKEW < approved:
            raise EvidenceError(f"call 1 was launched {_at(started)}, but approved {_at(approved)}")
    said = [f"the approval {_at(approved)}", *(f"an extension {_at(time)}" for time in extended)]
    lacks = None
    if (run.folder.path / layout.SEAL_TOKEN).exists():
        sealed, stated = dated(run.seal.raw, layout.SEAL_TOKEN), run.seal.predicate.sealed_at
        if sealed + CLOCK_SKEW < stated:
            raise EvidenceError(f"the seal claims {_at(stated)}, but is dated {_at(sealed)}")
        said.append(f"the seal {_at(sealed)}")
    else:
        lacks = Finding("not_checked", "the seal has no token, which `harness seal RUN` gets")
    if roots is None:
        return Finding(
            "not_checked", "no time authority is trusted here; name its root with --roots"
        ).also(lacks)
    return Finding("pass", f"a trusted authority dated {', '.join(said)}").also(lacks)


def _at(time: datetime) -> str:
    return f"at {time:%Y-%m-%d %H:%M:%S %Z}"
