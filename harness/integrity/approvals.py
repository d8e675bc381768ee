"""When an approval holds. Preflight, the runner and the verifier all ask here."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from harness.base.digests import sha256
from harness.base.errors import EvidenceError
from harness.integrity.envelopes import Signed
from harness.integrity.signers import Signers
from harness.records.codec import plain
from harness.records.differences import Difference, between, flattened
from harness.records.lock import Lock, Pin
from harness.records.plan import RunLimits
from harness.records.statements import Approval

# The approver, the operator and a time authority each have a clock of their own.
CLOCK_SKEW = timedelta(minutes=5)


def lapsed(approval: Approval, time: datetime) -> str | None:
    """Why the approval does not cover a launch at this time."""
    if time >= approval.expires_at:
        return f"the approval expired at {approval.expires_at:%Y-%m-%d %H:%M:%S %Z}"
    if time + CLOCK_SKEW < approval.approved_at:
        return f"the approval was not given until {approval.approved_at:%Y-%m-%d %H:%M:%S %Z}"
    return None


def lowered(old: RunLimits, new: RunLimits) -> list[str]:
    """The limits that a further approval would lower, or would switch on or off."""
    return [
        name
        for name, before, after in (
            ("calls", old.calls, new.calls),
            ("seconds", old.seconds, new.seconds),
            ("tokens", old.token_cap, new.token_cap),
            ("usd", old.usd_cap, new.usd_cap),
        )
        if (before is None) != (after is None) or (after or math.inf) < (before or math.inf)
    ]


def check_chain(
    chain: Sequence[Signed[Approval]], lock: Lock, lock_bytes: bytes, signers: Signers | None = None
) -> None:
    """Each approval follows the one before. With `signers`, a trusted key signed each."""
    for earlier, approval in zip((None, *chain), chain, strict=False):
        if signers:
            approval.signer(signers)
        _check_binding(approval, lock, lock_bytes, earlier)


def _check_binding(
    signed: Signed[Approval], lock: Lock, lock_bytes: bytes, earlier: Signed[Approval] | None
) -> None:
    """It must be of this very lock, and follow the run's last approval if there is one."""
    approval, digest = signed.predicate, sha256(lock_bytes)
    if list(signed.subjects.values()) != [digest] or approval.run_id != lock.run_id:
        approved = ", ".join(signed.subjects.values())
        raise EvidenceError(f"{signed.name}: approves the lock {approved}, not this one, {digest}")
    if approval.extends != (earlier and earlier.sha256):
        raise EvidenceError(f"{signed.name}: does not follow this run's last approval")
    if earlier is None and approval.limits != lock.limits.budget:
        raise EvidenceError(f"{signed.name}: its limits are not the lock's")
    if earlier is None and (approval.pins or approval.served_as):
        raise EvidenceError(f"{signed.name}: a first approval cannot change the lock")
    if earlier and (names := lowered(earlier.predicate.limits, approval.limits)):
        raise EvidenceError(f"{signed.name}: does not keep or raise the limit on {names[0]}")


def extension_changes(lock: Lock, earlier: Approval, later: Approval) -> list[Difference]:
    """The limits that a further approval raises, the names it adds and the pins it replaces."""
    limits = between(flattened(plain(earlier.limits)), flattened(plain(later.limits)), "")
    old, new = (flattened(plain(side.served_as), "served_as") for side in (earlier, later))
    return [*limits, *between(old, new, ""), *replaced_pins(lock, earlier.pins, later.pins)]


def replaced_pins(lock: Lock, old: Iterable[Pin], new: Iterable[Pin]) -> list[Difference]:
    def in_brief(pins: Iterable[Pin]) -> dict[str, str]:
        present = (pin for pin in lock.with_pins(pins).pins if pin.sha256)
        return {pin.label: f"{pin.version or ''} {pin.sha256:.12}".strip() for pin in present}

    return list(between(in_brief(old), in_brief(new), ""))
