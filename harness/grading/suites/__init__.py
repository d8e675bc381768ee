"""Getting the outcome of each test from the command that runs a suite."""
