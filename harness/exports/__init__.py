"""Verified runs in formats that other programs read, with one file for each format."""
