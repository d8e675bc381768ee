"""What a rehearsal finds."""

from attrs import frozen


@frozen
class Finding:
    subject: str
    ok: bool
    detail: str
    # The end of what a grader printed, where that explains a fault.
    output: str = ""


@frozen(kw_only=True)
class Rehearsal:
    """It says whether the plumbing works. No real model took part, so it holds no score."""

    findings: tuple[Finding, ...]
    warnings: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return all(finding.ok for finding in self.findings)
