"""Who has the network, in the same words before a run and after it."""

from collections import Counter

from harness.records.lock import Lock
from harness.words import counted_noun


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
