"""The user's OpenSSH Ed25519 key."""

import getpass
import hmac
import os
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from harness.errors import InputError
from harness.paths import read_limited, user_folder
from harness.trust.signers import fingerprint, openssh_text


def usual_key_path() -> Path | None:
    if chosen := os.environ.get("HARNESS_KEY"):
        return Path(os.path.expanduser(chosen))
    folder = user_folder(platformdirs.user_config_path)
    return folder and folder / "signing_key"


def key_path(given: Path | None) -> Path:
    if path := Path(os.path.expanduser(given)) if given else usual_key_path():
        return path
    raise InputError("this user has no home folder for a signing key; set HOME or HARNESS_KEY")


class Key:
    def __init__(self, private: Ed25519PrivateKey) -> None:
        self._private = private
        self.public = private.public_key()
        self.fingerprint = fingerprint(self.public)

    @classmethod
    def load(cls, path: Path) -> "Key":
        if not path.exists():
            raise InputError(f"{path}: no signing key here; make one with `harness init`")
        data = read_limited(path, 1_000_000)
        try:
            try:
                private = serialization.load_ssh_private_key(data, None)
            except TypeError:  # how the library says that the key is encrypted
                private = serialization.load_ssh_private_key(data, _passphrase(path))
        except (ValueError, TypeError, UnsupportedAlgorithm) as error:
            raise InputError(
                f"{path}: cannot open the key ({error}); it must be an OpenSSH private key, "
                "and its passphrase must be right"
            ) from error
        if not isinstance(private, Ed25519PrivateKey):
            raise InputError(f"{path}: not an Ed25519 key; make one with `ssh-keygen -t ed25519`")
        return cls(private)

    @classmethod
    def create_if_missing(cls, path: Path) -> bool:
        if path.exists():
            return False
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        data = Ed25519PrivateKey.generate().private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.OpenSSH,
            serialization.NoEncryption(),
        )
        # Linked into place, so that of two first runs neither replaces the other's key.
        with tempfile.NamedTemporaryFile(dir=path.parent) as draft, suppress(FileExistsError):
            draft.write(data)
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
        return True

    def sign(self, message: bytes) -> bytes:
        return self._private.sign(message)

    def journal_secret(self, nonce: str) -> bytes:
        """The MAC key of one run's journals, which only this key's holder can derive."""
        label = f"pinned-harness journal v1 {nonce}".encode()
        return hmac.digest(self._private.private_bytes_raw(), label, "sha256")

    def signer_line(self) -> str:
        try:
            name = re.sub(r"[^\w.@-]", "-", getpass.getuser())
        except (KeyError, OSError):  # a container's user may have no name
            name = "operator"
        return f"{name} {openssh_text(self.public)}"


def _passphrase(path: Path) -> bytes:
    if not sys.stdin.isatty():
        raise InputError(
            f"{path}: the key has a passphrase and there is no terminal to ask on; "
            "use a terminal, or name a key without one in HARNESS_KEY"
        )
    return getpass.getpass(f"Passphrase for {path}: ").encode()
