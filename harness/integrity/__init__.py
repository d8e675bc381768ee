"""The first claim of `verify`: these are the bytes that trusted keys approved and sealed.

`checks` makes that claim. It needs no rule, and reads only a few fields of the lock and the calls.
"""
