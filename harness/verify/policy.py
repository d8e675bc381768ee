"""Whom a verifier trusts, and how far it may go."""

from pathlib import Path

from attrs import frozen

from harness.errors import InputError
from harness.store import layout
from harness.trust.signers import Signers


@frozen(kw_only=True)
class Policy:
    """The caller says whom to trust. Nothing inside a run can."""

    signers: Signers
    allow_withheld: bool = False
    regrade: bool = False
    # Where a grader's relative path starts.
    plans: Path = Path("plans")
    # Where set-ups were built.
    environments: Path | None = None


def policy_for(
    project: layout.Layout, signers: Path | None, *, allow_withheld: bool, regrade: bool = False
) -> Policy:
    if signers is not None and not signers.exists():
        raise InputError(f"--signers {signers}: no such file; check the path")
    trusted = Signers.load(signers or project.signers)
    return Policy(
        signers=trusted,
        allow_withheld=allow_withheld,
        regrade=regrade,
        plans=project.plans,
        environments=project.environments,
    )
