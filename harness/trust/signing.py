"""Signing an in-toto Statement, in a DSSE envelope."""

import base64
from collections.abc import Mapping
from typing import Any

from msgspec import Raw

from harness.records.codec import encode, plain
from harness.records.statements import Envelope, Predicate, Signature, Statement, Subject
from harness.trust.envelopes import pae
from harness.trust.keys import Key
from harness.trust.signers import openssh_text


def sign(key: Key, predicate: Predicate, subjects: Mapping[str, str]) -> bytes:
    # Each is encoded at once, since a seal may list a whole repository.
    listed: Any = [Raw(encode(Subject(n, {"sha256": digest}))) for n, digest in subjects.items()]
    kind, stated = f"{predicate.TYPE}:v{predicate.version}", plain(predicate)
    del stated["public_key"]
    if predicate.version > 1:  # the reader of format 1 refuses a field that it does not know
        stated["public_key"] = openssh_text(key.public)
    body = encode(Statement("https://in-toto.io/Statement/v1", listed, kind, stated))
    del listed
    signature = base64.b64encode(key.sign(pae("application/vnd.in-toto+json", body))).decode()
    payload = base64.b64encode(body).decode()
    del body
    signatures = (Signature(keyid=key.fingerprint, sig=signature),)
    return encode(Envelope(payload, "application/vnd.in-toto+json", signatures))
