"""A frozen comparison in words, the same before a run and after it."""

from collections import Counter
from collections.abc import Sequence

from harness.base.words import counted_noun, some
from harness.records.lock import EarlierRun, Lock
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


# A run's lineage in words, the same before the run and after it.


def ending(earlier: EarlierRun) -> str:
    ended = {"open": "still open", "gone": "its folder is gone"}.get(earlier.ended, earlier.ended)
    return f"{ended}, rescored from {earlier.rescored_from}" if earlier.rescored_from else ended


def in_brief(lineage: Sequence[EarlierRun]) -> str:
    counts = ", ".join(f"{n:,} {ended}" for ended, n in Counter(e.ended for e in lineage).items())
    latest = [earlier.run_id for earlier in reversed(lineage)]
    return (
        f"{counted_noun(len(lineage), 'earlier run')} of the same plan or corpus ({counts}): "
        f"{some(latest)}"
    )


# Who has the network, in the same words before a run and after it.


def who_has_the_network(lock: Lock) -> str | None:
    """None where no case has a live container, as the isolation then says it all."""
    environments = map(lock.environment_of, lock.prompts)
    live = [terms for terms in environments if terms and terms.live]
    if not live:
        return None
    given = Counter(who for terms in live for who in terms.network)

    def share(count: int) -> str:
        if count == len(lock.prompts):
            return "has the network"
        return f"has the network in {count:,} of {counted_noun(len(lock.prompts), 'case')}"

    agent = share(given["agent"]) if given["agent"] else "has no network but the gateway"
    grader = share(given["grader"]) if given["grader"] else "has none"
    return f"the agent {agent}, and the grader {grader}"
