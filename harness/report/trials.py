"""The data behind the HTML report's grid, its pages for each trial, and its plots."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from harness.judge.run_files import UnavailableError
from harness.judge.trials import Trial, trial_of
from harness.records.codec import decode, plain
from harness.records.rows import Row, Series
from harness.report.verified import VerifiedRun

# The page must open quickly, and the run's blobs hold every file whole.
_TEXT_CHARACTERS = 100_000
_PAGE_CHARACTERS = 40_000_000
_DIFF_LINES = 3_000
_FILES_A_CALL = 50
_PLOTS = 24
_SHOWN = (
    *("call", "attempt", "submission", "started", "seconds", "worker", "outcome", "reason"),
    *("counted", "verdict", "near_miss", "answer_cut", "model", "usage", "usd_estimate", "reads"),
    *("tools_used", "events", "events_dropped", "context_differs", "flags", "unchanged", "passed"),
    *("cheated", "needs_review", "tests_changed", "scratch", "scrubbed"),
    *("score", "extracted", "grader_revision", "named_outside", "left_out"),
)


class File(NamedTuple):
    """A kept file, and its digest in the room before the call."""

    path: str
    sha256: str
    before: str | None
    cut: bool


class Cell(NamedTuple):
    page: int | None
    trial: Trial
    verdict: str
    model: str | None = None
    thumbnail: str | None = None


class Plot(NamedTuple):
    name: str
    low: float
    high: float
    last: float
    seconds: float
    # Each point scaled to lie between 0 and 1.
    points: list[tuple[float, float]]


def kept_files(run: VerifiedRun, row: Row) -> list[File]:
    """The named outputs, or else what the call changed in its room; and the scratch folder."""
    before: dict[str, str] = {}
    kept = {path: (output.sha256, output.cut) for path, output in row.outputs.items()}
    with suppress(UnavailableError):
        first = (
            run.run_files.first_room(row.case, row.arm, row.input).files
            if kept or row.room or row.scratch
            else {}
        )
        before = {path: entry.sha256 for path, entry in first.items()}
        if row.room and not kept:
            room = run.run_files.first_room(row.case, row.arm, row.room).files
            kept = {
                p: (e.sha256, e.cut)
                for p, e in room.items()
                if before.get(p) != e.sha256 and not p.startswith(".git/")
            }
        if row.scratch:
            kept |= {
                p: (e.sha256, e.cut) for p, e in run.run_files.tree(row.scratch.last).files.items()
            }
    return [File(path, digest, before.get(path), cut) for path, (digest, cut) in kept.items()][
        :_FILES_A_CALL
    ]


class TrialPages:
    def __init__(self, run: VerifiedRun, renders: Mapping[str, dict[str, Any]]) -> None:
        self._run, self._renders = run, renders
        self._room_left = _PAGE_CHARACTERS
        self._attempts: dict[Trial, list[Row]] = {}
        for row in run.rows:
            self._attempts.setdefault(trial_of(row), []).append(row)
        # Texts by digest, so that one which many trials share is in the page once.
        self.texts: dict[str, dict[str, Any]] = {}
        self.pages = [self._page(trial, rows) for trial, rows in self._attempts.items()]
        self._index = {trial: index for index, trial in enumerate(self._attempts)}

    def grid(self) -> Iterator[tuple[str, list[list[list[Cell]]]]]:
        """By case, then arm, then strip. A strip is a chain's steps, or else all the repeats."""
        lock = self._run.lock
        repeats, steps = range(1, lock.repeats + 1), range(1, lock.steps + 1)
        for case in lock.prompts:
            arms = []
            for arm in lock.arms:
                strips = [[self._cell(Trial(case, arm, r, s)) for s in steps] for r in repeats]
                arms.append(strips if lock.mode == "chain" else [[strip[0] for strip in strips]])
            yield case, arms

    def _cell(self, trial: Trial) -> Cell:
        if (index := self._index.get(trial)) is None:
            return Cell(None, trial, "missing")
        row, files = self._attempts[trial][-1], self.pages[index]["attempts"][-1]["files"]
        thumbnail = next((f["render"].get("thumbnail") for f in files if f["render"]), None)
        verdict = (row.verdict or "unscored") if row.counted else "missing"
        return Cell(index, trial, verdict, row.model.requested, thumbnail)

    def _page(self, trial: Trial, rows: Sequence[Row]) -> dict[str, Any]:
        expected = None
        with suppress(UnavailableError):
            stated = self._run.run_files.case(trial.case).expected
            expected = stated and (stated.answer or stated.pattern)
        return {
            **trial._asdict(),
            "expected": expected,
            "prompt": self._text(self._run.lock.prompts[trial.case][trial.arm]),
            "attempts": [self._attempt(row) for row in rows],
        }

    def _attempt(self, row: Row) -> dict[str, Any]:
        stored = plain(row)
        logs = {str(name): kept for name, kept in row.logs.items() if kept.bytes}
        logs |= {"grader": row.grading.output} if row.grading else {}
        logs |= {"judge": row.judgement.reply} if row.judgement else {}
        return {
            **{name: stored[name] for name in _SHOWN},
            "answer": None if self._run.lock.measure and row.logs else row.answer,
            "files": [
                {
                    "path": file.path,
                    "cut": file.cut,
                    "state": "new"
                    if file.before is None
                    else "unchanged"
                    if file.before == file.sha256
                    else "changed",
                    "text": self._text(file.sha256),
                    "diff": self._diff(file),
                    "render": self._renders.get(f"{row.call}/{file.path}"),
                }
                for file in kept_files(self._run, row)
            ],
            "logs": {name: self._text(kept.sha256) for name, kept in logs.items()},
            "reviews": [
                f"{r.label}, by {by}: {r.note}" for r, by in self._run.reviews if r.call == row.call
            ],
        }

    def _text(self, digest: str) -> str:
        if digest not in self.texts:
            self._hold(digest, self._run.text(digest), f"blobs/{digest}")
        return digest

    def _diff(self, file: File) -> str | None:
        if file.before in (None, file.sha256):
            return None
        if (key := f"{file.before}-{file.sha256}") not in self.texts:
            old, new = self._run.text(file.before), self._run.text(file.sha256)
            if old is None or new is None or max(old.count("\n"), new.count("\n")) > _DIFF_LINES:
                return None
            lines = difflib.unified_diff(
                old.split("\n"), new.split("\n"), "input", "output", lineterm=""
            )
            self._hold(key, "\n".join(lines), "the run's blobs")
        return key

    def _hold(self, key: str, text: str | None, whole: str) -> None:
        if text is None or "\0" in text:
            self.texts[key] = {
                "text": None,
                "note": "Withheld." if text is None else f"Not text; see {whole}.",
            }
            return
        shown = text[: min(_TEXT_CHARACTERS, self._room_left)]
        self._room_left -= len(shown)
        self.texts[key] = {
            "text": shown,
            "note": (f"Cut for this page; see {whole}." if shown != text else ""),
        }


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
