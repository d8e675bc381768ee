"""What some kinds of run add to a report or to a call. The other views know none of them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from harness.analysis.verified import StoredRun, VerifiedRun
from harness.records.rows import Row
from harness.views.features.extras import CallExtras, Feature, Metrics, Put, ReportExtras
from harness.views.features.live import LiveContainers
from harness.views.features.measured import Measured
from harness.views.features.rescored import Rescored
from harness.views.features.teams import Teams

if TYPE_CHECKING:  # SciPy is slow to import, and `show` does not need it
    from harness.analysis.figures import Analysis

# Where two set the same extra, the later one wins.
FEATURES: tuple[type[Feature], ...] = (Teams, Measured, Rescored, LiveContainers)


class Features:
    """All the features that one run has. Each method asks them all, and joins their answers."""

    def __init__(self, run: StoredRun) -> None:
        self._each = [feature(run) for feature in FEATURES if feature.applies_to(run.lock)]

    def of_report(self, run: VerifiedRun, analysis: "Analysis") -> ReportExtras:
        extras = ReportExtras(label=run.lock.kind)
        for feature in self._each:
            feature.add_to_report(extras, run, analysis)
        return extras

    def of_call(self, row: Row) -> CallExtras:
        extras = CallExtras(usual_attempt=row.submission)
        for feature in self._each:
            feature.add_to_call(extras, row)
        return extras

    def why_not_counted(self, row: Row) -> str | None:
        reasons = (feature.why_not_counted(row) for feature in self._each)
        return next(filter(None, reasons), None)

    def after_the_verdict(self, row: Row) -> list[str]:
        return [text for feature in self._each for text in feature.after_the_verdict(row)]

    def metrics_of(self, row: Row) -> Metrics:
        metrics: dict[str, float | None] = {}
        for feature in self._each:
            metrics |= feature.metrics_of(row)
        return metrics

    def other_parts(self, counted: Row, calls: Sequence[Row]) -> list[Row]:
        return [row for feature in self._each for row in feature.other_parts(counted, calls)]

    def metadata_of(self, conversation: Sequence[Row]) -> dict[str, object]:
        metadata: dict[str, object] = {}
        for feature in self._each:
            metadata |= feature.metadata_of(conversation)
        return metadata

    def page_data(self, put: Put) -> dict[str, object]:
        data: dict[str, object] = {}
        for feature in self._each:
            data |= feature.page_data(put)
        return data
