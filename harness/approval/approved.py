"""A plan that may be run: its lock, its approval, and what was found on this machine."""

from collections.abc import Mapping
from datetime import timedelta

from attrs import frozen

from harness.approval.approving import Proposal
from harness.base.errors import BlockedError
from harness.integrity import layout as names
from harness.integrity.envelopes import Signed, open_envelope
from harness.integrity.folder import RunFolder
from harness.integrity.keys import Key
from harness.integrity.signers import Signers
from harness.pins.cases import Inputs
from harness.pins.collecting import PinSet
from harness.pins.runtimes import PinnedRuntime
from harness.plans.plan_file import PlanFile
from harness.records.codec import pretty
from harness.records.lock import Lock
from harness.records.statements import Approval


@frozen(kw_only=True)
class ApprovedPlan:
    """All that the runner is given."""

    # With the pins that its approval replaces.
    lock: Lock
    lock_bytes: bytes
    # The one that the next launch will be made under.
    approval: Signed[Approval]
    # The time authority's, for that approval.
    token: bytes | None = None
    inputs: Inputs
    pin_set: PinSet
    runtimes: Mapping[str, PinnedRuntime]
    # None for a plan that is in no file. Its run could never be resumed, so it is always sealed.
    file: PlanFile | None = None
    resumes: RunFolder | None = None
    warnings: tuple[str, ...] = ()

    @classmethod
    def by_its_operator(
        cls,
        key: Key,
        lock: Lock,
        inputs: Inputs,
        pin_set: PinSet,
        runtimes: Mapping[str, PinnedRuntime],
    ) -> "ApprovedPlan":
        """For a plan that was pinned a moment ago, and whose command was itself the consent."""
        data = pretty(lock)
        proposal = Proposal(lock=lock, lock_bytes=data, limits=lock.limits.budget)
        signed = proposal.signed(key, timedelta(days=1, seconds=lock.limits.seconds))
        approval = open_envelope(Approval, signed, names.approval_name(1))
        return cls(
            lock=lock,
            lock_bytes=data,
            approval=approval,
            inputs=inputs,
            pin_set=pin_set,
            runtimes=runtimes,
        )


def refuse_unless_operator(key: Key, signers: Signers) -> None:
    """A key that approves its own run must be trusted in both roles."""
    if barred := signers.why_not(key.fingerprint, "approve") or signers.why_not(
        key.fingerprint, "seal"
    ):
        raise BlockedError(f"{barred}; run `harness init` to trust this key, or use another")
