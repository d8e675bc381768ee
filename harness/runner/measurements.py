"""What a lock's `measure` adds to a call: metrics, resources, and the patch that it made."""

import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from harness.base import ceilings
from harness.records.codec import encode
from harness.records.lock import Measure
from harness.records.rows import Patch, Series
from harness.rooms.git import Checkout, GitError, State
from harness.rules.calls.metrics import Metric, MetricReader
from harness.rules.revisions import in_force
from harness.runner.context import RunContext
from harness.sandbox.capture import captured
from harness.sandbox.processes import ProcessExit
from harness.sandbox.resources import Sampler
from harness.store.ledger import own_files

Point = tuple[float, float]


class _Curve:
    """Points in bounded memory: when it is full, every second one goes. The last always stays."""

    def __init__(self) -> None:
        self._points: list[Point] = []
        self._last: Point | None = None
        self._seen, self._stride = 0, 1

    def add(self, point: Point) -> None:
        self._last = point
        if self._seen % self._stride == 0:
            self._points.append(point)
            if len(self._points) >= ceilings.SERIES_POINTS:
                del self._points[1::2]
                self._stride *= 2
        self._seen += 1

    def points(self) -> list[Point]:
        if self._last is None or self._points[-1] is self._last:
            return self._points
        return [*self._points, self._last]


class Measurements:
    def __init__(
        self, measure: Measure, context: RunContext, supervisor: int, *, in_place: bool
    ) -> None:
        self._headline, self._context = measure.metric, context
        self._before: tuple[Checkout, State] | None = None
        if in_place:
            with suppress(GitError):  # outside a checkout there is no patch, and the row says null
                checkout = Checkout(context.layout.workdir, own_files(context.layout))
                checkout.borrow(Path(tempfile.mkdtemp(dir=context.workspace.scratch)))
                self._before = checkout, checkout.state()
        self._readers = {
            name: in_force(context.lock, "metrics", MetricReader)() for name in ("stdout", "stderr")
        }
        self._last: dict[str, float | None] = {}
        self._metrics: dict[str, _Curve] = {}
        self._resources: dict[str, _Curve] = {}
        self._started = time.monotonic()
        self._sampler = Sampler(supervisor, self._note_resource, gpu=measure.gpu)

    def listeners(self, stream: str) -> list[Callable[[bytes], object]]:
        reader, echo = self._readers[stream], self._context.echo
        shown = [partial(echo, stream)] if echo else []
        return [*shown, lambda chunk: self._note_metrics(reader.feed(chunk))]

    def finish(self, ended: ProcessExit, put: Callable[[bytes], str]) -> dict[str, Any]:
        resources = self._sampler.finish(ended.cpu_seconds)
        for reader in self._readers.values():
            self._note_metrics(reader.flush())
        series = Series(
            rule=self._context.lock.rules["metrics"],
            metrics={name: curve.points() for name, curve in self._metrics.items()},
            resources={name: curve.points() for name, curve in self._resources.items()},
        )
        return {
            "metrics": self._last,
            "series": put(encode(series)),
            "resources": resources,
            "patch": self._patch(put),
        }

    def _clock(self) -> float:
        return round(time.monotonic() - self._started, 3)

    def _note_metrics(self, found: Iterable[Metric]) -> None:
        seconds = self._clock()
        for name, value in found:
            if name not in self._metrics:
                if len(self._metrics) >= MetricReader.MOST_NAMES and name != self._headline:
                    continue
                self._metrics[name] = _Curve()
            self._last[name] = value
            if value is not None:
                self._metrics[name].add((seconds, value))

    def _note_resource(self, name: str, value: float) -> None:
        self._resources.setdefault(name, _Curve()).add((self._clock(), value))

    def _patch(self, put: Callable[[bytes], str]) -> Patch | None:
        if self._before is None:
            return None
        checkout, before = self._before
        try:
            diff, changes = checkout.diff(before, checkout.state())
        except GitError:
            return None
        scrubber = self._context.scrubber
        kept = captured(diff, scrubber, ceilings.KEPT_BYTES)
        return Patch(diff=kept.keep(put), files={scrubber.text(n): c for n, c in changes.items()})
