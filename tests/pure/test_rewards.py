"""Which part of a reward is the score."""

from types import SimpleNamespace

import pytest

from harness.rules.revisions import class_named

TIMED = {"accuracy": 1, "seconds": 12.5}


def graded(parts):
    return SimpleNamespace(exit_code=0, scores=parts)


@pytest.mark.parametrize(
    ("revision", "parts", "named", "reward"),
    [
        ("reward-v1", {"a": 1, "b": 0.5}, None, 0.75),
        ("reward-v1", {"reward": 0.5, "seconds": 12.5}, None, 0.5),
        ("reward-v1", {"reward": 0.5}, "accuracy", 0.5),
        ("reward-v1", TIMED, "accuracy", 1),
        ("reward-v2", {"score": 1.0, "errored_criteria_count": 0}, None, 1),
        ("reward-v2", {"success": 1, "eligible": 1, "unsupported": 0}, None, 1),
        ("reward-v2", {"f1": 0.5}, None, 0.5),
        ("reward-v2", {"reward": 0.5, "success": 1}, None, 0.5),
        ("reward-v2", {"reward": 0.5, "success": 1}, "success", 1),
        ("reward-v2", {"reward": 0.5}, "success", 0.5),
    ],
)
def test_the_part_that_counts(revision, parts, named, reward):
    assert class_named(revision, "grader")().reward(graded(parts), named) == reward


@pytest.mark.parametrize(
    ("revision", "parts", "named", "named_in_the_failure"),
    [
        ("reward-v1", TIMED, None, "grading.reward_part"),
        ("reward-v1", TIMED, "seconds", "12.5"),
        ("reward-v1", TIMED, "style", "style"),
        ("reward-v2", {"score": 0.5, "success": 1}, None, "grading.reward_part"),
        ("reward-v2", {"a": 1, "b": 0.5}, None, "grading.reward_part"),
        ("reward-v2", {"score": 1}, "style", "style"),
        ("reward-v2", {"score": 12.5}, None, "12.5"),
    ],
)
def test_a_reward_that_gives_no_score_is_the_graders_failure(
    revision, parts, named, named_in_the_failure
):
    rule = class_named(revision, "grader")()
    assert rule.reward(graded(parts), named) is None
    assert named_in_the_failure in rule.own_failure(graded(parts), named, is_sound=True)
