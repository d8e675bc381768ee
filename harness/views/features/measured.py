"""What the views say of a measured command, as `exec` runs one: metrics, resources and claims."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from harness.analysis.verified import VerifiedRun
from harness.records.codec import decode
from harness.records.lock import Lock, Measure
from harness.records.plan import Audit
from harness.records.rows import Row, Series
from harness.views.blocks import Block, Chart, Facts, Section, Text
from harness.views.features.extras import CallExtras, Feature, ReportExtras
from harness.views.numbers import amount, metric

if TYPE_CHECKING:
    from harness.analysis.figures import Analysis

_MOST_METRIC_CURVES = 24
# Each is a time in seconds, and the value at that time.
_Samples = Sequence[tuple[float, float]]


class Curve(NamedTuple):
    title: str
    low: float
    high: float
    last: float
    # Each coordinate is scaled to lie between 0 and 1.
    points: list[tuple[float, float]]


# Curves that are shown side by side, by their title.
_Groups = dict[str, list[Curve]]


class Measured(Feature):
    @staticmethod
    def applies_to(lock: Lock) -> bool:
        return lock.measure is not None or lock.audit is not None

    def add_to_report(self, extras: ReportExtras, run: VerifiedRun, analysis: "Analysis") -> None:
        lock = run.lock
        if lock.measure:
            groups = _curves(run, lock.measure)
            for number, curve in enumerate(chain(*groups.values()), 1):
                extras.figures[f"curve-{number}"] = Chart("curve.svg", curve)
            title = "Measured in the last call" if len(run.rows) > 1 else "Measured"
            extras.sections.append(Section(title, list(_measurements(run, lock.measure, groups))))
            if lock.is_one_command:
                extras.has_agent = False
                extras.label, extras.model = "unlabelled", "unconfigured"
                extras.headline = _headline(run, lock.measure)
        if lock.audit:
            _add_what_was_stated(extras, lock.audit)

    def add_to_call(self, extras: CallExtras, row: Row) -> None:
        extras.has_agent = not self.run.lock.is_one_command


def _headline(run: VerifiedRun, measure: Measure) -> str:
    state = "Partial." if run.rows else "Blocked."
    if run.report.status == "complete":
        state = "Success."
    if not (run.rows and measure.metric):
        return state
    value = (run.rows[-1].metrics or {}).get(measure.metric)
    return state if value is None else f"{state} {measure.metric} = {metric(value)}."


def _add_what_was_stated(extras: ReportExtras, stated: Audit) -> None:
    """Nothing checks what the user stated, so the report keeps it apart."""
    extras.label = stated.label or extras.label
    if stated.label in ("smoke-only", "sanity-only"):
        extras.caveat = f"A {stated.label} run supports no claim about full results."
    if profile := stated.profile:
        capable = f", capable of {', '.join(profile.capabilities)}" if profile.capabilities else ""
        extras.model = f"{profile.provider} {profile.model}{capable} (as the user stated)"
    extras.repeat_command = list(stated.invocation)
    extras.stated_changes, extras.stated_baselines = stated.changes, stated.baselines
    claims = [("Change", change) for change in stated.changes]
    claims += [
        ("Baseline", f"{name} = {metric(value)}") for name, value in stated.baselines.items()
    ]
    extras.sections.append(Section("Stated by the user, and not checked", [Facts(claims)]))


def _measurements(run: VerifiedRun, measure: Measure, groups: _Groups) -> Iterator[Block]:
    if not run.rows:
        yield Text("Nothing was launched.")
        return
    row = run.rows[-1]
    facts = [(f"metric {name}", metric(value)) for name, value in (row.metrics or {}).items()]
    facts += [("exit status", amount(row.ending.exit_code)), ("seconds", amount(row.seconds))]
    scope = ""
    if used := row.resources:
        facts.append(("CPU seconds", amount(used.cpu_seconds)))
        facts.append(("peak memory, bytes", amount(used.peak_memory_bytes)))
        if measure.gpu:
            facts.append(("peak GPU memory, bytes", amount(used.peak_gpu_memory_bytes)))
        scope = f"Resources cover {used.scope}."
        if used.gpu_scope:
            scope += f" GPU: {used.gpu_scope}."
    yield Facts(facts, "tiles")
    for title, curves in groups.items():
        yield Chart("curves.html", {"title": title, "curves": curves})
    yield Text(scope, "quiet")


def _curves(run: VerifiedRun, measure: Measure) -> _Groups:
    """The last call's metrics, with the plan's own metric first, and then its resources."""
    digest = run.rows[-1].series if run.rows else None
    text = run.text(digest)
    if text is None:
        return {}
    groups = {}
    series = decode(Series, text.encode(), f"blobs/{digest}")
    ranked = sorted(series.metrics.items(), key=lambda pair: pair[0] != measure.metric)
    metrics = [_metric_curve(name, samples) for name, samples in ranked if len(samples) > 1]
    if metrics:
        groups["Metrics, in the order printed"] = metrics[:_MOST_METRIC_CURVES]
    if series.resources:
        seconds, _ = next(iter(series.resources.values()))[-1]
        resources = [_resource_curve(name, samples) for name, samples in series.resources.items()]
        groups[f"Resources, over {amount(seconds)} seconds"] = resources
    return groups


def _metric_curve(name: str, samples: _Samples) -> Curve:
    """Metrics go by their order, since a buffered program prints many at one moment."""
    values = [value for _, value in samples]
    low, high = min(values), max(values)
    points = [
        (number / (len(values) - 1), _scaled(value, low, high, if_flat=0.5))
        for number, value in enumerate(values)
    ]
    return Curve(name, low, high, values[-1], points)


def _resource_curve(name: str, samples: _Samples) -> Curve:
    seconds, last = samples[-1]
    high = max(value for _, value in samples)
    points = [
        (time / (seconds or 1), _scaled(value, 0, high, if_flat=0)) for time, value in samples
    ]
    return Curve(name, 0, high, last, points)


def _scaled(value: float, low: float, high: float, *, if_flat: float) -> float:
    # Each is halved first, since the difference of two large floats can overflow.
    return (value / 2 - low / 2) / (high / 2 - low / 2) if high > low else if_flat
