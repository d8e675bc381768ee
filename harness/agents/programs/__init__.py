"""The built-in agents. Each is a script that speaks the `external` protocol.

They use the standard library alone and import nothing from the harness, so they start quickly and
run inside any sandbox.
"""
