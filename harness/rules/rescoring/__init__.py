"""The rules for a run that scores the calls of another, its parent, again."""
