"""`export --format csv`: one line for each row. An empty cell is unknown, or does not apply."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.records.rows import Row
from harness.report.archive import HALTED, Exported, personal_data
from harness.report.verified import VerifiedRun
from harness.store.disk import write_whole

# A spreadsheet would run a cell that starts so as a formula.
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r']")
_AS_STORED = (
    *("call", "case", "arm", "repeat", "step", "attempt", "submission", "started", "seconds"),
    *("worker", "outcome", "reason", "counted", "verdict", "near_miss", "answer", "passed"),
    *("cheated", "needs_review", "tests_changed", "unchanged"),
)
_DERIVED: dict[str, Callable[[Row], object]] = {
    "model_requested": lambda row: row.model.requested,
    "model_observed": lambda row: row.model.observed,
    "input_tokens": lambda row: row.usage and row.usage.input_tokens,
    "cached_tokens": lambda row: row.usage and row.usage.cached_tokens,
    "output_tokens": lambda row: row.usage and row.usage.output_tokens,
    "usd": lambda row: row.usage and row.usage.usd,
    "usd_estimate": lambda row: row.usd_estimate,
    "charged_tokens": lambda row: row.charged.tokens,
    "files": lambda row: len(row.reads),
    "files_read": lambda row: _known_sum(
        [r.read and r.read == "confirmed" for r in row.reads.values()]
    ),
    "files_sent": lambda row: _known_sum([read.sent for read in row.reads.values()]),
    "tools_used": lambda row: " ".join(row.tools_used),
    "context": lambda row: row.context and row.context.sha256,
    "artifact_present": lambda row: row.scratch and row.scratch.present,
    "artifact_listed": lambda row: row.scratch and row.scratch.listed,
    "artifact_read_whole": lambda row: row.scratch and row.scratch.read_whole,
    "artifact_written": lambda row: row.scratch and row.scratch.written,
    "repeated_ids": lambda row: " ".join(row.repeated_ids or ()),
    "helper_models": lambda row: " ".join(row.helper_models),
    "waited": lambda row: row.waited,
    "scrubbed": lambda row: " ".join(row.scrubbed or ()),
    "score": lambda row: row.score,
    "extracted": lambda row: row.extracted,
    "grader_revision": lambda row: row.grader_revision,
    "named_outside": lambda row: "; ".join(row.named_outside or ()),
    "denied": lambda row: row.denied,
}
COLUMNS = ("run_id", *_AS_STORED, *_DERIVED)


def write_csv(runs: Sequence[VerifiedRun], target: Path, *, publish_private: bool) -> Exported:
    lines = [
        {
            "run_id": run.lock.run_id,
            **{name: getattr(row, name) for name in _AS_STORED},
            **{name: derive(row) for name, derive in _DERIVED.items()},
            "answer": row.answer if publish_private or row.cause not in HALTED else None,
            "started": row.started.isoformat(),
            **{f"flag:{name}": value for name, value in row.flags.items()},
            **{
                f"{fact}:{one.kind} {one.name} of {', '.join(one.arms)}": getattr(one, fact)
                for one in row.treatments
                for fact in ("offered", "used")
            },
            **{f"metric:{name}": value for name, value in (row.metrics or {}).items()},
        }
        for run in runs
        for row in run.rows
    ]
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(dict.fromkeys((*COLUMNS, *(n for line in lines for n in line))))
    )
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in line.items()} for line in lines)
    data = text.getvalue().encode()
    write_whole(target, data)
    return Exported(paths=(target,), warnings=tuple(personal_data(target.name, data)))


def _known_sum(values: Sequence[bool | None]) -> int | None:
    return None if None in values else sum(map(bool, values))


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return ("'" if _FORMULA.match(value) else "") + value.replace("\0", "\ufffd")
    return value
