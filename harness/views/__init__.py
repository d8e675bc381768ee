"""How runs and their figures are shown."""
