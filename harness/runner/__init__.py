"""Running an approved plan: the schedule, the budget, and one call from start to end."""
