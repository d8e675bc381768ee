"""The statistical tests of `comparison-v1`. Like any rule, they never change what they give.

Each test needs only sums over pairs, and takes arrays. So the same code decides one run, follows
a run case by case, and simulates thousands of runs for `power`.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray
from scipy import special

Numbers = NDArray[np.float64]
Mask = NDArray[np.bool_]
Level = float | Numbers
# The chance of a false finding, in either direction.
LEVEL = 0.05
# The chance of a true finding that a study should be sized for.
POWER = 0.8

# The shares of its capital that each of ten bettors stakes on every pair.
_STAKES = (np.arange(10) + 0.5) / 10
# The exact check lets a false "no worse" be this much likelier than the level: 6% for 5%.
_TOLERANCE = 1.2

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


class PairedTest(ABC):
    """Asks whether the second of each pair is above the first, or at most `margin` below it."""

    def __init__(self, margin: float = 0.0) -> None:
        self.margin = margin

    @abstractmethod
    def terms(self, first: Numbers, second: Numbers) -> Numbers:
        """What each pair adds to the sums, along a new last axis."""

    @abstractmethod
    def is_above(self, sums: Numbers, level: Level) -> Mask: ...

    @abstractmethod
    def is_within_margin(self, sums: Numbers, level: Level) -> Mask: ...

    @abstractmethod
    def lower_end(self, first: Numbers, second: Numbers, level: float) -> float:
        """The lower end of the interval for the second's lead. Swapping gives the other end."""

    def interval(self, first: Numbers, second: Numbers) -> tuple[float, float]:
        return self.lower_end(first, second, LEVEL), -self.lower_end(second, first, LEVEL)


def _differences(first: Numbers, second: Numbers) -> Numbers:
    """Rounded, so that equal means which were added up in another order are a tie."""
    return np.round(second - first, 12)


def sign_test(won: Numbers, lost: Numbers) -> Numbers:
    """The exact two-sided p-value of so many wins. With one trial a case, it is McNemar's."""
    return np.where(won > lost, 2 * special.betainc(np.maximum(won, 1), lost + 1, 0.5), 1.0)


class FixedRates(PairedTest):
    """The test for values from 0 to 1: Bonett and Price's paired interval, and the sign test.

    The interval adds one pair that is won and one that is lost, so it is never of zero width, as
    a t-interval would be when a few pairs all agree.
    """

    def terms(self, first: Numbers, second: Numbers) -> Numbers:
        lead = _differences(first, second)
        return np.stack([np.ones_like(lead), lead, lead**2, lead > 0, lead < 0], axis=-1)

    def is_above(self, sums: Numbers, level: Level) -> Mask:
        return (self._low(sums, level) > 0) & (sign_test(sums[..., 3], sums[..., 4]) < level)

    def is_within_margin(self, sums: Numbers, level: Level) -> Mask:
        has_pairs = sums[..., 0] > 0
        return np.where(has_pairs, self._low(sums, level), -1) > -self.margin

    def lower_end(self, first: Numbers, second: Numbers, level: float) -> float:
        return max(float(self._low(self.terms(first, second).sum(axis=0), level)), -1.0)

    def _low(self, sums: Numbers, level: Level) -> Numbers:
        pairs = sums[..., 0] + 2
        mean = sums[..., 1] / pairs
        variance = (sums[..., 2] + 2) / pairs - mean**2
        low: Numbers = mean + special.ndtri(level / 2) * np.sqrt(variance / pairs)
        return low


class CheckedRates(FixedRates):
    """The same interval, with an exact check of the margin.

    Where the arms differ by little but outright losses, the interval alone is wrong up to 7% of
    the time about the margin. The losses are then binomial, so an exact test must agree.
    """

    def terms(self, first: Numbers, second: Numbers) -> Numbers:
        gains = np.maximum(_differences(first, second), 0)
        return np.concatenate([super().terms(first, second), gains[..., None]], axis=-1)

    def is_within_margin(self, sums: Numbers, level: Level) -> Mask:
        pairs, lead, squares, _, _, gains = np.moveaxis(sums, -1, 0)
        lost = np.ceil(np.maximum(-lead, 0))
        # Only a loss that is outright is as large as its square.
        is_binomial = (gains < 1) & (squares >= -lead)
        chance = special.betaincc(lost + 1, np.maximum(pairs - lost, 1), self.margin)
        is_doubtful: Mask = is_binomial & (chance > _TOLERANCE * level)
        return super().is_within_margin(sums, level) & ~is_doubtful


class AnytimeRates(PairedTest):
    """A test by betting (Waudby-Smith and Ramdas, 2024), with the stakes mixed evenly.

    Without a true lead the bettors' mean capital does not grow on average, so by Ville's
    inequality the chance that it ever grows k-fold is at most 1/k. With one trial a case, this is
    the beta-mixture test on the discordant pairs.
    """

    def terms(self, first: Numbers, second: Numbers) -> Numbers:
        lead = _differences(first, second)
        return np.concatenate([_winnings(lead, 0), _winnings(lead, -self.margin)], axis=-1)

    def is_above(self, sums: Numbers, level: Level) -> Mask:
        return _surplus(sums[..., : len(_STAKES)], level) >= 0

    def is_within_margin(self, sums: Numbers, level: Level) -> Mask:
        return _surplus(sums[..., len(_STAKES) :], level) >= 0

    def lower_end(self, first: Numbers, second: Numbers, level: float) -> float:
        from scipy.optimize import brentq  # slow to import, and a run never needs it

        lead, least = _differences(first, second), -1 + 1e-9

        def surplus(supposed: float) -> float:
            return float(_surplus(_winnings(lead, supposed).sum(axis=0), level))

        return float(brentq(surplus, least, 1)) if surplus(least) > 0 else -1.0

    @staticmethod
    def p_value(lead: Numbers) -> float:
        """Two-sided, for no lead at all."""
        best = max(_surplus(_winnings(side, 0).sum(axis=0), 1).item() for side in (lead, -lead))
        return float(np.exp(-max(best, 0)))


def _winnings(lead: Numbers, supposed: float) -> Numbers:
    """The logarithm of what each bettor's capital is multiplied by."""
    return np.log1p(((lead - supposed) / (1 + supposed))[..., None] * _STAKES)


def _surplus(capitals: Numbers, level: Level) -> Numbers:
    """By how much the logarithm of the mean capital passes what one side needs."""
    most = capitals.max(axis=-1)
    mean = np.exp(capitals - most[..., None]).mean(axis=-1)
    surplus: Numbers = most + np.log(mean * level / 2)
    return surplus


class FixedCosts(PairedTest):
    """The test for costs, which are skewed. It works on the logarithm of the ratio of two means.

    The delta method's interval is widened for skew, and to cover Cox's for log-normal costs. The
    first holds for any costs, given enough pairs. The second allows for the dear cases that a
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
