"""Pure rules that turn evidence into rows, and rows into a report.

The runner and the verifier call the same judge, which takes its rules from the lock. The small
modules beside `rules/` are shared by the revisions, so their meaning is fixed too.
"""
