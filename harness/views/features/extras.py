"""What a feature is, and all that one can add to the views of a run."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from attrs import Factory, define, frozen

from harness.analysis.verified import StoredRun, VerifiedRun
from harness.records.lock import Lock
from harness.records.rows import Row
from harness.views.blocks import Chart, Section, Table

if TYPE_CHECKING:
    from harness.analysis.figures import Analysis

# By name. A value is None where it was not a number.
Metrics = Mapping[str, float | None]
# Stores a value for the page's scripts, and returns the reference by which they load it.
Put = Callable[[object], object]


@define(kw_only=True)
class ReportExtras:
    """What features add to a report. Where a text is empty, the report has its usual one."""

    # False for a plain command, whose report has no arms, rates or costs.
    has_agent: bool = True
    label: str
    # Its calls were made under no plan, arms or limits of this harness's.
    launched_nothing: bool = False
    model: str = ""
    # A sentence that must be read before the answer, and one that says where the results are from.
    preface: str = ""
    origin: str = ""
    headline: str = ""
    # Sentences that take the place of the usual answer, and those that qualify any answer.
    answer: list[str] = Factory(list)
    cautions: list[str] = Factory(list)
    caveat: str = ""
    notes: list[str] = Factory(list)
    # These sections follow the frozen comparisons.
    sections: list[Section] = Factory(list)
    # These stand with the method and the provenance.
    method_sections: list[Section] = Factory(list)
    # These need the page's scripts, so only the page has them.
    page_sections: list[Section] = Factory(list)
    # More keys for the data that those scripts read, each with the function that gives its value.
    page_data: dict[str, Callable[[Put], object]] = Factory(dict)
    tables: list[Table] = Factory(list)
    # By name, for the folder `figures/`.
    figures: dict[str, Chart] = Factory(dict)
    terms: list[tuple[str, str]] = Factory(list)
    # For a run that is not repeated from its plan, the command that stands in for that.
    repeat_command: list[str] = Factory(list)
    # What the user stated, which nothing checks.
    stated_changes: tuple[str, ...] = ()
    stated_baselines: Metrics = Factory(dict)


@frozen(kw_only=True)
class Quoted:
    """What was carried over. `lines` are its first few, or none if this copy withholds them."""

    text: str
    lines: tuple[str, ...]


@frozen(kw_only=True)
class ScratchUse:
    """What a call did with a folder that others write to, in words."""

    # Only what others wrote, and the artifact.
    found: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()
    carried: tuple[Quoted, ...] = ()
    # What the rest does not cover, or could be mistaken for.
    note: str | None = None


@define(kw_only=True)
class CallExtras:
    """What features add to one call."""

    # False for a plain command, which has no question or steps.
    has_agent: bool = True
    # What stands in the place of a prompt that is empty.
    no_question: str = ""
    # The number that the call's attempt has if nothing was retried.
    usual_attempt: int
    # How far its trial had come, as in "submission 2". Side by side pairs calls by it.
    stage: str
    # The facts that say where the call belongs. They come before all others.
    place: dict[str, object] = Factory(dict)
    # The reason, as a clause, that the call does not stand for its trial.
    why_not_counted: str | None = None
    # The reason for its verdict, as a clause, and a sentence that follows that.
    why_so_graded: str | None = None
    after_the_verdict: str = ""
    scratch_use: ScratchUse | None = None
    patch_notes: list[str] = Factory(list)
    # Why a checkout has only a part of the call's files, so that its grader cannot run there.
    partial_room: str | None = None
    # For an export of a call that counts: the earlier calls of its conversation, and more metadata.
    earlier_parts: list[Row] = Factory(list)
    metadata: dict[str, object] = Factory(dict)


class Feature:
    """One kind of run. A subclass overrides the methods for which it has something to add."""

    def __init__(self, run: StoredRun) -> None:
        self.run = run

    @staticmethod
    def applies_to(lock: Lock) -> bool:
        raise NotImplementedError

    def add_to_report(self, extras: ReportExtras, run: VerifiedRun, analysis: "Analysis") -> None:
        """Fill in what this feature adds to the run's report."""

    def add_to_call(self, extras: CallExtras, row: Row) -> None:
        """Fill in what this feature adds to one call, for `show`, the page and the exports."""
