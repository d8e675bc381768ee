"""A run beside the one that it repeats: their pins, and their results by case."""

from contextlib import suppress
from pathlib import Path

from attrs import frozen

from harness.analysis.against import ArmAgainst, arms_against
from harness.analysis.comparing import verdicts_by_case
from harness.analysis.verified import VerifiedRun
from harness.base.errors import EvidenceError
from harness.integrity.envelopes import open_envelope
from harness.integrity.signers import Signers
from harness.records import differences
from harness.records.differences import Difference
from harness.records.lock import Lock, Parent
from harness.records.statements import Seal
from harness.rules.parent import ParentRun


@frozen(kw_only=True)
class PinBeside:
    """The plan is the same if it says the same, its run id aside."""

    pin: str
    there: str | None
    here: str | None
    same: bool


@frozen(kw_only=True)
class CaseBeside:
    case: str
    arm: str
    there: str | None
    here: str | None


@frozen(kw_only=True)
class Replication:
    """`sealed_by` is None where the original's seal does not hold its key, as in format 1."""

    run_id: str
    seal: str
    sealed_by: str | None
    pins: tuple[PinBeside, ...]
    # In prompts and settings.
    other_differences: tuple[Difference, ...]
    arms: tuple[ArmAgainst, ...]
    cases: tuple[CaseBeside, ...]


def replication(run: VerifiedRun, pinned: Parent) -> Replication:
    original = ParentRun.load(pinned, run.run_files.read)
    old, new = original.lock, run.lock
    # A failure says nothing about the agent, so it is no other verdict.
    there, here = (
        verdicts_by_case(row for row in rows if row.verdict != "operational_failure")
        for rows in (original.rows, run.rows)
    )
    settings = differences.setting_differences(old, new)
    asked_otherwise = {case for case in new.prompts if old.prompts.get(case) != new.prompts[case]}
    planned = ((case, arm) for lock in (new, old) for case in lock.prompts for arm in lock.arms)
    return Replication(
        run_id=pinned.run_id,
        seal=pinned.seal,
        sealed_by=_sealed_by(run.run_files.read(pinned.seal)),
        pins=_pins(old, new),
        other_differences=(
            *differences.prompt_differences(old, new),
            *(one for one in settings if one.name not in ("run_id", "replicates")),
        ),
        arms=tuple(arms_against(run, original, asked_otherwise)),
        cases=tuple(
            CaseBeside(case=key[0], arm=key[1], there=there.get(key), here=here.get(key))
            for key in dict.fromkeys(planned)
        ),
    )


def _pins(old: Lock, new: Lock) -> tuple[PinBeside, ...]:
    before, after = (
        {"plan" if pin.role == "plan" else pin.label: pin.sha256 for pin in lock.pins}
        for lock in (old, new)
    )
    same_plan = old.design_sha256 is not None and old.design_sha256 == new.design_sha256
    return tuple(
        PinBeside(
            pin=label,
            there=before.get(label),
            here=after.get(label),
            same=same_plan if label == "plan" else before.get(label) == after.get(label),
        )
        for label in before | after
    )


def _sealed_by(raw: bytes) -> str | None:
    """Whose signature it bears. Whether that key is the author's is for the reader to know."""
    seal = open_envelope(Seal, raw, "the original's seal")
    with suppress(EvidenceError):
        return seal.signer(Signers(Path(), (), fingerprints=(seal.keyid,))).fingerprint
    return None
