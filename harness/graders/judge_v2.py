"""`judge-v2`: as `judge-v1`, but an untidy reply counts, and a mention of `<think>` stays.

A library reads an untidy reply in the run. Its later versions may read otherwise, so the row keeps
the score that it found, and this rule checks that the reply states it.
"""

import re

from harness.errors import EvidenceError
from harness.graders.judge_v1 import Judged
from harness.graders.thinking import without_thinking
from harness.records.rows import Judgement

_SCORE = re.compile(r"""(?<![\w\\])["']?score["']?\s*+:\s*+["']?(-?\d*\.?\d++)""")


def scores_stated_in(said: str) -> set[float]:
    return {float(number) for number in _SCORE.findall(said)}


class LenientlyJudged(Judged):
    spoken = staticmethod(without_thinking)
    is_lenient = True

    def score_of(self, judgement: Judgement, said: str) -> float | None:
        if (score := self.score_in(said)) is not None:
            return score
        if judgement.score is not None and judgement.score not in scores_stated_in(said):
            raise EvidenceError("a row has a score that its judge's reply does not state")
        return judgement.score


RULE = LenientlyJudged
