"""How often the judge's verdict is the one that a person signed."""

from attrs import frozen

from harness.analysis.statistics import Interval, Statistics
from harness.analysis.verified import VerifiedRun


@frozen(kw_only=True)
class Agreement:
    """Of the judged calls that have a review labelled `correct` or `wrong`."""

    calls: int
    rate: float
    interval: Interval
    disagreed: tuple[int, ...]


def judge_agreement(run: VerifiedRun) -> Agreement | None:
    """Each reviewer's latest such label counts, and each call counts once."""
    verdicts = {r.call: r.verdict for r in run.rows if r.judgement and r.score is not None}
    agrees: dict[int, dict[str, bool]] = {}
    for review, signer in sorted(run.reviews, key=lambda pair: pair[0].reviewed_at):
        if review.call in verdicts and review.label in ("correct", "wrong"):
            by_reviewer = agrees.setdefault(review.call, {})
            by_reviewer[signer.fingerprint] = review.label == verdicts[review.call]
    if not (shares := {call: sum(by.values()) / len(by) for call, by in sorted(agrees.items())}):
        return None
    return Agreement(
        calls=len(shares),
        rate=sum(shares.values()) / len(shares),
        interval=Statistics().rate_interval(list(shares.values())),
        disagreed=tuple(call for call, share in shares.items() if share < 1),
    )
