"""Keys, the list of trusted signers, and signed statements."""
