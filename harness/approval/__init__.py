"""Freezing and approving a lock, and the preflight that checks both again."""
