"""`metrics-v1` and `metrics-v2`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.rules.calls.measured import MetricReader, WholeNames


@pytest.mark.parametrize(
    ("text", "metrics"),
    [
        (
            "epoch: 3 F1: 0.88 P: 0.91 recall:0.8 loss=4e-2",
            {"epoch": 3, "F1": 0.88, "P": 0.91, "recall": 0.8, "loss": 0.04},
        ),
        (
            "a=-1.5, b = +.5; acc: 91.5% val/top-1: 1E3.",
            {"a": -1.5, "b": 0.5, "acc": 91.5, "val/top-1": 1000},
        ),
        (
            '{"loss": 0.1, "ok": true, "note": "x=1", "eval": {"f1": 1}}',
            {"loss": 0.1, "eval.f1": 1},
        ),
        ("{'loss': 0.2, 'lr': 5e-05}", {"loss": 0.2, "lr": 5e-05}),
        (
            "Train:  45%|##| 45/100 [00:04<00:05, loss=0.9]\r"
            "Train: 100%|###| [00:09<00:00, loss=0.3]",
            {"loss": 0.3},
        ),
        ("\x1b[32macc\x1b[0m: \x1b[1m0.5\x1b[0m\r\nINFO:root:loss=2", {"acc": 0.5, "loss": 2}),
        ("loss: 0.5\nloss: nan", {"loss": None}),
        ("time: 12:30:45 at=2026-12-25T10:00:00Z eta: 0:01 took: 3.5s date: 2026/12/25", {}),
        (
            "host: 127.0.0.1 localhost:8080 http://example.com:443/?a=1 "
            "fe80::1 00:1a:2b:3c:4d:ef:12 run.py:12",
            {},
        ),
        (
            "version: 3.11 torch==2.1 numpy: 1.26.4 lib_version=2 python: 3.12 "
            "commit: 1a2b info: 1,234",
            {},
        ),
    ],
)
def test_metrics_are_found_and_times_addresses_and_versions_are_not(text, metrics):
    assert MetricReader().last_values(text.encode()) == metrics
    assert WholeNames().last_values(text.encode()) == metrics


@pytest.mark.parametrize(
    ("text", "added"),
    [
        ("train loss: 0.31 | val loss: 0.52", {"train loss": 0.31, "val loss": 0.52}),
        ("Epoch 3 train loss=0.31 val loss = 0.52", {"train loss": 0.31, "val loss": 0.52}),
        ("12:00:01 INFO Test top-1 accuracy: 91.5%", {"Test top-1 accuracy": 91.5}),
        ("Epoch 1/10 - 2 s train loss: nan val loss: 1", {"train loss": None, "val loss": 1}),
        ("{'eval loss': 0.2}\t[dev] macro F1: 0.7", {"eval loss": 0.2, "macro F1": 0.7}),
        ("Done. val loss: 2\nvalid   loss: 3", {"val loss": 2}),
        ("Starting run with lr=0.1\nmode=train loss=0.3", {}),
        ("we have now seen that total loss: 3\nserver port: 80\nstep: 1 ms loss: 2", {}),
    ],
)
def test_a_name_of_several_words_is_added_beside_its_last_word(text, added):
    before = MetricReader().last_values(text.encode())
    assert WholeNames().last_values(text.encode()) == before | added
    assert before


@given(
    st.dictionaries(
        st.from_regex(r"m[a-z_]{0,4}\d", fullmatch=True),
        st.floats(allow_nan=False, allow_infinity=False),
    ),
    st.sampled_from([": ", "=", " = "]),
    st.integers(1, 9),
)
def test_any_printed_number_is_read_back_whatever_the_chunks(metrics, separator, size):
    data = " ".join(f"{name}{separator}{value!r}" for name, value in metrics.items()).encode()
    reader = MetricReader()
    found = [
        pair
        for start in range(0, len(data), size)
        for pair in reader.feed(data[start : start + size])
    ]
    assert dict(found + reader.flush()) == metrics
