"""The causes of a call's ending, and the outcome that each belongs to."""

from harness.records.rows import Cause, Outcome

_CAUSES: dict[Outcome, tuple[Cause, ...]] = {
    "completed": ("finished",),
    "limit": ("seconds", "tokens", "requests", "output"),
    "provider_error": ("provider", "quota"),
    "runtime_error": ("runtime", "room", "grader"),
    "check_failed": ("reads", "tools", "metric", "model", "context", "drift"),
    "interrupted": ("signal", "crash", "budget", "allowance", "queue"),
}
OUTCOME = {cause: outcome for outcome, causes in _CAUSES.items() for cause in causes}

# A call that ends so says nothing about the agent.
VOID: frozenset[Cause] = frozenset({*_CAUSES["interrupted"], "drift"})
RETRIED: frozenset[Cause] = frozenset({"provider", "runtime", "context"})
