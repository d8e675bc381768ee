"""The curves of a measured command's metrics and resources."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.analysis.verified import VerifiedRun
from harness.records.codec import decode
from harness.records.rows import Series

_PLOTS = 24


class Plot(NamedTuple):
    title: str
    low: float
    high: float
    last: float
    seconds: float
    # Each point scaled to lie between 0 and 1.
    points: list[tuple[float, float]]


def plots(run: VerifiedRun) -> dict[str, list[Plot]]:
    digest = run.rows[-1].series if run.rows else None
    if (text := run.text(digest)) is None:
        return {}
    series = decode(Series, text.encode(), f"blobs/{digest}")
    headline = run.lock.measure and run.lock.measure.metric
    metrics = sorted(series.metrics.items(), key=lambda pair: pair[0] != headline)
    return {
        "Metrics": [
            _plot(name, points, by_time=False) for name, points in metrics if len(points) > 1
        ][:_PLOTS],
        "Resources": [
            _plot(name, points, by_time=True) for name, points in series.resources.items()
        ],
    }


def _plot(name: str, points: Sequence[tuple[float, float]], *, by_time: bool) -> Plot:
    """Metrics go by their order, since a buffered program prints many at one moment."""
    values = [value for _, value in points]
    low, high, seconds = 0.0 if by_time else min(values), max(values), points[-1][0]
    across = [
        time / (seconds or 1) if by_time else n / (len(points) - 1)
        for n, (time, _) in enumerate(points)
    ]
    up = [
        (value / 2 - low / 2) / (high / 2 - low / 2) if high > low else 0.0 if by_time else 0.5
        for value in values
    ]
    return Plot(name, low, high, values[-1], seconds, list(zip(across, up, strict=True)))
