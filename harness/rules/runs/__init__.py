"""The rules for a whole run: its trials, spending, report, comparisons and early stop."""
