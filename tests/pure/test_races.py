"""The race's test keeps its promise, in seeded simulations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.approval.races import assumed, simulate
from harness.records.plan import Selection
from harness.rules.runs.race_test import Race
from harness.tools.importers.git.design import design_for

STUDIES = 1000


@pytest.mark.parametrize("arms", [2, 6])
@pytest.mark.parametrize("best", [0, -1])
def test_an_arm_that_is_just_over_the_margin_ahead_is_seldom_passed_over(arms, best):
    rates = np.full(arms, 0.5)
    rates[best] += 0.101

    def draw(rng, going):
        return (rng.random((len(going), arms)) < rates).astype(float)

    found = simulate(Selection(margin=0.1), draw, arms, 300, STUDIES)
    assert found.decided.mean() > 0.5
    assert (found.decided & (found.pick != best % arms)).mean() <= 0.05


def test_a_suite_always_decides_and_is_seldom_wrong():
    scores = np.random.default_rng(0).random((STUDIES, 60, 4)).argsort(axis=1) < [30, 30, 30, 37]
    by_case = iter(np.moveaxis(scores.astype(float), 1, 0))
    suite = Selection(margin=0.1, scope="suite")
    found = simulate(suite, lambda _, going: next(by_case)[going], 4, 60, STUDIES)
    assert found.decided.all()
    assert (found.pick != 3).mean() <= 0.05
    assert np.median(found.ran.sum(axis=1)) < 4 * 60


def test_arms_that_are_far_apart_cost_less_than_close_ones():
    shares = [
        simulate(Selection(margin=0.05), assumed(4, 1, gap=gap), 4, 200, 100).share_of(
            np.ones(4), 200
        )
        for gap in (0.01, 0.15)
    ]
    assert shares[0] > 2 * shares[1]


VALUES = st.lists(st.lists(st.sampled_from([0, 0.5, 1]), min_size=3, max_size=3), max_size=30)


@given(VALUES, st.booleans())
def test_some_arm_always_runs_and_a_wider_margin_is_shown_no_later(values, is_suite):
    race = Race(3, [(0, 0.1), (0, 0.3)], len(values) if is_suite else None)
    for unit in np.array(values, dtype=float)[:, None] if values else ():
        race.add(unit, unit)
        ((narrow, wide),) = race.holds()
        assert race.running.any()
        assert wide or not narrow


def test_an_import_writes_a_margin_that_its_cases_can_support():
    assert 'scope = "suite"' in design_for(12).text
    assert "margin = 0.125\n" in design_for(100).text
    assert "margin = 0.05\n" in design_for(600).text
