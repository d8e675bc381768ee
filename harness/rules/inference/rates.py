"""Tests for values from 0 to 1: one for a sample of fixed size, and one that holds at any time."""

import numpy as np
from scipy import special

from harness.rules.inference import Level, Mask, Numbers, PairedTest

# The shares of its capital that each of ten bettors stakes on every pair.
_STAKES = (np.arange(10) + 0.5) / 10
# The exact check lets a false "no worse" be this much likelier than the level: 6% for 5%.
_TOLERANCE = 1.2


def _differences(first: Numbers, second: Numbers) -> Numbers:
    """Rounded, so that equal means which were added up in another order are a tie."""
    return np.round(second - first, 12)


def sign_test(won: Numbers, lost: Numbers) -> Numbers:
    """The exact two-sided p-value of so many wins. With one trial a case, it is McNemar's."""
    return np.where(won > lost, 2 * special.betainc(np.maximum(won, 1), lost + 1, 0.5), 1.0)


class FixedRates(PairedTest):
    """Bonett and Price's interval for paired proportions, with the sign test.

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
    """Where the arms differ by little but outright losses, the interval alone is wrong up to 7% of
    the time about the margin. The losses are then binomial, so an exact test must agree."""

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
