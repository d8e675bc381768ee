"""The statistics. The case is the unit: its repeats, and a chain's steps, are not independent."""

from collections.abc import Sequence
from math import comb, sqrt
from statistics import fmean, pvariance

from scipy import optimize, stats

CONFIDENCE = 0.95
POWER = 0.8
_TAIL = (1 - CONFIDENCE) / 2

Interval = tuple[float, float]


def rate_interval(case_rates: Sequence[float]) -> Interval:
    """Clopper-Pearson over cases, where a case counts as the share of its trials that passed."""
    cases, passed = len(case_rates), sum(case_rates)
    low = stats.beta.ppf(_TAIL, passed, cases - passed + 1) if passed > 0 else 0.0
    high = stats.beta.ppf(1 - _TAIL, passed + 1, cases - passed) if passed < cases else 1.0
    return float(low), float(high)


def paired_interval(differences: Sequence[float]) -> Interval:
    """Bonett and Price's interval for paired proportions, on each case's difference in rate.

    It adds one case that is won and one that is lost, so it is never of zero width, as a
    t-interval would be when a few cases all agree.
    """
    padded = [*differences, 1.0, -1.0]
    margin = float(stats.norm.ppf(1 - _TAIL)) * sqrt(pvariance(padded) / len(padded))
    return max(fmean(padded) - margin, -1.0), min(fmean(padded) + margin, 1.0)


def sign_test(differences: Sequence[float]) -> float:
    """The exact two-sided p-value. With one trial a case, this is McNemar's exact test."""
    won, lost = sum(d > 0 for d in differences), sum(d < 0 for d in differences)
    return float(stats.binomtest(won, won + lost).pvalue) if won + lost else 1.0


def pass_at(k: int, trials: int, passed: int) -> float:
    """The chance that at least one of k trials passes, estimated without bias."""
    return 1 - comb(trials - passed, k) / comb(trials, k)


def pass_all(k: int, trials: int, passed: int) -> float:
    """The chance that all of k trials pass."""
    return comb(passed, k) / comb(trials, k)


def smallest_effect(cases: int, discordant: float) -> float | None:
    """The difference that so many paired cases would detect, by Connor's formula.

    `discordant` is the share of cases on which the arms disagree. None if no effect is enough.
    """
    z_level, z_power = (float(stats.norm.ppf(q)) for q in (1 - _TAIL, POWER))

    def cases_to_spare(effect: float) -> float:
        spread = z_level * sqrt(discordant) + z_power * sqrt(discordant - effect**2)
        return cases - (spread / effect) ** 2

    if cases_to_spare(discordant) < 0:
        return None
    return float(optimize.brentq(cases_to_spare, 1e-9, discordant))
