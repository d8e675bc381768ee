"""`power`: what a plan's comparisons can detect, by simulating the rule that will decide."""
