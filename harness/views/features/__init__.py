"""What some kinds of run add to a report or to a call. The other views know none of them."""

from typing import TYPE_CHECKING

from harness.analysis.verified import StoredRun, VerifiedRun
from harness.records.rows import Row
from harness.views.features.benchmark import Benchmark
from harness.views.features.extras import CallExtras, Feature, ReportExtras
from harness.views.features.imported import Imported
from harness.views.features.live import LiveContainers
from harness.views.features.measured import Measured
from harness.views.features.race import Race
from harness.views.features.rescored import Rescored
from harness.views.features.reuse import Reuse
from harness.views.features.teams import Teams

if TYPE_CHECKING:  # SciPy is slow to import, and `show` does not need it
    from harness.analysis.figures import Analysis

# Where two set the same extra, the later one wins.
FEATURES: tuple[type[Feature], ...] = (
    Benchmark,
    Race,
    Reuse,
    Teams,
    Measured,
    Rescored,
    Imported,
    LiveContainers,
)


class Features:
    """All the features that one run has."""

    def __init__(self, run: StoredRun) -> None:
        self._each = [feature(run) for feature in FEATURES if feature.applies_to(run.lock)]

    def of_report(self, run: VerifiedRun, analysis: "Analysis") -> ReportExtras:
        extras = ReportExtras(label=run.lock.kind)
        for feature in self._each:
            feature.add_to_report(extras, run, analysis)
        return extras

    def of_call(self, row: Row) -> CallExtras:
        extras = CallExtras(usual_attempt=row.submission, stage=f"submission {row.submission}")
        for feature in self._each:
            feature.add_to_call(extras, row)
        return extras
