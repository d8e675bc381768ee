"""`text-v2`: as `text-v1`, but a mention of `<think>` stays.

Where no rule is named, the thousands separators of a number are ignored too.
"""

import re

from harness.graders.notation import plain_typography
from harness.graders.text_v1 import Text
from harness.graders.thinking import without_thinking
from harness.records.corpus import Expected

_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?P<mark>{})\d{{3}}(?:(?P=mark)\d{{3}})*(?:\.\d+)?"
# A case's "100 200" may be two numbers, so there only a comma separates thousands.
_IN_A_CASE = re.compile(_GROUPED.format(","))
_IN_AN_ANSWER = re.compile(_GROUPED.format(r"[, ']|\{,\}|\\,"))


def _ungrouped(text: str, grouped: re.Pattern[str]) -> str:
    found = grouped.fullmatch(text)
    return text.replace(found["mark"], "") if found else text


class SpokenText(Text):
    spoken = staticmethod(without_thinking)

    def same(self, reading: str, stated: str, expected: Expected) -> bool:
        if super().same(reading, stated, expected):
            return True
        wanted = _ungrouped(plain_typography(stated).strip(), _IN_A_CASE)
        return expected.match is None and _ungrouped(reading, _IN_AN_ANSWER) == wanted


RULE = SpokenText
