"""`reward-v1`: the grader's reward is the score, whatever its exit status."""

from collections.abc import Mapping
from statistics import fmean

from harness.graders import Grade, GradingRule, Work, pass_mark
from harness.graders.command_v1 import timed_out
from harness.records.rows import Grading


def reward_in(grading: Grading | None, named: str | None) -> float | str:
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
        return why if isinstance(why := reward_in(grading, part), str) else None

    def grade(self, work: Work) -> Grade:
        if isinstance(reward := reward_in(work.seen.grading, work.expected.reward_part), str):
            return Grade("ungradable", why=reward)
        passed = reward >= pass_mark(work.expected)
        return Grade("correct" if passed else "wrong", passed=passed, score=reward)


RULE = Reward
