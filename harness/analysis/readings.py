"""The labels that people signed, counted apart from all that was measured."""

from attrs import frozen

from harness.analysis.verified import VerifiedRun


@frozen(kw_only=True)
class Reading:
    """One label in one arm. A call counts once, however many gave it that label."""

    label: str
    arm: str
    calls: tuple[int, ...]
    signers: tuple[str, ...]


def readings(run: VerifiedRun) -> tuple[Reading, ...]:
    arms, found = (
        {row.call: row.arm for row in run.rows},
        dict[tuple[str, str], list[tuple[int, str]]](),
    )
    for review, signer in run.reviews:
        if review.call in arms:
            found.setdefault((review.label, arms[review.call]), []).append(
                (review.call, str(signer))
            )
    return tuple(
        Reading(
            label=label,
            arm=arm,
            calls=tuple(sorted({call for call, _ in signed})),
            signers=tuple(sorted({signer for _, signer in signed})),
        )
        for (label, arm), signed in sorted(found.items())
    )
