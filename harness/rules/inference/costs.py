"""The test for costs, which are skewed. It works on the logarithm of the ratio of two means."""

import math

import numpy as np
from scipy import special

from harness.rules.inference import Level, Mask, Numbers, PairedTest

# Less than any cost, and more than any rounding.
_TINY = 1e-9
# The skew of a small sample makes its variance less sure than Student's t supposes.
_SHARE_OF_FREEDOM = 0.5
# A sample shows less skew than the costs have.
_TIMES_THE_SKEW = 2
# No end lies beyond Fieller's at so many times the usual number of standard errors. Where costs
# are not log-normal, as with a fixed surcharge, Cox's estimate is biased and would never close in.
_MOST_WIDENING = 4
# The number of pairs from which the bound that holds at any time is tight.
_TUNING = 10


class FixedCosts(PairedTest):
    """The delta method's interval, widened for skew and to cover Cox's for log-normal costs.

    The first holds for any costs, given enough pairs. The second allows for the dear cases that a
    small sample has not met.
    """

    def terms(self, first: Numbers, second: Numbers) -> Numbers:
        paid = (first > 0) & (second > 0)
        log_first, log_second = (np.log(np.where(paid, side, 1)) for side in (first, second))
        with np.errstate(invalid="ignore"):  # a cost with no upper bound
            lead, size = log_second - log_first, (log_first + log_second) / 2
            cubes = (first ** (3 - power) * second**power for power in range(4))
            moments = *_moments(first, second, True), *_moments(lead, size, paid)
            return np.stack([*moments, *cubes], axis=-1)

    def is_above(self, sums: Numbers, level: Level) -> Mask:
        return self._low(sums, level) > _TINY

    def is_within_margin(self, sums: Numbers, level: Level) -> Mask:
        return self._low(sums, level) > -math.log1p(self.margin)

    def lower_end(self, first: Numbers, second: Numbers, level: float) -> float:
        return float(self._low(self.terms(first, second).sum(axis=0), level))

    def level_at(self, pairs: Numbers, level: Level) -> Level:
        return level

    @np.errstate(invalid="ignore", divide="ignore")
    def _low(self, sums: Numbers, level: Level) -> Numbers:
        """The interval's lower end, which is minus infinity where nothing can be said."""
        summary = _summary(sums[..., :6])
        pairs, first, second, var_first, var_second, covariance = summary
        level = self.level_at(pairs, level)
        quantile = _quantile((pairs - 1) * _SHARE_OF_FREEDOM, level)
        first, second = first + _TINY**2, second + _TINY**2
        estimate = np.log(second / first)
        variance = var_first / first**2 + var_second / second**2 - 2 * covariance / first / second
        error = np.sqrt(np.maximum(variance, 0) / pairs)
        skew = _skew(sums[..., 12:], pairs, first, second, variance)
        for_skew = _TIMES_THE_SKEW * skew * (2 * quantile**2 + 1) / 6  # Johnson's correction
        least = _fiellers_end(summary, _MOST_WIDENING * quantile)

        paid, lead, _, var_lead, var_size, covariance = _summary(sums[..., 6:12])
        variance = var_lead / paid + (var_lead * var_size + covariance**2) / (paid - 1)
        cox = np.where(paid > 1, lead + covariance - quantile * np.sqrt(variance), estimate)

        low = np.fmax(np.minimum(cox, estimate - (quantile + for_skew) * error), least)
        # Fewer pairs could all lean one way by chance, however closely they agree.
        is_enough = 2 * 0.5**pairs < level
        return np.where(is_enough & ~np.isnan(low), low, -np.inf)


class AnytimeCosts(FixedCosts):
    """The same interval, at the stricter level of Robbins's normal-mixture boundary.

    No test of an unbounded mean is exact, so this rests on the same approximation as the interval.
    """

    def level_at(self, pairs: Numbers, level: Level) -> Level:
        squared = (1 + _TUNING / pairs) * (np.log1p(pairs / _TUNING) - 2 * np.log(level))
        stricter: Numbers = 2 * special.ndtr(-np.sqrt(squared))
        return stricter


def _quantile(freedom: Numbers, level: Level) -> Numbers:
    """Student's quantile. It is slow and simulations share a few, so each is worked out once."""
    both = np.asarray(freedom + 1j * level)
    distinct, places = np.unique(both, return_inverse=True)
    found: Numbers = -special.stdtrit(distinct.real, distinct.imag / 2)[places].reshape(both.shape)
    return found


def _fiellers_end(summary: tuple[Numbers, ...], errors: Numbers) -> Numbers:
    """The nearest lower ratio that is so many standard errors away, or else not a number."""
    pairs, first, second, var_first, var_second, covariance = summary
    scale = errors**2 / pairs
    a, c = first**2 - scale * var_first, second**2 - scale * var_second
    b = first * second - scale * covariance
    ratio = c / (b + np.sqrt(b**2 - a * c))
    return np.where(ratio < second / first, np.log(ratio), np.nan)


def _skew(
    cubes: Numbers, pairs: Numbers, first: Numbers, second: Numbers, variance: Numbers
) -> Numbers:
    """The estimate's skew towards its lower end. It is never used to narrow an interval."""
    xxx, xxy, xyy, yyy = np.moveaxis(cubes, -1, 0) / pairs
    ratio = second / first
    third = (xxx - 3 * xxy / ratio + 3 * xyy / ratio**2 - yyy / ratio**3) / first**3
    skew: Numbers = np.clip(np.nan_to_num(third / np.sqrt(variance**3 * pairs)), 0, 1)
    return skew


def _moments(x: Numbers, y: Numbers, counted: Mask | bool) -> tuple[Numbers, ...]:
    return np.ones_like(x) * counted, x, y, x**2, y**2, x * y


def _summary(moments: Numbers) -> tuple[Numbers, ...]:
    """The count, the two means, the two variances and the covariance."""
    count, x, y, xx, yy, xy = np.moveaxis(moments, -1, 0)
    variances = (np.maximum(s - t**2 / count, 0) / (count - 1) for s, t in ((xx, x), (yy, y)))
    return count, x / count, y / count, *variances, (xy - x * y / count) / (count - 1)
