"""A frozen comparison in words, the same before a run and after it."""

from harness.records.plan import COSTS, FLAG, Comparison

_SUBJECTS = {"correct": "", "cheated": " on cheating", "usd": " on dollars"}


def subject_of(on: str) -> str:
    return _SUBJECTS.get(on, f" on {on.replace(FLAG, 'the flag ', 1)}")


def margin_of(on: str, margin: float) -> str:
    size = f"{100 * margin:g}"
    return f"{size}%" if on in COSTS else "1 point" if size == "1" else f"{size} points"


def claim(plan: Comparison, verb: str = "is") -> str:
    suite = " in this suite" if plan.scope == "suite" else ""
    margin = f", with a margin of {margin_of(plan.on, plan.margin)}" if plan.margin else ""
    return (
        f"{plan.treatment} {verb} {plan.require} than {plan.control}{subject_of(plan.on)}{suite}"
        f"{margin}"
    )
