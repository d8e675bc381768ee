"""Whom a verifier trusts, and how far it may go."""

import re
from pathlib import Path

from attrs import evolve, frozen

from harness.base.errors import InputError
from harness.integrity.layout import Layout
from harness.integrity.signers import Signers

_FINGERPRINT = re.compile(r"SHA256:[A-Za-z0-9+/]{43}(?![A-Za-z0-9+/])")


@frozen(kw_only=True)
class Policy:
    """The caller says whom to trust. Nothing inside a run can."""

    signers: Signers
    # The file with the roots of the trusted time authorities.
    roots: Path | None = None
    allow_withheld: bool = False
    regrade: bool = False
    # Where a grader's relative path starts.
    plans: Path = Path("plans")
    # Where set-ups were built.
    environments: Path | None = None


@frozen(kw_only=True)
class Trusted:
    """What a user has named in place of the project's own files."""

    signers: Path | None = None
    fingerprints: tuple[str, ...] = ()
    roots: Path | None = None

    def policy(self, project: Layout, *, allow_withheld: bool, regrade: bool = False) -> Policy:
        for option, path in (("--signers", self.signers), ("--roots", self.roots)):
            if path is not None and not path.exists():
                raise InputError(f"{option} {path}: no such file; check the path")
        return Policy(
            signers=self._keys(project),
            roots=self.roots or (project.roots if project.roots.exists() else None),
            allow_withheld=allow_withheld,
            regrade=regrade,
            plans=project.plans,
            environments=project.environments,
        )

    def _keys(self, project: Layout) -> Signers:
        """Fingerprints narrow a list of keys, as one that came with the run proves nothing."""
        listed = Signers.load(self.signers or project.signers)
        if not self.fingerprints:
            return listed
        named = tuple(map(_fingerprint, self.fingerprints))
        members = tuple(signer for signer in listed.members if signer.fingerprint in named)
        unlisted = set(named) - {signer.fingerprint for signer in members}
        return evolve(listed, members=members, fingerprints=tuple(unlisted), is_narrowed=True)


def _fingerprint(typed: str) -> str:
    """It may be pasted with the name and the brackets that `export` prints."""
    if found := _FINGERPRINT.search(typed):
        return found[0]
    raise InputError(f"--fingerprint {typed!r:.80}: give SHA256: and the 43 characters after it")
