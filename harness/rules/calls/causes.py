"""The causes of a call's ending, and the outcome that each belongs to."""

from harness.records.rows import Cause, Outcome

_CAUSES: dict[Outcome, tuple[Cause, ...]] = {
    "completed": ("finished", "refusal"),
    "limit": ("seconds", "tokens", "requests", "messages", "output", "context_full"),
    "provider_error": ("provider", "outage", "quota", "account"),
    "runtime_error": ("runtime", "room", "grader", "judge"),
    "check_failed": ("reads", "tools", "server", "metric", "model", "price", "context", "drift"),
    "interrupted": ("signal", "crash", "budget", "allowance", "queue", "suspended", "machine"),
}
OUTCOME = {cause: outcome for outcome, causes in _CAUSES.items() for cause in causes}

# A call that ends so says nothing about the agent.
VOID: frozenset[Cause] = frozenset({*_CAUSES["interrupted"], "drift"})
# The agent finished, or used up its allowance. Any other ending is a failure.
THE_AGENTS_OWN: frozenset[Cause] = frozenset({*_CAUSES["completed"], *_CAUSES["limit"]})
# The agent finished. At most, what was to score its work failed.
ANSWERED: frozenset[Cause] = frozenset({"finished", "grader", "judge"})
# The agent was stopped or crashed, but its room may show that the work was done.
GRADED_ALL_THE_SAME: frozenset[Cause] = frozenset({*_CAUSES["limit"], "runtime"})
# The plan's `retries` apply to these.
RETRIED: frozenset[Cause] = frozenset({"provider", "outage", "runtime", "context", "server"})
# No retry fixes these, and every other call would end the same way. Someone must act first.
NEED_MENDING: frozenset[Cause] = frozenset({"quota", "account", "model", "price", "machine"})
# The agent's work was sound, and what was to score it failed.
GRADING_FAILED: frozenset[Cause] = frozenset({"grader", "judge"})
# After an agent has finished, these leave its stored work good to grade.
LEAVE_WORK_UNGRADED: frozenset[Cause] = VOID | NEED_MENDING | GRADING_FAILED
