"""What the manual states of the frozen comparisons, by seeded simulation."""

import numpy as np
import pytest

from harness.analysis.statistics import AnytimeStatistics
from harness.rules.runs.comparison import Comparisons, Conclusion, Side
from harness.rules.runs.inference import AnytimeRates
from simulated import STUDIES, comparison, costs, decide, passes

BETTER, NO_WORSE, WORSE, INCONCLUSIVE = Conclusion
DESIGNS = [
    ("population", 10, 1),
    ("population", 10, 5),
    ("population", 30, 3),
    ("population", 100, 1),
    ("suite", 10, 1),
    ("suite", 10, 6),
]
every_design = pytest.mark.parametrize(("scope", "cases", "repeats"), DESIGNS)
either_stop = pytest.mark.parametrize("stop", ["end", "early"])


def studies(stop):
    """Deciding after every case costs far more, and its rate lies far enough under the bound."""
    return STUDIES if stop == "end" else 1000


def false_findings(ended):
    return np.isin(ended.conclusions, [BETTER, WORSE]).any(axis=0).mean()


def rates_with_no_effect(chance, scope, shape):
    """Cases differ, and each may suit one arm, but the arms' means are the same."""
    if scope == "suite":
        own = chance.beta(0.5, 0.5, (1, shape[1], 1))
        return passes(chance, own, own[:, ::-1], shape)
    return passes(chance, *chance.beta(0.5, 0.5, (2, *shape[:2], 1)), shape)


@pytest.mark.soak
@every_design
@either_stop
def test_rates_and_scores_give_few_false_findings(scope, cases, repeats, stop):
    chance, shape = np.random.default_rng(cases), (studies(stop), cases, repeats)
    worlds = [
        ("correct", passes(chance, 0.5, 0.5, shape)),
        ("cheated", passes(chance, 0.1, 0.1, shape)),
        ("flag:sorry", rates_with_no_effect(chance, scope, shape)),
        # The treatment wins most cases a little, and loses a few wholly.
        ("score", (np.full(shape, 0.8), (chance.random(shape) < 0.8) * 1.0)),
        ("score", (chance.beta(2, 2, shape), chance.beta(0.3, 0.3, shape))),
    ]
    for on, draw in worlds:
        assert false_findings(decide([comparison(on=on, scope=scope, stop=stop)], [draw])) <= 0.06


@pytest.mark.soak
@every_design
@either_stop
def test_log_normal_costs_give_few_false_findings(scope, cases, repeats, stop):
    chance = np.random.default_rng(cases)
    shape = (studies(stop), cases, repeats)
    plan = comparison(on="usd", scope=scope, stop=stop, margin=0.1)
    worlds = [(1, (0.5, 0.5)), (1.5, (1, 1)), (0, (0.5, 1.5)), (1, (1, 0.3)), (0, (0.3, 2))]
    for case_spread, spreads in worlds:
        control, treatment = costs(chance, shape, case_spread, spreads, same_cases=scope == "suite")
        assert false_findings(decide([plan], [(control, treatment)])) <= 0.06
        at_the_margin = decide([plan], [(control, treatment * 1.1)]).conclusions
        assert (at_the_margin <= NO_WORSE).mean() <= 0.06


@pytest.mark.soak
@every_design
@either_stop
def test_a_loss_as_large_as_the_margin_is_seldom_called_no_worse(scope, cases, repeats, stop):
    chance, shape = np.random.default_rng(cases), (studies(stop), cases, repeats)
    for rate, margin in [(1, 0.05), (1, 0.25), (0.98, 0.1), (0.6, 0.2)]:
        plan = comparison(scope=scope, stop=stop, margin=margin)
        found = decide([plan], [passes(chance, rate, rate - margin, shape)]).conclusions
        assert (found <= NO_WORSE).mean() <= 0.06


@pytest.mark.parametrize("margin", [0.01, 0.05, 0.1, 0.2])
@pytest.mark.parametrize("tiny_gain", [0, 0.001])
def test_with_only_outright_losses_that_holds_exactly_at_every_size(margin, tiny_gain):
    from scipy import stats  # not at the top, where every worker would pay for it

    (one,) = Comparisons([comparison(margin=margin)], anytime=False).each
    control, share_lost = np.array([1 - tiny_gain, 1]), (margin + tiny_gain) / (1 + tiny_gain)
    tie, loss = one.terms(Side.exactly(control), Side.exactly(np.array([1.0, 0])))
    cases, lost = np.meshgrid(np.arange(1, 600), np.arange(130), indexing="ij")
    lost = np.minimum(lost, cases)
    sums = np.multiply.outer(cases - lost, tie) + np.multiply.outer(lost, loss)
    claimed = one.conclude(sums, 0.05) == NO_WORSE
    assert 0.04 < (stats.binom.pmf(lost, cases, share_lost) * claimed).sum(axis=1).max() <= 0.06


