"""When an approval holds. Preflight, the runner and the verifier all ask here."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from harness.base.digests import sha256
from harness.integrity.envelopes import Signed
from harness.integrity.signers import Signers
from harness.records.codec import plain
from harness.records.differences import Difference, between, flattened
from harness.records.statements import Approvable, Approval, RunLimits

# The approver, the operator and a time authority each have a clock of their own.
CLOCK_SKEW = timedelta(minutes=5)


def lapsed(approval: Approval, time: datetime) -> str | None:
    """Why the approval does not cover a launch at this time, if it does not."""
    if time >= approval.expires_at:
        return f"the approval expired at {approval.expires_at:%Y-%m-%d %H:%M:%S %Z}"
    if time + CLOCK_SKEW < approval.approved_at:
        return f"the approval was not given until {approval.approved_at:%Y-%m-%d %H:%M:%S %Z}"
    return None


def lowered(old: RunLimits, new: RunLimits) -> list[str]:
    """The limits that a further approval would lower, or would switch on or off."""

    def is_kept(before: float | None, after: float | None) -> bool:
        if before is None or after is None:
            return before == after
        return after >= before

    limits = {
        "calls": (old.calls, new.calls),
        "seconds": (old.seconds, new.seconds),
        "tokens": (old.token_cap, new.token_cap),
        "usd": (old.usd_cap, new.usd_cap),
    }
    return [name for name, (before, after) in limits.items() if not is_kept(before, after)]


def check_chain(
    chain: Sequence[Signed[Approval]],
    lock: Approvable,
    lock_bytes: bytes,
    signers: Signers | None = None,
) -> None:
    """Each approval is of this lock and follows the last. With `signers`, each is trusted too."""
    digest, earlier = sha256(lock_bytes), None
    for signed in chain:
        if signers:
            signed.signer(signers)
        if list(signed.subjects.values()) != [digest] or signed.predicate.run_id != lock.run_id:
            approved = ", ".join(signed.subjects.values())
            raise signed.error(
                "another-lock", f"approves the lock {approved}, not this one, {digest}"
            )
        _check_follows(signed, earlier, lock)
        earlier = signed


def _check_follows(
    signed: Signed[Approval], earlier: Signed[Approval] | None, lock: Approvable
) -> None:
    approval = signed.predicate
    if approval.extends != (earlier.sha256 if earlier else None):
        raise signed.error("approval-out-of-turn", "does not follow this run's last approval")
    if earlier is None:
        if approval.limits != lock.limits.budget:
            raise signed.error("approval-limits", "its limits are not the lock's")
        if approval.pins or approval.served_as:
            raise signed.error("approval-changes-lock", "a first approval cannot change the lock")
    elif names := lowered(earlier.predicate.limits, approval.limits):
        raise signed.error("limit-lowered", f"does not keep or raise the limit on {names[0]}")


def extension_changes(lock: Approvable, earlier: Approval, later: Approval) -> list[Difference]:
    """The limits that a further approval raises, the names it adds and the pins it replaces."""

    def terms(approval: Approval) -> list[dict[str, str]]:
        pins = {pin.label: pin for pin in (*lock.pins, *approval.pins)}.values()
        return [
            flattened(plain(approval.limits)),
            flattened(plain(approval.served_as), "served_as"),
            {
                pin.label: f"{pin.version or ''} {pin.sha256:.12}".strip()
                for pin in pins
                if pin.sha256
            },
        ]

    pairs = zip(terms(earlier), terms(later), strict=True)
    return [change for old, new in pairs for change in between(old, new, "")]
