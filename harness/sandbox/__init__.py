"""Rooms, processes and isolation."""
