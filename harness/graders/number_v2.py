"""`number-v2`: as `number-v1`, but it reads `1.25E+03`, and a mention of `<think>` stays."""

import re
from fractions import Fraction

from harness.graders.number_v1 import Number
from harness.graders.thinking import without_thinking

# As spreadsheets, Java and Fortran write it, and as NumPy writes `1.e+03`.
_EXPONENT = re.compile(r"(?<=\d)\.?[eE](?=[-+\u2212]?\d)")


class ScientificNumber(Number):
    spoken = staticmethod(without_thinking)

    def stated_value(self, stated: str) -> Fraction | None:
        return super().stated_value(_EXPONENT.sub("e", stated))

    def readings(self, answer: str) -> list[str]:
        return super().readings(_EXPONENT.sub("e", answer))


RULE = ScientificNumber