@pytest.mark.soak
@every_design
@either_stop
def test_four_comparisons_at_once_give_few_false_findings(scope, cases, repeats, stop):
    chance, shape = np.random.default_rng(cases), (min(studies(stop), 2000), cases, repeats)
    measures = ("correct", "score", "flag:sorry", "tokens")
    draws = [passes(chance, 0.5, 0.5, shape) for _ in range(3)]
    draws.append(costs(chance, shape, 0, (0.5, 1)))
    # With so wide a margin all are "no worse", which must not hand their level on.
    for margin in (0, 0.9):
        plans = [
            comparison(on=on, scope=scope, stop=stop, margin=margin, require="better")
            for on in measures
        ]
        assert false_findings(decide(plans, draws)) <= 0.06


def test_holms_method_hands_on_the_level_of_a_comparison_that_is_decided():
    def found(*wins):
        draws = [(np.zeros((1, 20, 1)), (np.arange(20) < n).reshape(1, 20, 1) * 1.0) for n in wins]
        return decide([comparison()] * len(wins), draws).conclusions[:, 0].tolist()

    # Six wins have p = 0.031, seven 0.016 and eight 0.008.
    assert found(6) == [BETTER]
    assert found(6, 0) == [INCONCLUSIVE, INCONCLUSIVE]
    assert found(6, 7, 8) == [BETTER, BETTER, BETTER]
    assert found(6, 6, 8) == [INCONCLUSIVE, INCONCLUSIVE, BETTER]


@pytest.mark.soak
@pytest.mark.parametrize(("gain", "most"), [(0.3, 0.35), (0.2, 0.55)])
@pytest.mark.parametrize("middle", [0.5, 0.7])
def test_an_early_stop_saves_most_of_two_hundred_cases(gain, most, middle):
    draw = passes(np.random.default_rng(1), middle - gain / 2, middle + gain / 2, (2000, 200, 1))
    assert np.median(decide([comparison(stop="early")], [draw]).share) <= most


def test_intervals_hold_where_a_run_stops():
    control, treatment = passes(np.random.default_rng(2), 0.4, 0.6, (400, 200, 1))
    made = decide([comparison(stop="early")], [(control, treatment)]).share * 200
    statistics, missed = AnytimeStatistics(), np.zeros(2)
    for old, new, cases in zip(
        control[..., 0], treatment[..., 0], made.round().astype(int), strict=True
    ):
        low, high = AnytimeRates().interval(old[:cases], new[:cases])
        least, most = statistics.rate_interval(new[:cases])
        missed += not low < 0.2 < high, not least < 0.6 < most
    assert missed.max() <= 0.06 * 400


@pytest.mark.parametrize(
    ("differences", "margin", "conclusion"),
    [
        ([1] * 8 + [0] * 4, 0, BETTER),
        ([-1] * 8 + [0] * 4, 0.1, WORSE),
        ([0] * 100, 0.1, NO_WORSE),
        ([0] * 5, 0.1, INCONCLUSIVE),
        ([0] * 100, 0, INCONCLUSIVE),
        ([], 0.99, INCONCLUSIVE),
    ],
)
def test_a_conclusion_needs_enough_cases(differences, margin, conclusion):
    lead = np.array(differences, dtype=float).reshape(1, -1, 1)
    draw = np.maximum(-lead, 0), np.maximum(lead, 0)
    assert decide([comparison(margin=margin)], [draw]).conclusions.item() == conclusion


@pytest.mark.parametrize(
    ("control", "treatment", "conclusion"),
    [
        ([100] * 6, [70] * 6, BETTER),
        ([100] * 5, [70] * 5, INCONCLUSIVE),
        ([0.1 + 0.2] * 30, [0.3] * 30, NO_WORSE),
        ([100] * 8, [0] * 8, BETTER),
        ([0] * 8, [100] * 8, WORSE),
        ([0] * 8, [0] * 8, NO_WORSE),
        ([0, *range(100, 130)], [0, *range(50, 80)], BETTER),
        # A fixed surcharge on costs that are far from log-normal in their ratio.
        ([2**n for n in range(12)] * 15, [2**n + 200 for n in range(12)] * 15, WORSE),
        ([2**n + 200 for n in range(10)], [2**n for n in range(10)], BETTER),
    ],
)
def test_costs_that_are_equal_free_or_oddly_shaped_are_decided_sensibly(
    control, treatment, conclusion
):
    draw = [np.array(side, dtype=float).reshape(1, -1, 1) for side in (control, treatment)]
    assert decide([comparison(on="usd", margin=0.05)], [draw]).conclusions.item() == conclusion
