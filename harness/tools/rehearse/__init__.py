"""`rehearse`: a plan tried for free, through the one runner."""
