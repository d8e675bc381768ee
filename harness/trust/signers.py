"""`allowed_signers`: the keys that a reader trusts, in the format that OpenSSH and git use."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

from attrs import field, frozen
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from harness.errors import InputError
from harness.paths import as_text, read_limited, shown
from harness.records.statements import SignerRole
from harness.trust.keys import Key, fingerprint, openssh_text

_LINE = re.compile(
    r"""(?P<name>"[^"]*"|\S+)\s+(?:(?P<options>(?:[^\s"]|"[^"]*")+)\s+)??"""
    r"(?P<type>(?:ssh|ecdsa|sk)-\S+)\s+(?P<key>\S+)(?:\s.*)?"
)
_NAMESPACES = re.compile(r'namespaces="([^"]*)"', re.IGNORECASE)


@frozen
class Signer:
    name: str
    public: Ed25519PublicKey = field(eq=False)
    fingerprint: str
    namespaces: tuple[str, ...]

    def may(self, role: SignerRole) -> bool:
        barred = any(fnmatchcase(role, name[1:]) for name in self.namespaces if name[:1] == "!")
        return not barred and any(fnmatchcase(role, name) for name in self.namespaces)

    def line(self) -> str:
        limit = "" if self.namespaces == ("*",) else f' namespaces="{",".join(self.namespaces)}"'
        return f"{self.name}{limit} {openssh_text(self.public)}"

    def __str__(self) -> str:
        return f"{self.name} ({self.fingerprint})"


@frozen
class Signers:
    path: Path
    members: tuple[Signer, ...]

    @classmethod
    def load(cls, path: Path) -> "Signers":
        """A missing file trusts no one."""
        if not path.exists():
            return cls(path, ())
        lines = as_text(read_limited(path, 1_000_000), shown(path)).splitlines()
        parsed = (
            _parse(line.strip(), f"{shown(path)}: line {n}") for n, line in enumerate(lines, 1)
        )
        return cls(path, tuple(signer for signer in parsed if signer))

    def why_not(self, keyid: str, role: SignerRole) -> str | None:
        """Why the key with this fingerprint may not act in this role."""
        lines = [signer for signer in self.members if signer.fingerprint == keyid]
        if any(signer.may(role) for signer in lines):
            return None
        if lines:
            return f"{lines[0]} may not {role}, by its namespaces in {shown(self.path)}"
        if not self.path.exists():
            return f"there is no {shown(self.path)}, so the signer {keyid} is not trusted"
        return f"the signer {keyid} is not in {shown(self.path)}"

    def trust(self, key: Key) -> bool:
        """Add the key unless it is listed. A line that limits its role stays as it is."""
        if any(signer.fingerprint == key.fingerprint for signer in self.members):
            return False
        self.path.parent.mkdir(parents=True, exist_ok=True)
        ends_open = self.path.exists() and self.path.read_bytes()[-1:] not in (b"", b"\n")
        with self.path.open("a", encoding="utf-8") as file:
            file.write(("\n" if ends_open else "") + key.signer_line() + "\n")
        return True


def _parse(line: str, where: str) -> Signer | None:
    if not line or line.startswith("#"):
        return None
    if (match := _LINE.fullmatch(line)) is None:
        raise InputError(f"{where}: expected `NAME ssh-ed25519 AAAA…`, as `harness key` prints it")
    if match["type"] != "ssh-ed25519":
        return None  # the file may be shared with git, whose other keys sign nothing here
    namespaces = _NAMESPACES.fullmatch(match["options"] or 'namespaces="*"')
    if namespaces is None:
        raise InputError(f'{where}: the only supported option is namespaces="…"; remove the others')
    try:
        public = load_ssh_public_key(f"ssh-ed25519 {match['key']}".encode())
    except ValueError as error:
        raise InputError(
            f"{where}: the key is damaged; paste it again from `harness key`"
        ) from error
    assert isinstance(public, Ed25519PublicKey)
    roles = tuple(name.strip() for name in namespaces[1].split(","))
    return Signer(match["name"], public, fingerprint(public), roles)
