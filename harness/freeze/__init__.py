"""From a plan to its lock and approval, and the preflight that checks both again."""
