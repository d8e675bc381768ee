"""`reward-v2`: one part of the grader's reward is the score, and parts are never averaged.

Where the reference solution earns a reward, a grader that hangs or gives none failed the agent.
"""

from collections.abc import Mapping

from harness.graders import Grade, GradingRule, Work, pass_mark
from harness.graders.command_v1 import timed_out
from harness.graders.reward_v1 import reward_in_words
from harness.records.rows import Grading

_USUAL_NAMES = frozenset(
    {"score", "success", "passed", "pass", "resolved", "solved", "correct", "accuracy"}
)


def counted_part(parts: Mapping[str, float], named: str | None) -> str | None:
    """None if that is ambiguous."""
    if named in parts:
        return named
    if "reward" in parts:
        return "reward"
    candidates = list(parts if len(parts) == 1 else _USUAL_NAMES.intersection(parts))
    return candidates[0] if len(candidates) == 1 and not named else None


def reward_in(grading: Grading, named: str | None) -> float | str:
    """Or why there is none."""
    if grading.exit_code is None:
        return timed_out(grading)
    if not grading.scores:
        return "the grader left no reward that can be read"
    if (name := counted_part(grading.scores, named)) is None:
        problem = f"none is named {named}" if named else "any of them could be the score"
        return (
            f"the grader gave {reward_in_words(grading.scores)}, and {problem}; "
            "name the part that counts in grading.reward_part"
        )
    if not 0 <= (reward := grading.scores[name]) <= 1:
        return f"the grader gave the reward {reward:g}, and a score is from 0 to 1"
    return reward


def _gave_nothing(grading: Grading) -> bool:
    return grading.exit_code is None or not grading.scores


class OnePart(GradingRule):
    counts_unfinished_work = True

    def own_failure(self, grading: Grading, part: str | None, *, is_sound: bool) -> str | None:
        if is_sound and _gave_nothing(grading):
            return None
        return why if isinstance(why := reward_in(grading, part), str) else None

    def grade(self, work: Work) -> Grade:
        grading, grader = work.seen.grading, work.expected.grader
        if grading is None or grader is None:
            return Grade("ungradable", why="the grader did not run")
        reward = reward_in(grading, work.expected.reward_part)
        if not isinstance(reward, str):
            passed = reward >= pass_mark(work.expected)
            return Grade("correct" if passed else "wrong", passed=passed, score=reward)
        if grader.has_solution and _gave_nothing(grading):
            why = f"{reward}, though it works for the reference solution"
            return Grade("wrong", passed=False, why=why)
        return Grade("ungradable", why=reward)


RULE = OnePart
