"""Clients of the core. Each makes a plan or reads a run, and the core knows none of them."""
