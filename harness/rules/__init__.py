"""Pure rules that turn evidence into rows, and rows into a report.

The runner and the verifier use the same `Referee`, which takes its rules from the lock. Other code
gets a rule from `roles`, and never names a revision's class. `revisions` lists them all.

A revision never changes its meaning, which `tests/vectors` pins. The modules that revisions share
are therefore fixed too. Sentences, such as a row's `reason`, are no part of a meaning.
"""
