"""The statistics, against published examples and against chance."""

import random

import pytest

from harness.report import statistics
from harness.report.analysis import conclude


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
    assert statistics.pass_at(2, trials=5, passed=2) == pytest.approx(7 / 10)
    assert statistics.pass_all(2, trials=5, passed=2) == pytest.approx(1 / 10)


def test_the_smallest_effect_is_found_about_four_times_in_five():
    chance, effect = random.Random(1), statistics.smallest_effect(200, 0.5)
    weights = [0.25 + effect / 2, 0.25 - effect / 2, 0.5]
    found = sum(
        statistics.paired_interval(chance.choices([1, -1, 0], weights, k=200))[0] > 0
        for _ in range(600)
    )
    assert 0.75 < found / 600 < 0.85
    assert statistics.smallest_effect(5, 0.5) is None


@pytest.mark.parametrize("cases", [10, 14, 20, 50])
@pytest.mark.parametrize("repeats", [1, 8])
def test_with_no_true_effect_one_is_found_at_most_six_times_in_a_hundred(cases, repeats):
    chance, by_interval, by_conclusion, studies = random.Random(cases), 0, 0, 2000

    def rate():
        ability = chance.betavariate(0.5, 0.5)  # a case may suit one arm, with no effect overall
        return sum(chance.random() < ability for _ in range(repeats)) / repeats

    for _ in range(studies):
        differences = [rate() - rate() for _ in range(cases)]
        low, high = statistics.paired_interval(differences)
        if low > 0 or high < 0:
            by_interval += 1
            by_conclusion += conclude(differences, differences, 0) != "inconclusive"
    assert by_conclusion <= by_interval <= 0.06 * studies


@pytest.mark.parametrize(
    ("differences", "margin", "conclusion"),
    [
        ([1] * 8 + [0] * 4, 0, "better"),
        ([-1] * 8 + [0] * 4, 0.1, "worse"),
        ([0] * 100, 0.1, "no worse"),
        ([0] * 5, 0.1, "inconclusive"),
        ([0] * 100, 0, "inconclusive"),
    ],
)
def test_a_conclusion_needs_enough_cases(differences, margin, conclusion):
    assert conclude(differences, differences, margin) == conclusion
