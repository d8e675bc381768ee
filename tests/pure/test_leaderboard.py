"""How often the ranking calls an arm worse, by seeded simulation."""

from types import SimpleNamespace

import numpy as np
import pytest

from harness.analysis.leaderboard import leaderboard
from harness.analysis.statistics import Statistics
from harness.rules.runs.trial_values import Value


def results_of(solved):
    known = {f"c{number}": float(value) for number, value in enumerate(solved)}
    values = {case: Value.exactly(value) for case, value in known.items()}
    return SimpleNamespace(
        known_by_unit=lambda on: known if on in ("correct", "score") else {},
        by_unit=lambda on: values if on in ("correct", "score") else {},
    )


def share_marked_worse(rates, arm, runs=200):
    chance, marked = np.random.default_rng(0), 0
    for _ in range(runs):
        results = {n: results_of(chance.random(100) < rate) for n, rate in enumerate(rates)}
        marked += arm in leaderboard(results, Statistics(), (), None, None).at("worse")
    return marked / runs


@pytest.mark.parametrize("arms", [2, 12])
def test_an_arm_as_good_as_any_is_seldom_marked_worse(arms):
    assert share_marked_worse([0.6] * arms, arm=0) < 0.05


def test_an_arm_that_is_far_behind_is_marked_worse():
    assert share_marked_worse([0.3, *[0.6] * 5], arm=0, runs=50) > 0.9
