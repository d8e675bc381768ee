"""The data behind the page's grid and each of its trials."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from harness.analysis.results import due_blocks
from harness.analysis.verified import HALTED, VerifiedRun
from harness.base.words import without_colours
from harness.records.codec import plain
from harness.records.rows import Read, Row
from harness.rules.trials import Trial, block_of, trial_of
from harness.views import calls, numbers
from harness.views.drawings import Drawings
from harness.views.live import live_page
from harness.views.outputs import Page, pages_of
from harness.views.page_parts import Parts, Reference
from harness.views.timelines import told_turn
from harness.views.trajectories import readable

Json = dict[str, Any]

_TEXT_CHARACTERS = 1_000_000


class TrialData:
    def __init__(self, run: VerifiedRun, drawings: Drawings, parts: Parts) -> None:
        self._run, self._drawings, self._parts = run, drawings, parts
        # Each one's path, with the number of the first call that it shows.
        self.thumbnails: dict[str, int] = {}
        self.renders_shown: list[Json] = []
        # By digest, so that what many trials share is written once.
        self._shared: dict[str, Reference] = {}
        self._attempts: dict[Trial, list[Row]] = {}
        self._turns: dict[tuple[int, int, str], list[Row]] = {}
        for row in run.rows:
            self._attempts.setdefault(trial_of(row), []).append(row)
            if row.team:
                self._turns.setdefault((row.team, row.repeat, row.arm), []).append(row)
        self._told = {
            row.call: told_turn(run, row, team) for team in self._turns.values() for row in team
        }
        self._due = dict.fromkeys(due_blocks(run))
        self._reviews: dict[int, list[str]] = {}
        for review, by in run.reviews:
            said = f"Reviewed as {review.label} by {by}. {review.note}"
            self._reviews.setdefault(review.call, []).append(said)

    def grid(self) -> Json:
        """Each case has its arms, and each of those its repeats with their steps, in one list."""
        lock = self._run.lock
        places = [(r, s) for r in range(1, lock.repeats + 1) for s in range(1, lock.steps + 1)]
        cases = [
            [case, [[self._cell(Trial(case, arm, *p)) for p in places] for arm in lock.arms]]
            for case in dict.fromkeys(block.case for block in self._due)
        ]
        teams = [
            [team, self._parts.put(self._timelines(n))] for n, team in enumerate(lock.teams, 1)
        ]
        shape = {"repeats": lock.repeats, "steps": lock.steps, "lastPart": self._parts.number}
        return {
            "run": lock.run_id,
            "arms": list(lock.arms),
            **shape,
            "cases": cases,
            "teams": teams,
        }

    def _timelines(self, team: int) -> list[Json]:
        lock = self._run.lock
        return [
            {"arm": arm, "repeat": repeat, "turns": list(map(self._turn, rows))}
            for repeat in range(1, lock.repeats + 1)
            for arm in lock.arms
            if (rows := self._turns.get((team, repeat, arm)))
        ]

    def _turn(self, row: Row) -> Json:
        place = {"call": row.call, "round": row.round, "member": row.case}
        result = {"verdict": row.verdict or "unscored", "marks": calls.marks_of(row)}
        return {**place, **result, **plain(self._told[row.call])}

    def _cell(self, trial: Trial) -> Json | None:
        if (rows := self._attempts.get(trial)) is None:
            return None if block_of(trial) in self._due else {"verdict": "spared"}
        # After a rescore, an earlier submission may be the one that counts.
        place = next((n for n, row in enumerate(rows) if row.counted), -1)
        attempts, row = [self._attempt(row) for row in rows], rows[place]
        data = {
            "prompt": self._text(self._run.lock.prompts[trial.case][trial.arm]),
            "expected": calls.expected_of(self._run, row),
            "attempts": attempts,
        }
        drawn = (page["render"].get("thumbnail") for page in attempts[place]["pages"])
        cell = {
            "verdict": (row.verdict or "unscored") if row.counted else "missing",
            "call": row.call,
            "others": [other.call for other in rows if other is not row],
            "data": self._parts.put(data),
            "marks": calls.marks_of(row),
            "thumbnail": next(filter(None, drawn), None),
            "model": row.model.requested if self._run.lock.mode == "chain" else None,
        }
        return {key: value for key, value in cell.items() if value}

    def _attempt(self, row: Row) -> Json:
        whole = calls.shown_call(self._run, row, self._told.get(row.call))
        shown = calls.without_private_parts(self._run, whole)
        is_private, is_halted = self._run.is_private(row), row.cause in HALTED
        steps = plain(list(readable(shown.steps or ())))
        for step in steps:
            step["texts"] = [(label, without_colours(text)) for label, text in step["texts"]]
        grader = shown.grader and {
            "summary": shown.grader.summary,
            "failed": list(shown.grader.failed_tests.items()),
            "output": shown.grader.output and without_colours(shown.grader.output),
        }
        logs = {} if is_private else {n: kept.sha256 for n, kept in row.logs.items() if kept.bytes}
        outputs = {} if is_halted else row.outputs
        return {
            "call": row.call,
            "verdict": row.verdict or "unscored",
            "counted": row.counted,
            "why": shown.why,
            "rule": shown.rule,
            "marks": calls.marks_of(row),
            "facts": calls.facts_of(row),
            "reviews": self._reviews.get(row.call, []),
            "answer": shown.answer,
            "answerCut": row.answer_cut,
            "steps": steps,
            "noSteps": shown.no_steps,
            "events": [] if shown.steps else list(_events(row)),
            "patch": plain(shown.patch),
            "grader": grader,
            "judge": shown.judge,
            "turn": plain(shown.turn),
            "pages": [self._page(row, page) for page in pages_of(self._run, row)],
            "files": [(path, self._text(kept.sha256)) for path, kept in outputs.items()],
            "reads": _reads(row.reads),
            "context": None if is_private else self._context(row),
            "logs": [(name, self._text(digest)) for name, digest in logs.items()],
        }

    def _page(self, row: Row, page: Page) -> Json:
        if page.key not in self._shared:
            self._shared[page.key] = self._parts.put(live_page(self._run, page)._asdict())
        is_withheld = any(entry.sha256 in self._run.withheld for entry in page.files.values())
        if render := {} if is_withheld else self._drawings.of(row.call, page):
            self.renders_shown.append(render)
        if thumbnail := render.get("thumbnail"):
            self.thumbnails.setdefault(thumbnail, row.call)
        return {"path": page.path, "render": render, "live": self._shared[page.key]}

    def _context(self, row: Row) -> Reference | None:
        if not (row.context and (digest := row.context.text)):
            return None
        if digest not in self._shared:
            self._hold(digest, calls.context_of(self._run, row))
        return self._shared[digest]

    def _text(self, digest: str) -> Reference:
        if digest not in self._shared:
            self._hold(digest, self._run.text(digest))
        return self._shared[digest]

    def _hold(self, digest: str, text: str | None) -> None:
        note = calls.WITHHELD if text is None else None
        if text and "\0" in text:
            text, note = None, f"It is not text; see blobs/{digest}."
        elif text and len(text) > _TEXT_CHARACTERS:
            text, note = text[:_TEXT_CHARACTERS], f"It is cut here; blobs/{digest} is whole."
        self._shared[digest] = self._parts.put({"text": text, "note": note})


def _events(row: Row) -> Iterator[Sequence[object]]:
    for event in row.events:
        kind = " ".join(filter(None, (event.type, event.item_type)))
        yield kind, event.category or "", "" if event.exit_code is None else event.exit_code
    if row.events_dropped:
        yield f"{row.events_dropped:,} more were not stored", "", ""


def _reads(reads: Mapping[str, Read]) -> Json | None:
    if not reads:
        return None
    ranked = sorted(reads.items(), key=lambda pair: pair[1].read in ("none", None))
    return {
        "whole": sum(read.read == "confirmed" for read in reads.values()),
        "rows": [(path, numbers.word(r.read), numbers.word(r.sent)) for path, r in ranked],
    }
