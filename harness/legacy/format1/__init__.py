"""Format 1, as release one stored it: verifying it, closing an open run, and converting it."""
