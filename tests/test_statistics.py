"""The statistics, against published examples and against chance."""

import random

import pytest

from harness.analysis.forecasts import smallest_effect
from harness.analysis.statistics import Statistics, pass_all, pass_at

statistics = Statistics()


@pytest.mark.parametrize(
    ("passed", "cases", "interval"),
    [
        (81, 263, (0.2527, 0.3676)),
        (15, 148, (0.0578, 0.1617)),
        (0, 20, (0, 0.1684)),
        (1, 29, (0.0009, 0.1776)),
    ],
)
def test_rate_intervals_agree_with_newcombes_examples_of_clopper_pearson(passed, cases, interval):
    # Newcombe, Statistics in Medicine 17 (1998), 857-872.
    rates = [1.0] * passed + [0.0] * (cases - passed)
    assert statistics.rate_interval(rates) == pytest.approx(interval, abs=5e-5)


def test_the_paired_interval_and_test_agree_with_fagerlands_example():
    # Bentur's 21 children, in Fagerland, Lydersen and Laake, Statistics in Medicine 33 (2014).
    differences = [1] + [-1] * 7 + [0] * 13
    assert statistics.paired_interval(differences) == pytest.approx((-0.508, -0.013), abs=5e-4)
    assert statistics.sign_test(differences) == pytest.approx(0.070, abs=5e-4)


def test_pass_at_k_and_pass_all_k_count_the_subsets():
    assert pass_at(2, trials=5, passed=2) == pytest.approx(7 / 10)
    assert pass_all(2, trials=5, passed=2) == pytest.approx(1 / 10)


@pytest.mark.parametrize("cases", [20, 50, 100])
def test_the_smallest_effect_is_called_better_four_times_in_five(cases):
    chance, effect, studies = random.Random(1), smallest_effect(cases), 2500
    weights = [0.25 + effect / 2, 0.25 - effect / 2, 0.5]
    samples = (chance.choices([1, -1, 0], weights, k=cases) for _ in range(studies))
    found = sum(
        statistics.sign_test(s) < 0.05 and statistics.paired_interval(s)[0] > 0 for s in samples
    )
    assert found / studies == pytest.approx(0.8, abs=0.02)
    assert smallest_effect(5) is None


@pytest.mark.parametrize("cases", [10, 14, 20, 50])
@pytest.mark.parametrize("repeats", [1, 8])
def test_with_no_true_effect_the_interval_excludes_zero_at_most_six_times_in_a_hundred(
    cases, repeats
):
    chance, found, studies = random.Random(cases), 0, 2000

    def rate():
        ability = chance.betavariate(0.5, 0.5)  # a case may suit one arm, with no effect overall
        return sum(chance.random() < ability for _ in range(repeats)) / repeats

    for _ in range(studies):
        low, high = statistics.paired_interval([rate() - rate() for _ in range(cases)])
        found += low > 0 or high < 0
    assert found <= 0.06 * studies
