"""Checking a finished run offline, from its folder and the trusted keys alone."""
