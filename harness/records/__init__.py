"""Frozen records for every format that is read or stored, and their JSON Schemas."""
