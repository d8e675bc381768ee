"""The probe of a measured command: its metrics, its resources, and the patch that it made."""

import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from harness.base import ceilings
from harness.calls.context import CallContext
from harness.calls.evidence import Evidence
from harness.calls.probes import AgentExit, Probe, StreamName
from harness.processes.capture import captured
from harness.records.codec import encode
from harness.records.rows import Observation, Patch, Series
from harness.rooms.git import Checkout, GitError, State
from harness.rules.calls.measured import Metric
from harness.rules.roles import metric_reader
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


class Measurements(Probe):
    def __init__(self, context: CallContext, evidence: Evidence) -> None:
        from harness.processes.resources import Sampler  # psutil is slow to import

        super().__init__(context, evidence)
        measure, run = context.lock.measure, context.run
        assert measure is not None
        self._headline = measure.metric
        self._before: tuple[Checkout, State] | None = None
        if context.is_in_place:
            with suppress(GitError):  # outside a checkout there is no patch, and the row says null
                checkout = Checkout(run.layout.workdir, own_files(run.layout))
                checkout.borrow(Path(tempfile.mkdtemp(dir=run.workspace.scratch)))
                self._before = checkout, checkout.state()
        self._readers = {name: metric_reader(context.lock) for name in ("stdout", "stderr")}
        self._last: dict[str, float | None] = {}
        self._metrics: dict[str, _Curve] = {}
        self._resources: dict[str, _Curve] = {}
        self._started = time.monotonic()
        supervisor = context.call.launcher.supervisor.pid
        self._sampler = Sampler(supervisor, self._note_resource, gpu=measure.gpu)

    @classmethod
    def is_wanted(cls, context: CallContext, evidence: Evidence) -> bool:
        return context.lock.measure is not None

    def printed(self, stream: StreamName, data: bytes) -> None:
        if self.context.run.echo:
            self.context.run.echo(stream, data)
        self._note_metrics(self._readers[stream].feed(data))

    def finish(self, seen: Observation, ended: AgentExit) -> Observation:
        resources = self._sampler.finish(ended.process.cpu_seconds)
        for reader in self._readers.values():
            self._note_metrics(reader.flush())
        series = Series(
            rule=self.context.lock.rules["metrics"],
            metrics={name: curve.points() for name, curve in self._metrics.items()},
            resources={name: curve.points() for name, curve in self._resources.items()},
        )
        stored = self.context.put(encode(series))
        return evolve(
            seen, metrics=self._last, series=stored, resources=resources, patch=self._patch()
        )

    def _clock(self) -> float:
        return round(time.monotonic() - self._started, 3)

    def _note_metrics(self, found: Iterable[Metric]) -> None:
        seconds = self._clock()
        for name, value in found:
            if name not in self._metrics:
                is_full = len(self._metrics) >= self._readers["stdout"].MOST_NAMES
                if is_full and name != self._headline:
                    continue
                self._metrics[name] = _Curve()
            self._last[name] = value
            if value is not None:
                self._metrics[name].add((seconds, value))

    def _note_resource(self, name: str, value: float) -> None:
        self._resources.setdefault(name, _Curve()).add((self._clock(), value))

    def _patch(self) -> Patch | None:
        if self._before is None:
            return None
        checkout, before = self._before
        try:
            diff, changes = checkout.diff(before, checkout.state())
        except GitError:
            return None
        scrubber = self.context.scrubber
        kept = captured(diff, scrubber, ceilings.KEPT_BYTES)
        files = {scrubber.text(path): state for path, state in changes.items()}
        return Patch(diff=kept.keep(self.context.put), files=files)
