"""Opening in-toto Statements in DSSE envelopes."""

import base64
import binascii
import re
from typing import Any, Generic, TypeVar

from attrs import frozen
from cryptography.exceptions import InvalidSignature

from harness.base.digests import sha256
from harness.base.errors import EvidenceError
from harness.integrity.signers import Signer, Signers
from harness.records.codec import decode, encode, newer_version
from harness.records.statements import Envelope, Predicate, Statement

P = TypeVar("P", bound=Predicate)


def pae(payload_type: str, body: bytes) -> bytes:
    """DSSE's pre-authentication encoding: the bytes that are really signed."""
    kind = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(body), body)


@frozen
class Signed(Generic[P]):
    """A parsed envelope. It says nothing until `signer` has accepted it."""

    name: str
    raw: bytes
    predicate: P
    subjects: dict[str, str]
    _message: bytes
    _signatures: tuple[tuple[str, bytes], ...]

    @property
    def sha256(self) -> str:
        return sha256(self.raw)

    @property
    def keyid(self) -> str:
        """The fingerprint that the envelope claims. Only `signer` checks it."""
        return self._signatures[0][0]

    def signer(self, signers: Signers) -> Signer:
        role, time = self.predicate.ROLE, self.predicate.signed_at
        signers = signers.knowing(self.predicate.public_key)
        for keyid, signature in self._signatures:
            for signer in signers.members:
                if keyid in ("", signer.fingerprint) and signer.may(role, time):
                    try:
                        signer.public.verify(signature, self._message)
                    except InvalidSignature:
                        continue
                    return signer
        if not self.keyid:
            raise EvidenceError(f"{self.name}: no key that may {role} made its signature")
        problem = (
            signers.why_not(self.keyid, role, time)
            or f"the signature of {self.keyid} does not match"
        )
        raise EvidenceError(f"{self.name}: {problem}")


def open_envelope(kind: type[P], raw: bytes, name: str) -> Signed[P]:
    envelope = decode(Envelope, raw, name)
    if raw.strip() != raw.removesuffix(b"\n"):
        raise EvidenceError(
            f"{name}: has stray white space; git may have converted its line ending"
        )
    if not envelope.signatures:
        raise EvidenceError(f"{name}: has no signature")
    # A damaged `keyid` must not pass for one that was left out.
    if any(
        "keyid" not in s and len(s) > 1 for s in decode(dict[str, Any], raw, name)["signatures"]
    ):
        raise EvidenceError(f"{name}: a signature has an unknown field, and no keyid")
    body = _from_base64(envelope.payload, name)
    statement = decode(Statement, body, name)
    family, _, version = statement.predicateType.rpartition(":v")
    if family != kind.TYPE or not re.fullmatch(r"[1-9][0-9]{0,8}", version):
        raise EvidenceError(f"{name}: is not of the type {kind.TYPE}")
    if newer := newer_version(int(version)):
        raise EvidenceError(f"{name}: {newer}")
    predicate = decode(kind, encode(statement.predicate), name)
    if predicate.version != int(version):
        raise EvidenceError(f"{name}: its type and its predicate give different versions")
    subjects = {subject.name: subject.digest.get("sha256", "") for subject in statement.subject}
    if len(subjects) != len(statement.subject):
        raise EvidenceError(f"{name}: names a subject twice")
    return Signed(
        name,
        raw,
        predicate,
        subjects,
        pae(envelope.payloadType, body),
        tuple((s.keyid or "", _from_base64(s.sig, name)) for s in envelope.signatures),
    )


def _from_base64(text: str, name: str) -> bytes:
    try:
        data = base64.urlsafe_b64decode(text)  # takes the standard alphabet too
    except (binascii.Error, ValueError) as error:
        raise EvidenceError(f"{name}: holds damaged base64") from error
    # A decoder skips stray characters and spare bits, where a changed byte could hide.
    if text.encode() not in (base64.b64encode(data), base64.urlsafe_b64encode(data)):
        raise EvidenceError(f"{name}: holds damaged base64")
    return data
