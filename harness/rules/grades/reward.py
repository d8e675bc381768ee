"""`reward-v1`: the grader's reward is the score, whatever its exit status."""

from collections.abc import Mapping
from statistics import fmean

from harness.records.rows import Grading
from harness.rules.grades import Grade, GradingRule, Work, pass_mark
from harness.rules.grades.command import timed_out


def mean_reward(grading: Grading | None, named: str | None) -> float | str:
    """The `named` part, or else `reward`, or else the mean of the parts; or why there is none."""
    if grading and grading.exit_code is None:
        return timed_out(grading)
    if grading is None or not grading.scores:
        return "the grader left no reward that can be read"
    parts, name = grading.scores, named or "reward"
    if name not in parts and "reward" in parts:  # a task with one reward, among others with several
        name = "reward"
    if named and name not in parts:
        return f"the grader gave {reward_in_words(parts)}, and no part named {named}"
    counted = [parts[name]] if name in parts else list(parts.values())
    if outside := [part for part in counted if not 0 <= part <= 1]:
        mend = "; name the part that counts in grading.reward_part" * (len(counted) > 1)
        return f"the grader gave the reward {outside[0]:g}, and a score is from 0 to 1{mend}"
    return fmean(counted)


def reward_in_words(parts: Mapping[str, float]) -> str:
    if parts.keys() == {"reward"}:
        return f"the reward {parts['reward']:g}"
    return "the rewards " + ", ".join(f"{name} {value:g}" for name, value in parts.items())


class Reward(GradingRule):
    def own_failure(self, grading: Grading, part: str | None, *, is_sound: bool) -> str | None:
        return why if isinstance(why := mean_reward(grading, part), str) else None

    def grade(self, work: Work) -> Grade:
        if isinstance(reward := mean_reward(work.seen.grading, work.expected.reward_part), str):
            return Grade("ungradable", why=reward)
        passed = reward >= pass_mark(work.expected)
        return Grade("correct" if passed else "wrong", passed=passed, score=reward)


# `reward-v2`: one part of the grader's reward is the score, and parts are never averaged.
#
# Where the reference solution earns a reward, a grader that hangs or gives none failed the agent.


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


def counted_reward(grading: Grading, named: str | None) -> float | str:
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
        return why if isinstance(why := counted_reward(grading, part), str) else None

    def grade(self, work: Work) -> Grade:
        grading, grader = work.seen.grading, work.expected.grader
        if grading is None or grader is None:
            return Grade("ungradable", why="the grader did not run")
        reward = counted_reward(grading, work.expected.reward_part)
        if not isinstance(reward, str):
            passed = reward >= pass_mark(work.expected)
            return Grade("correct" if passed else "wrong", passed=passed, score=reward)
        if grader.has_solution and _gave_nothing(grading):
            why = f"{reward}, though it works for the reference solution"
            return Grade("wrong", passed=False, why=why)
        return Grade("ungradable", why=reward)
