"""`choice-v2`: as `choice-v1`, but a mention of `<think>` stays."""

from harness.graders.choice_v1 import Choice
from harness.graders.thinking import without_thinking


class SpokenChoice(Choice):
    spoken = staticmethod(without_thinking)


RULE = SpokenChoice
