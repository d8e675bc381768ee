"""`report --against`: a run's rates beside another run's, on the cases that they share."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from attrs import frozen

from harness.analysis.arm_figures import Estimate, estimate
from harness.analysis.contrasts import Contrast, contrast
from harness.analysis.results import results_by_arm
from harness.analysis.statistics import statistics_for
from harness.analysis.verified import VerifiedRun
from harness.base.errors import InputError
from harness.rules.parent import ParentRun
from harness.rules.run_files import UnavailableError


@frozen(kw_only=True)
class ArmAgainst:
    """In `contrast`, the other run's arm is the control."""

    there: Estimate
    here: Estimate
    contrast: Contrast


@frozen(kw_only=True)
class Against:
    """`changed` are the cases that were left out, as their question or what they expect differs."""

    run_id: str
    arms: tuple[ArmAgainst, ...]
    changed: tuple[str, ...]
    warning: str


def against(run: VerifiedRun, other: VerifiedRun) -> Against:
    if (run.lock.teams or other.lock.teams) and set(run.lock.teams).isdisjoint(other.lock.teams):
        raise InputError(
            f"--against: {run.lock.run_id} and {other.lock.run_id} have no team in common, and a "
            "member's result depends on its team; use the same cases, seed and team size"
        )
    changed = tuple(_changed(run, other))
    there, here = (side.folder.seal().predicate.sealed_at for side in (other, run))
    return Against(
        run_id=other.lock.run_id,
        arms=tuple(arms_against(run, other, set(changed))),
        changed=changed,
        warning=f"The runs were made at different times ({other.lock.run_id} was sealed on "
        f"{there:%Y-%m-%d at %H:%M %Z}, and {run.lock.run_id} on {here:%Y-%m-%d at %H:%M %Z}). A "
        "hosted model or its provider may have changed in between, so this is exploratory.",
    )


def _changed(run: VerifiedRun, other: VerifiedRun) -> Iterator[str]:
    with suppress(UnavailableError):  # without a corpus, the ids are all that there is
        for name in filter(other.lock.prompts.__contains__, run.lock.prompts):
            ours, theirs = run.run_files.case(name), other.run_files.case(name)
            if (ours.question, ours.expected) != (theirs.question, theirs.expected):
                yield name


def arms_against(
    run: VerifiedRun, other: VerifiedRun | ParentRun, changed: set[str]
) -> Iterator[ArmAgainst]:
    """Arms are matched by name. Failing that, a run's only arm is matched with each other one."""
    statistics = statistics_for(run, other)
    theirs, ours = results_by_arm(other), results_by_arm(run)
    pairs = [(name, name) for name in ours if name in theirs]
    if not pairs and 1 in (len(ours), len(theirs)):
        pairs = list(product(theirs, ours))
    for pair in pairs:
        sides = theirs[pair[0]], ours[pair[1]]
        shared = set.intersection(*(set(side.known_by_unit("correct")) for side in sides))
        shared -= set(map(run.lock.unit_of, changed))
        before, after = (
            s.only([t for t in s.trials if s.unit_of(t.case) in shared]) for s in sides
        )
        there, here = (estimate(side, "correct", statistics) for side in (before, after))
        rates = before.known_by_unit("correct"), after.known_by_unit("correct")
        if there and here and (found := contrast(pair, "correct", *rates, statistics)):
            yield ArmAgainst(there=there, here=here, contrast=found)
