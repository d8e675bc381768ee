"""What tokens cost, what is assumed where no price is pinned, and what a reserve must cover."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.records.plan import LongContext, Price
from harness.records.rows import Tokens
from harness.rules.calls.prices import bill, bill_of_many, most_dollars, unknown_name

MILLION = 1_000_000
PLAIN = Price(input=1, output=8)
WHOLE = Price(
    input=1,
    output=8,
    cached=0.1,
    cache_write=1.25,
    cache_write_1h=2,
    above=(LongContext(tokens=200_000, input=2, output=12),),
    tiers={"priority": 2},
)


@pytest.mark.parametrize(
    ("tokens", "price", "tiers", "usd", "assumed"),
    [
        (Tokens(input=200_000, output=1000), WHOLE, (), 0.208, 0),
        (Tokens(input=300_000, output=1000), WHOLE, (), 0.612, 0),
        (Tokens(input=MILLION, cached=MILLION), WHOLE, (), 0.2, 0),
        (Tokens(input=100_000, cache_write=100_000, cache_write_1h=60_000), WHOLE, (), 0.17, 0),
        (Tokens(output=MILLION), WHOLE, ("priority",), 16, 0),
        (Tokens(input=MILLION, cache_write=MILLION), PLAIN, (), 1.25, 0.25),
        (Tokens(input=MILLION, cache_write=MILLION, cache_write_1h=MILLION), PLAIN, (), 2, 1),
        (Tokens(output=MILLION), PLAIN, ("priority",), 20, 12),
    ],
)
def test_a_bill(tokens, price, tiers, usd, assumed):
    assert bill(tokens, price, tiers) == (usd, assumed)


def test_a_sum_of_requests_that_may_have_had_a_long_one_is_charged_high_and_marked():
    assert bill_of_many(Tokens(input=300_000), WHOLE) == (0.6, 0.3)


@given(
    st.sampled_from([PLAIN, WHOLE]),
    st.lists(st.integers(0, 150_000), min_size=5, max_size=5),
    st.booleans(),
)
def test_no_reply_within_its_reserve_costs_more_than_the_reserve(price, counts, priority):
    fresh, cached, brief, lasting, output = counts
    size = fresh + cached + brief + lasting
    used = Tokens(
        input=size,
        cached=cached,
        cache_write=brief + lasting,
        cache_write_1h=lasting,
        output=output,
    )
    bound = Tokens(input=size + 10, cache_write_1h=lasting, output=output)
    assert bill(used, price, list(price.tiers) * priority).usd <= most_dollars(bound, price)


@pytest.mark.parametrize(
    ("requested", "served_as", "seen", "unknown"),
    [
        ("big[1m]", (), ["big", "big-20250929", "big[1m]"], None),
        ("gpt-5.6", (), ["gpt-5.6-sol"], "gpt-5.6-sol"),
        (
            "gpt-5.6",
            ("gpt-5.6-sol",),
            ["gpt-5.6-sol", "gpt-5.6-sol-2026-07-01", "gpt-5.6-luna"],
            "gpt-5.6-luna",
        ),
    ],
)
def test_which_names_are_the_requested_model(requested, served_as, seen, unknown):
    assert unknown_name(requested, served_as, seen) == unknown
