"""`swebench-v2`: as `swebench-v1`, but the patch of an agent that met a limit counts too."""

from harness.graders.swebench_v1 import Resolved


class ResolvedEvenIfUnfinished(Resolved):
    counts_unfinished_work = True


RULE = ResolvedEvenIfUnfinished
