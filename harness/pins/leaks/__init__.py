"""Searching what an agent can read for its case's solution, its hidden tests and the corpus."""
