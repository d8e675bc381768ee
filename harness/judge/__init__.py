"""Pure rules that turn evidence into rows and rows into a report.

The runner and the verifier call the same code. A rule with a revision name, such as `exact-v1`,
never changes its meaning: a new meaning gets a new name.
"""
