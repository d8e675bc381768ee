"""Runs that the frozen readers check: format 1, and those of the Go `okf` harness."""

from collections.abc import Mapping
from pathlib import Path

from harness.base import ceilings
from harness.base.paths import read_limited, shown
from harness.integrity import layout
from harness.integrity.envelopes import open_envelope
from harness.integrity.findings import Finding, Findings, Result
from harness.legacy import okf
from harness.legacy.format1 import checklist
from harness.records.codec import encode
from harness.records.formats import load_report
from harness.records.report import Report
from harness.records.statements import Approval, Predicate, Seal, SignerRole, Withheld
from harness.verify.policy import Policy
from harness.verify.results import Verification, verification


def verify_format_1(
    path: Path, policy: Policy, *, will_regrade: bool
) -> tuple[Findings, Report | None]:
    def signer_of(envelope: bytes, name: str, role: SignerRole) -> str:
        kind: type[Predicate] = Seal if role == "seal" else Approval
        if name == layout.WITHHELD:
            kind = Withheld
        return str(open_envelope(kind, envelope, name).signer(policy.signers))

    found, report = checklist.verify(
        path, signer_of, allow_withheld=policy.allow_withheld, attest_graders=not will_regrade
    )
    upgraded = load_report(encode(report), layout.REPORT) if report else None
    return _findings(found.results()), upgraded


def verify_okf(path: Path, corpus: Path | None, *, unsigned: bool) -> Verification:
    if not unsigned or corpus is None:
        problem = "a run of the Go harness has no seal; pass --unsigned and --corpus FILE"
        return verification(path.name, Findings(seal=Finding("fail", problem, "no-seal")), None)
    found, report = okf.verify_okf(path, read_limited(corpus, ceilings.CORPUS_BYTES), shown(corpus))
    return verification(path.name, _findings(found.results()), report)


def _findings(results: Mapping[str, tuple[Result, str]]) -> Findings:
    return Findings({name: Finding(*result) for name, result in results.items()})
