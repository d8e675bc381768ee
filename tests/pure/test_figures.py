"""How a number is written for a reader."""

import pytest

from harness.views import numbers


@pytest.mark.parametrize(
    ("value", "share", "percent"),
    [
        (0, "0.00", "0%"),
        (0.0004, "0.0004", "0.04%"),
        (2 / 3, "0.67", "67%"),
        (0.996, "0.996", "99.6%"),
        (0.99996, "0.99996", "99.996%"),
        (1, "1.00", "100%"),
    ],
)
def test_a_share_is_not_rounded_to_nothing_or_to_all(value, share, percent):
    assert (numbers.share(value), numbers.percent(value)) == (share, percent)


def test_dollars_are_tidy_however_small():
    written = map(numbers.dollars, (0.0012000000000000001, 1234.5, 0, None))
    assert list(written) == ["$0.0012", "$1,234.50", "$0.00", "unknown"]
