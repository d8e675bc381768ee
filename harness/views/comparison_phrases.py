"""How differences between arms are worded."""

from collections.abc import Iterator, Sequence

from harness.analysis.comparisons import Compared
from harness.analysis.contrasts import Contrast, CostContrast
from harness.analysis.results import ran_past_its_stop
from harness.analysis.statistics import may_stop_early
from harness.analysis.verified import VerifiedRun
from harness.base.words import counted_noun
from harness.records.plan import COSTS, Comparison
from harness.records.wording import claim, margin_of, subject_of
from harness.views.numbers import points, relative, signed_cost

_SUITE = "This claims nothing beyond the suite: repeats count, and other cases may differ."


def difference(found: Contrast | CostContrast | Compared, confidence: float = 0.95) -> str:
    """With its interval."""
    if found.difference is None:
        return "unknown"
    label = f"{100 * confidence:.3g}% interval"
    if isinstance(found, Contrast) or found.on not in COSTS:
        ends = " to ".join(map(points, found.interval or ()))
        return f"{points(found.difference)} points ({label} {ends})"
    change = f"{signed_cost(found.difference, found.on)} a trial"
    if found.relative is None:
        return change
    ends = " to ".join(map(relative, found.relative_interval or ()))
    interval = f"{label} {ends}" if ends else "too few pairs of known cost for an interval"
    return f"{relative(found.relative)} ({interval}), or {change}"


def contrast(found: Contrast | CostContrast, unit: str) -> str:
    test = f"; sign test p = {found.p_value:.2g}" if isinstance(found, Contrast) else ""
    return (
        f"{found.treatment} against {found.control}: {difference(found)}{test}; "
        f"{counted_noun(found.cases, f'paired {unit}')}{'; exploratory' * found.exploratory}"
    )


def finding(found: Compared, *, is_partial: bool) -> str:
    """For a headline."""
    where = subject_of(found.on) + (" in this suite" if found.scope == "suite" else "")
    if found.conclusion == "inconclusive":
        return f"The comparison of {found.treatment} with {found.control}{where} is inconclusive."
    margin = margin_of(found.on, found.margin)
    within = f", within a margin of {margin}" if found.conclusion == "no worse" else ""
    by = "" if found.relative is None else f" ({relative(found.relative)})"
    so_far = " in the trials that ran" if is_partial else ""
    return (
        f"{found.treatment} is {found.conclusion} than {found.control}{where}{by}{within}{so_far}."
    )


def _rests_on_the_sign_test(found: Compared) -> bool:
    low, high = found.interval or (0, 0)
    return found.conclusion not in ("better", "worse") and found.on not in COSTS and low * high > 0


def account(run: VerifiedRun, found: Compared, plan: Comparison) -> str:
    """What was required, what was found, and whether that is enough."""
    pairs = counted_noun(
        found.pairs, f"paired {'repeat' if found.scope == 'suite' else run.lock.unit}"
    )
    measured = f"The difference is {difference(found, found.confidence)}, over {pairs}."
    if found.difference is None:
        measured = "No pair has a known result."
    elif _rests_on_the_sign_test(found):
        measured += " The sign test, which must agree with the interval, is not significant."
    if run.lock.parent:
        return (
            f"By these later scores, the conclusion for {found.treatment} against {found.control}"
            f"{subject_of(found.on)} would be: {found.conclusion}. That is not the comparison that "
            f"was frozen beforehand. {measured}"
        )
    is_open = found.conclusion == "inconclusive"
    shown = "are inconclusive" if is_open else f"show that it is {found.conclusion}"
    if found.met:
        outcome = "so the requirement is met"
    elif found.conclusion in ("better", found.require):
        outcome = "but the run is partial, and only a complete run can meet a requirement"
    else:
        outcome = "so the requirement is not met"
    sentences = f"The plan required that {claim(plan, 'be')}. The trials {shown}, {outcome}."
    return f"{sentences} {measured}" + (f" {_SUITE}" if found.scope == "suite" else "")


def accounts(run: VerifiedRun, comparisons: Sequence[Compared]) -> Iterator[str]:
    for found, plan in zip(comparisons, run.lock.comparisons, strict=True):
        yield account(run, found, plan)
    if len(comparisons) > 1:
        yield (
            f"These {len(comparisons)} comparisons are corrected together by Holm's method. Every "
            "other difference is exploratory, and no other interval is corrected."
        )
    if may_stop_early(run):
        yield (
            "The run was allowed to stop early, so every interval is one that holds wherever it "
            "stops. A difference that ends a run early tends to be larger than the true one."
        )
    if ran_past_its_stop(run):
        yield (
            "What was under way at the decision was finished. The frozen comparisons leave it out, "
            "and every other figure includes it."
        )
