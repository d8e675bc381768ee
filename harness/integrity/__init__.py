"""These are the bytes that trusted keys approved and sealed."""
