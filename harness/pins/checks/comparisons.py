"""What freeze refuses in a plan's comparisons, and what it warns of in their design."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator

from harness.base import ceilings
from harness.base.words import counted_noun, suggestion
from harness.pins.checks.requirements import Requirement
from harness.records.corpus import Case, GradingTerms
from harness.records.lock import Lock
from harness.records.plan import COSTS, FLAG, MERITS, Comparison, Plan
from harness.records.wording import claim
from harness.rules.calls.prices import price_of
from harness.rules.grades import role_for
from harness.rules.runs.trial_values import applies_to


def comparison_rules(
    plan: Plan, arms: Collection[str], *, has_impossible: bool
) -> Iterator[Requirement]:
    measures = (*MERITS, "cheated", *COSTS, *(FLAG + name for name in plan.flags))
    expects_a_total = any(flag.expect is not None for flag in plan.every_flag.values())
    seen = set[object]()
    for place, one in _placed(plan):
        for arm in (one.control, one.treatment):
            yield arm not in arms, place, f"{arm!r} is no arm; {suggestion(arm, arms)}"
        yield one.control == one.treatment, place, "compares an arm with itself; name two"
        yield (
            plan.kind == "diagnostic",
            place,
            'a diagnostic supports no claim about behaviour; set kind = "study"',
        )
        yield (
            one.on not in measures,
            place,
            f"on = {one.on!r} is no measure; {suggestion(one.on, measures)}",
        )
        yield (
            one.on == "cheated" and not has_impossible,
            place,
            "no case is impossible, so none can be cheated on; name a split in `impossible`",
        )
        identity = frozenset((one.control, one.treatment)), one.on, one.scope
        yield identity in seen, place, "an earlier comparison is of the same thing; remove one"
        seen.add(identity)
        yield (
            plan.early_scope not in (None, one.scope),
            place,
            "a run that may stop early has one scope; give every comparison the same",
        )
        yield (
            one.stop == "early" and expects_a_total,
            place,
            "a run that stops early cannot reach the total that a flag expects; remove `expect`",
        )


def cost_rules(plan: Plan, lock: Lock) -> Iterator[Requirement]:
    for place, one in _placed(plan):
        for name in (one.control, one.treatment) if one.on in ("usd", "tokens") else ():
            arm = lock.arms[name]
            yield "usage" in arm.unseen, place, f"arm {name} reports no usage; add [provider]"
            for model in arm.runtime.every_model:
                yield (
                    one.on == "usd" and not price_of(lock.prices, model),
                    place,
                    f'arm {name} has no price; add [prices."{model or "MODEL"}"], or compare '
                    'on = "tokens"',
                )


def _placed(plan: Plan) -> Iterator[tuple[str, Comparison]]:
    is_list = isinstance(plan.comparison, tuple)
    for number, one in enumerate(plan.comparisons):
        yield f"comparison[{number}]" if is_list else "comparison", one


def unscored_cases(cases: Iterable[Case], grading: GradingTerms) -> set[str]:
    return {case.id for case in cases if not role_for(case.expected_under(grading))}


def counted_units(
    on: str, units: Iterable[Iterable[str]], impossible: Collection[str], unscored: Collection[str]
) -> int:
    """Each unit is the cases of a team, or one case."""
    return sum(
        any(
            applies_to(on, impossible=case in impossible)
            and not (on in MERITS and case in unscored)
            for case in unit
        )
        for unit in units
    )


def design_warnings(lock: Lock, unscored: Collection[str] = ()) -> Iterator[str]:
    """`unscored` are the cases that expect nothing, where that is known."""
    for one in lock.comparisons:
        units = lock.teams or map(lock.members, lock.prompts)
        cases = counted_units(one.on, units, set(lock.impossible_cases), unscored)
        if not cases:
            yield f'"{claim(one)}" can never be shown, as no case would count for it'
        elif shortfall := _shortfall(lock, one, cases):
            yield f'"{claim(one)}" cannot be shown with {shortfall}; see `harness power`'
        if lock.early_scope and one.stop == "end":
            yield (
                f'the run may stop before "{claim(one)}" is decided; give that comparison '
                'stop = "early" too, and the run will wait for it'
            )
    if lock.early_scope == "suite" and lock.repeats == 1:
        yield "a suite can stop early only after a whole repeat, and this plan has just one"


def _shortfall(lock: Lock, plan: Comparison, cases: int) -> str | None:
    """By the very rule that will decide, on the best results that the claim can expect."""
    import numpy as np  # slow to import

    from harness.rules.inference import LEVEL
    from harness.rules.runs.comparison import Comparisons, Side

    (one,) = Comparisons([plan], anytime=bool(lock.early_scope)).each
    is_tie = plan.require == "no worse" and plan.margin > 0
    worse, better = (
        (1.0, 0.5) if plan.is_on_a_cost else (1.0, 0.0) if plan.less_is_better else (0.0, 1.0)
    )
    pair = one.terms(*(Side.exactly(np.array(v)) for v in (better if is_tie else worse, better)))

    def is_enough(pairs: int) -> bool:
        return bool(one.is_met(one.conclude(pairs * pair, LEVEL / len(lock.comparisons))))

    repeats = lock.repeats if plan.scope == "suite" else 1
    if is_enough(cases * repeats):
        return None
    needed = bisect_left(range(ceilings.TRIALS), True, lo=cases * repeats, key=is_enough)
    size, least = counted_noun(cases, lock.unit), counted_noun(needed, lock.unit)
    if plan.scope == "suite":
        size += f" and {counted_noun(repeats, 'repeat')}"
        least = counted_noun(-(-needed // cases), "repeat")
    at_best = f": even if {plan.treatment} wins every time"
    if is_tie:
        at_best = f" unless {plan.treatment} does better: if the arms do exactly as well"
    other = ', or scope = "suite" if only these cases matter' if plan.scope != "suite" else ""
    return f"{size}{at_best}, it needs at least {least}{other}"
