"""Which part of a reward is the score."""

from types import SimpleNamespace

import pytest

from harness.rules.grades.reward import mean_reward

TIMED = {"accuracy": 1, "seconds": 12.5}


@pytest.mark.parametrize(
    ("parts", "named", "found"),
    [
        ({"a": 1, "b": 0.5}, None, 0.75),
        ({"reward": 0.5, "seconds": 12.5}, None, 0.5),
        ({"reward": 0.5}, "accuracy", 0.5),
        (TIMED, "accuracy", 1),
        (TIMED, None, "grading.reward_part"),
        (TIMED, "seconds", "from 0 to 1"),
        (TIMED, "style", "no part named style"),
    ],
)
def test_the_part_that_counts(parts, named, found):
    reward = mean_reward(SimpleNamespace(exit_code=0, scores=parts), named)
    assert found in reward if isinstance(found, str) else reward == found
