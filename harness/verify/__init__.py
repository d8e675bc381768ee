"""The second claim of `verify`: the scores follow from the sealed bytes.

`replay` makes that claim. It needs the rules, and no agent, sandbox, grader or plan. `checklist`
joins it to the first claim, which is that of `integrity`.
"""
