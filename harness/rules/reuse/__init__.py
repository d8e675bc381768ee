"""Taking an earlier run's trials in the place of launches."""
