"""The statistics. The case is the unit: its repeats, and a chain's steps, are not independent.

Nor are the members of a team or the cases of a group, so each "case" here may be one of those.
"""

from collections.abc import Sequence
from math import comb, exp
from statistics import fmean

import numpy as np
from scipy import special

from harness.analysis.results import FinishedRun, may_stop_early
from harness.rules.runs.inference import LEVEL, AnytimeCosts, AnytimeRates, FixedCosts, FixedRates
from harness.rules.runs.inference import sign_test as chance_of_wins

Interval = tuple[float, float]


class Statistics:
    """Intervals and tests for a sample whose size was fixed before the run."""

    _rates: FixedRates | AnytimeRates = FixedRates()
    _costs = FixedCosts()

    def rate_interval(self, case_rates: Sequence[float]) -> Interval:
        """Clopper-Pearson, where a case counts as the share of its trials that passed."""
        passed, failed = sum(case_rates), len(case_rates) - sum(case_rates)
        low = special.betaincinv(passed, failed + 1, LEVEL / 2) if passed > 0 else 0.0
        high = special.betaincinv(passed + 1, failed, 1 - LEVEL / 2) if failed > 0 else 1.0
        return float(low), float(high)

    def paired_interval(self, differences: Sequence[float]) -> Interval:
        return self._rates.interval(np.zeros(len(differences)), np.array(differences, dtype=float))

    def is_ahead(self, leads: Sequence[float], level: float) -> bool:
        """Whether paired leads are above zero, by the test that decides a frozen comparison."""
        sums = self._rates.terms(np.zeros(len(leads)), np.array(leads, dtype=float)).sum(axis=0)
        return bool(self._rates.is_above(sums, level))

    def sign_test(self, differences: Sequence[float]) -> float:
        fewer, more = np.sort([sum(d < 0 for d in differences), sum(d > 0 for d in differences)])
        return min(float(chance_of_wins(more, fewer)), 1.0)

    def ratio_logs(self, control: Sequence[float], treatment: Sequence[float]) -> Interval:
        """The logarithms of the ends of the interval for the ratio of two mean costs."""
        return self._costs.interval(*(np.array(side, dtype=float) for side in (control, treatment)))

    def cost_interval(self, case_costs: Sequence[float]) -> Interval | None:
        """The interval for a mean cost, or None where the cases are too few."""
        if not fmean(case_costs):
            return 0.0, 0.0
        return ratios(self.ratio_logs([1.0] * len(case_costs), case_costs))


class AnytimeStatistics(Statistics):
    """Wider intervals for a run that may stop early, which hold wherever it stops."""

    _rates = AnytimeRates()
    _costs = AnytimeCosts()

    def rate_interval(self, case_rates: Sequence[float]) -> Interval:
        low, high = self.paired_interval([2 * rate - 1 for rate in case_rates])
        return (low + 1) / 2, (high + 1) / 2

    def sign_test(self, differences: Sequence[float]) -> float:
        return AnytimeRates.p_value(np.sign(np.array(differences, dtype=float)))


def statistics_for(*runs: FinishedRun) -> Statistics:
    return AnytimeStatistics() if any(map(may_stop_early, runs)) else Statistics()


def ratios(logs: Interval) -> Interval | None:
    """An interval from the logarithms of its ends, or None if an end is as good as unbounded."""
    return (exp(logs[0]), exp(logs[1])) if max(map(abs, logs)) < 100 else None


def pass_at(k: int, trials: int, passed: int) -> float:
    """The chance that at least one of k trials passes, estimated without bias."""
    return 1 - comb(trials - passed, k) / comb(trials, k)


def pass_all(k: int, trials: int, passed: int) -> float:
    """The chance that all of k trials pass."""
    return comb(passed, k) / comb(trials, k)
