"""`metrics-v2`: as `metrics-v1`, and `val loss: 0.5` gives `val loss` besides `loss`."""

import re
from collections.abc import Iterable
from itertools import takewhile

from harness.judge.rules.metrics_v1 import MetricReader

# More words than this are a sentence, and no name.
_MOST_WORDS = 4
_LONGEST_NAME = 80
_WORD = re.compile(r"[^\W\d][\w./@-]*(?<![.-])")
_BOUNDARY = re.compile(r"""[\t,;|:=()\[\]{}"']|  """)
# As in `mode=train`, where the word belongs to what stands before it.
_SETTING = re.compile(r"= ?[^\W\d]\S*")
# A log's level, the value of the metric before, and words that only a sentence has.
_NO_PART = (
    *("DEBUG", "INFO", "WARN", "WARNING", "ERROR", "nan", "NaN", "inf"),
    *("the", "with", "and", "using"),
)
# After a number, these belong to it.
_UNIT = re.compile(r"[mnu]?s|sec(?:ond)?s?|min(?:ute)?s?|h|[kmgt]i?b|\w+/(?:s|it|step)", re.I)


class WholeNames(MetricReader):
    def names_of(self, pair: re.Match[str]) -> Iterable[str]:
        name, start = pair["name"], pair.start()
        before = pair.string[max(start - 2 * _LONGEST_NAME, 0) : start]
        *earlier, gap = _BOUNDARY.split(_SETTING.sub("|", before))[-1].split(" ")
        words = list(takewhile(_is_part_of_a_name, reversed(earlier)))[::-1]
        preceding = earlier[-len(words) - 1] if len(earlier) > len(words) else ""
        if words and preceding[-1:].isdigit() and _UNIT.fullmatch(words[0]):
            del words[0]
        whole = " ".join((*words, name))
        fits = 0 < len(words) < _MOST_WORDS and len(whole) <= _LONGEST_NAME
        return (name, whole) if fits and not gap else (name,)


def _is_part_of_a_name(word: str) -> bool:
    return bool(_WORD.fullmatch(word)) and word not in _NO_PART


RULE = WholeNames
