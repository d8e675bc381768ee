"""What freeze refuses in a plan, and what it warns of."""
