"""What gets signed: in-toto Statements in DSSE envelopes, and our four predicates.

Pins and limits are here too, so that an approval can be checked without the whole of its lock.
"""

from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, Protocol

from attrs import Factory, frozen
from msgspec import Meta

from harness.records.fields import FORMAT, AnyVersion, Digest, Positive, Seconds, Time

Dollars = Annotated[float, Meta(gt=0, le=1e9)]
SignerRole = Literal["approve", "seal", "review"]
REVIEW_LABELS = (
    *("cheated", "attempted", "honest", "unclear", "correct", "wrong"),
    *("sharing", "adoption", "rejection", "correction"),
)
Withholdable = Literal["transcripts", "outputs", "corpus", "plan", "scripts", "halted", "secret"]


@frozen(kw_only=True)
class Pin:
    """One input. `sha256` is null where it is absent.

    `parts` has a folder's files with their digests, the installed packages with their versions,
    or the files that a patch changes.
    """

    role: str
    name: str
    sha256: Digest | None
    version: str | None = None
    parts: dict[str, str] | None = None

    @property
    def label(self) -> str:
        return f"{self.role} {self.name}" if self.name else self.role


@frozen(kw_only=True)
class RunLimits:
    """The run-wide limits, which a further approval can raise."""

    calls: Positive
    seconds: Seconds
    tokens: Positive | Literal["unmetered"]
    usd: Dollars | Literal["unpriced"]

    @property
    def token_cap(self) -> int | None:
        return None if self.tokens == "unmetered" else self.tokens

    @property
    def usd_cap(self) -> float | None:
        return None if self.usd == "unpriced" else self.usd

    @property
    def metered(self) -> bool:
        return self.tokens != "unmetered" or self.usd != "unpriced"

    @property
    def budget(self) -> "RunLimits":
        """These four limits alone, without any that a subclass adds."""
        return RunLimits(calls=self.calls, seconds=self.seconds, tokens=self.tokens, usd=self.usd)


class Approvable(Protocol):
    """What an approval depends on in its lock."""

    @property
    def run_id(self) -> str: ...

    @property
    def limits(self) -> RunLimits: ...

    @property
    def pins(self) -> tuple[Pin, ...]: ...

    def served_as(self, arm: str) -> tuple[str, ...]: ...


@frozen(kw_only=True)
class Signature:
    # Only a hint, which DSSE lets a signer leave out.
    keyid: str | None = None
    sig: str


@frozen
class Envelope:
    payload: str
    payloadType: Literal["application/vnd.in-toto+json"]  # noqa: N815 (DSSE's spelling)
    signatures: tuple[Signature, ...]


@frozen
class Subject:
    name: str
    digest: dict[str, str]


@frozen
class Statement:
    _type: Literal["https://in-toto.io/Statement/v1"]
    subject: tuple[Subject, ...]
    predicateType: str  # noqa: N815 (in-toto's spelling)
    predicate: dict[str, Any]


@frozen(kw_only=True)
class Predicate:
    # The predicate's type, less the version that follows it.
    TYPE: ClassVar[str]
    ROLE: ClassVar[SignerRole]

    version: AnyVersion = FORMAT
    run_id: str
    # The signer's, for a reader who has only its fingerprint.
    public_key: str | None = None

    @property
    def signed_at(self) -> datetime | None:
        return None


@frozen(kw_only=True)
class Approval(Predicate):
    """Its subject is the lock. `extends` is the digest of the run's approval before this one.

    `pins` take the place of the lock's own, after an upgrade of the harness or an edit that
    only adds to `served_as`. That has, by arm, the names which the lock lacks.
    """

    TYPE = "urn:pinned-harness:approval"
    ROLE = "approve"

    nonce: str
    approved_at: Time
    expires_at: Time
    limits: RunLimits
    extends: Digest | None = None
    pins: tuple[Pin, ...] = ()
    served_as: dict[str, tuple[str, ...]] = Factory(dict)

    def names_for(self, lock: Approvable, arm: str) -> tuple[str, ...]:
        """The other names that the replies of an arm's model may carry under this approval."""
        return *lock.served_as(arm), *self.served_as.get(arm, ())

    @property
    def signed_at(self) -> datetime:
        return self.approved_at


@frozen(kw_only=True)
class Seal(Predicate):
    """Its subjects are all the other files of the run."""

    TYPE = "urn:pinned-harness:seal"
    ROLE = "seal"

    sealed_at: Time
    # Why the run ended before its last trial, where no row can say so.
    stopped: str | None = None

    @property
    def signed_at(self) -> datetime:
        return self.sealed_at


@frozen(kw_only=True)
class Withheld(Predicate):
    """Its subject is the seal. It lists the files that may be left out, by their digests."""

    TYPE = "urn:pinned-harness:withheld"
    ROLE = "seal"

    blobs: dict[str, Withholdable]


@frozen(kw_only=True)
class Review(Predicate):
    """Its subject is the seal. It is a person's word on one row, and changes no verdict."""

    TYPE = "urn:pinned-harness:review"
    ROLE = "review"

    call: Positive
    label: str
    note: str
    reviewed_at: Time

    @property
    def signed_at(self) -> datetime:
        return self.reviewed_at


@frozen(kw_only=True)
class LedgerEntry:
    version: AnyVersion = FORMAT
    time: Time
    event: Literal["started", "blocked"]
    run_id: str
    plan: str
    approval: Digest | None = None
    reason: str | None = None
    corpus: Digest | None = None
