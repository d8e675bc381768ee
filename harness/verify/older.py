"""Runs that the frozen readers check: format 1, and those of the Go `okf` harness."""

from pathlib import Path

from harness.base import ceilings
from harness.base.paths import read_limited, shown
from harness.integrity import layout
from harness.integrity.envelopes import open_envelope
from harness.integrity.policy import Policy
from harness.integrity.results import Finding, Verification, verification
from harness.legacy import okf
from harness.legacy.format1 import checklist
from harness.records.codec import encode
from harness.records.formats import load_report
from harness.records.report import Report
from harness.records.statements import Approval, Seal, SignerRole, Withheld


def verify_format_1(path: Path, policy: Policy) -> tuple[dict[str, Finding], Report | None]:
    def signer_of(envelope: bytes, name: str, role: SignerRole) -> str:
        kind = Withheld if name == layout.WITHHELD else Seal if role == "seal" else Approval
        return str(open_envelope(kind, envelope, name).signer(policy.signers))

    found, report = checklist.verify(
        path, signer_of, allow_withheld=policy.allow_withheld, attest_graders=not policy.regrade
    )
    findings = {name: Finding(*finding) for name, finding in found.results().items()}
    return findings, report and load_report(encode(report), layout.REPORT)


def verify_okf(path: Path, corpus: Path | None, *, unsigned: bool) -> Verification:
    if not unsigned or corpus is None:
        problem = "a run of the Go harness has no seal; pass --unsigned and --corpus FILE"
        return verification(path.name, {"seal": Finding("fail", problem)}, None)
    found, report = okf.verify_okf(path, read_limited(corpus, ceilings.CORPUS_BYTES), shown(corpus))
    return verification(path.name, found.results(), report)
