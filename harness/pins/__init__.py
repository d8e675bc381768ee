"""From a plan to its lock: measuring everything that the plan depends on."""
