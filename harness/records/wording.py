"""Facts of a lock in words, which must read the same before a run and after it."""

from collections import Counter
from collections.abc import Sequence

from harness.base.words import counted_noun, some
from harness.records.lock import EarlierRun, Lock
from harness.records.plan import COSTS, FLAG, Comparison

_SUBJECTS = {"correct": "", "cheated": " on cheating", "usd": " on dollars"}


def subject_of(on: str) -> str:
    """What a comparison is about, as words that follow its arms. Correctness goes unsaid."""
    return _SUBJECTS.get(on, f" on {on.replace(FLAG, 'the flag ', 1)}")


def margin_of(on: str, margin: float) -> str:
    size = f"{100 * margin:g}"
    if on in COSTS:
        return f"{size}%"
    return "1 point" if size == "1" else f"{size} points"


def claim(plan: Comparison, verb: str = "is") -> str:
    suite = " in this suite" if plan.scope == "suite" else ""
    margin = f", with a margin of {margin_of(plan.on, plan.margin)}" if plan.margin else ""
    return (
        f"{plan.treatment} {verb} {plan.require} than {plan.control}{subject_of(plan.on)}{suite}"
        f"{margin}"
    )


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


def who_has_the_network(lock: Lock) -> str | None:
    """Who has the network in live containers, or None if no case has one."""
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
