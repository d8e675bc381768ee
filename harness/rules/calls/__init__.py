"""The rules for one call: its outcome, cost, score, reads, flags and files."""
