"""Grading by the reward that a grader gave, whatever its exit status."""

from collections.abc import Mapping
from statistics import fmean

from harness.records.rows import Grading
from harness.rules.grades import Grade, GradingRule, Work, pass_mark, reward_in_words
from harness.rules.grades.command import timed_out

_NO_REWARD = "the grader left no reward that can be read"
_NAME_THE_PART = "name the part that counts in grading.reward_part"
_USUAL_NAMES = frozenset(
    {"score", "success", "passed", "pass", "resolved", "solved", "correct", "accuracy"}
)


class _NoRewardError(Exception):
    """A grader's result gives no score. The message says why."""


class Reward(GradingRule):
    """`reward-v1`: the score is the named part, or else `reward`, or else the mean of the parts."""

    def grade(self, work: Work) -> Grade:
        try:
            reward = self._reward(work.seen.grading, work.expected.reward_part)
        except _NoRewardError as error:
            return self.without_a_reward(work, str(error))
        passed = reward >= pass_mark(work.expected)
        return Grade("correct" if passed else "wrong", passed=passed, score=reward)

    def reward(self, grading: Grading, part: str | None) -> float | None:
        try:
            return self._reward(grading, part)
        except _NoRewardError:
            return None

    def own_failure(self, grading: Grading, part: str | None, *, is_sound: bool) -> str | None:
        try:
            self._reward(grading, part)
        except _NoRewardError as error:
            return str(error)
        return None

    def without_a_reward(self, work: Work, why: str) -> Grade:
        return Grade("ungradable", why=why)

    def counted_parts(self, parts: Mapping[str, float], named: str | None) -> list[float]:
        """The parts whose mean is the score."""
        if named and named in parts:
            return [parts[named]]
        if "reward" in parts:  # even with another named: some tasks of a set have only this one
            return [parts["reward"]]
        return self.guessed_parts(parts, named)

    def guessed_parts(self, parts: Mapping[str, float], named: str | None) -> list[float]:
        """The parts that count where there is neither the named one nor `reward`."""
        if named:
            raise _NoRewardError(
                f"the grader gave {reward_in_words(parts)}, and no part named {named}"
            )
        return list(parts.values())

    def _reward(self, grading: Grading | None, named: str | None) -> float:
        if grading and grading.exit_code is None:
            raise _NoRewardError(timed_out(grading))
        if grading is None or not grading.scores:
            raise _NoRewardError(_NO_REWARD)
        counted = self.counted_parts(grading.scores, named)
        for part in counted:
            if not 0 <= part <= 1:
                why = f"the grader gave the reward {part:g}, and a score is from 0 to 1"
                raise _NoRewardError(f"{why}; {_NAME_THE_PART}" if len(counted) > 1 else why)
        return fmean(counted)


class OnePart(Reward):
    """`reward-v2`: one part of the reward is the score, and parts are never averaged.

    Where the reference solution earns a reward, a grader that hangs or gives none failed the agent.
    """

    counts_unfinished_work = True

    def own_failure(self, grading: Grading, part: str | None, *, is_sound: bool) -> str | None:
        if is_sound and _gave_nothing(grading):
            return None
        return super().own_failure(grading, part, is_sound=is_sound)

    def without_a_reward(self, work: Work, why: str) -> Grade:
        grading, grader = work.seen.grading, work.expected.grader
        if grading is None or grader is None:
            return Grade("ungradable", why="the grader did not run")
        if grader.has_solution and _gave_nothing(grading):
            why = f"{why}, though it works for the reference solution"
            return Grade("wrong", passed=False, why=why)
        return Grade("ungradable", why=why)

    def guessed_parts(self, parts: Mapping[str, float], named: str | None) -> list[float]:
        candidates = list(parts if len(parts) == 1 else _USUAL_NAMES.intersection(parts))
        if len(candidates) == 1 and not named:
            return [parts[candidates[0]]]
        problem = f"none is named {named}" if named else "any of them could be the score"
        raise _NoRewardError(
            f"the grader gave {reward_in_words(parts)}, and {problem}; {_NAME_THE_PART}"
        )


def _gave_nothing(grading: Grading) -> bool:
    return grading.exit_code is None or not grading.scores
