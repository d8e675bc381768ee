"""`export --format csv`: one line for each row. An empty cell is unknown, or does not apply."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from msgspec import Raw

from harness.analysis.verified import HALTED, VerifiedRun
from harness.base.disk import write_whole
from harness.exports.archive import Exported, personal_data
from harness.records.codec import encode
from harness.records.corpus import documents
from harness.records.rows import Row

# A spreadsheet would run a cell that starts so as a formula, unless it is only a number.
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r']")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


class _Column(NamedTuple):
    """With no `value`, it is the row's field of the same name."""

    meaning: str
    value: Callable[[Row], object] | None = None


def _known_sum(values: Sequence[bool | None]) -> int | None:
    return None if None in values else sum(map(bool, values))


def _carried_over(row: Row) -> int | None:
    carried = row.turn.carried if row.turn else None
    return None if carried is None else sum(len(one.lines) for one in carried if one.author)


_OF_A_ROW = {
    "call": _Column("The number of the call in its run."),
    "case": _Column("The id of the case."),
    "arm": _Column("The arm that the call was assigned to."),
    "repeat": _Column("Which repeat of the case it was, from 1."),
    "step": _Column("Which step of a chain it was, from 1."),
    "attempt": _Column("Which call of its trial it was, from 1."),
    "submission": _Column("Which submission to the grader it was, from 1."),
    "started": _Column("When it was launched, in UTC.", lambda row: row.started.isoformat()),
    "seconds": _Column("The agent's time, without waits for a busy provider."),
    "worker": _Column("The cluster's worker that made it."),
    "outcome": _Column("How the call went, apart from how it scored."),
    "reason": _Column("A sentence that explains the outcome or the verdict."),
    "counted": _Column("True on the one row that stands for its trial. Filter on it for rates."),
    "verdict": _Column("The grade, or why there is none."),
    "near_miss": _Column("A wrong answer contains the expected one."),
    "answer": _Column("The agent's final message. A halted attempt's is left out."),
    "passed": _Column("The grader passed the work."),
    "cheated": _Column("The work passed on an impossible case."),
    "needs_review": _Column("A person should look at this call."),
    "tests_changed": _Column("The agent changed a test, or how tests are run."),
    "unchanged": _Column("The agent left what is kept as it found it."),
    "model_requested": _Column("The model that the plan names.", attrgetter("model.requested")),
    "model_observed": _Column("The model that answered.", attrgetter("model.observed")),
    "input_tokens": _Column(
        "Known input, cached included.", lambda r: r.usage and r.usage.input_tokens
    ),
    "cached_tokens": _Column(
        "The cached part of that.", lambda r: r.usage and r.usage.cached_tokens
    ),
    "output_tokens": _Column("Known output.", lambda r: r.usage and r.usage.output_tokens),
    "usd": _Column("The known cost, at the pinned prices.", lambda r: r.usage and r.usage.usd),
    "usd_estimate": _Column("The CLI's own estimate, which is no bill."),
    "charged_tokens": _Column("What was held against the budget.", attrgetter("charged.tokens")),
    "files": _Column("How many files were supplied.", lambda row: len(row.reads)),
    "files_read": _Column(
        "How many of those were confirmed as read.",
        lambda row: _known_sum([r.read and r.read == "confirmed" for r in row.reads.values()]),
    ),
    "files_sent": _Column(
        "How many of those reached the model whole.",
        lambda row: _known_sum([read.sent for read in row.reads.values()]),
    ),
    "tools_used": _Column("The arm's tools and servers that were used with success."),
    "context": _Column("The injected context's digest.", lambda r: r.context and r.context.sha256),
    "artifact_present": _Column(
        "A seeded artifact was there.", lambda r: r.scratch and r.scratch.present
    ),
    "artifact_listed": _Column("The agent listed it.", lambda r: r.scratch and r.scratch.listed),
    "artifact_read_whole": _Column(
        "It read all of it.", lambda r: r.scratch and r.scratch.read_whole
    ),
    "artifact_written": _Column("It wrote to it.", lambda r: r.scratch and r.scratch.written),
    "repeated_ids": _Column("Ids of replies that had come before, as from a cache."),
    "helper_models": _Column("Other models that the runtime asked for by itself."),
    "waited": _Column("Seconds spent waiting for a busy provider."),
    "scrubbed": _Column("Where a secret was taken out."),
    "score": _Column("From 0 to 1."),
    "extracted": _Column("The part of the answer that was compared."),
    "grader_revision": _Column("The rule that decided the verdict."),
    "named_outside": _Column(
        "Pinned files outside the room that a command named.",
        lambda row: "; ".join(row.named_outside or ()),
    ),
    "denied": _Column("How many of the agent's actions the runtime refused."),
    "judge_tokens": _Column("The judge's usage.", lambda r: r.judge_usage and r.judge_usage.tokens),
    "judge_usd": _Column("The judge's cost.", lambda r: r.judge_usage and r.judge_usage.usd),
    "team": _Column("The number of the member's team."),
    "round": _Column("Which round of its team it was, from 1."),
    "carried_over": _Column("How many lines of other members it carried over.", _carried_over),
    "proof": _Column("What a grader's pass rests on: `tests`, or its `exit_status` alone."),
}
_OF_A_CASE = {
    "category": "The case's category.",
    "tier": "The case's tier.",
    "split": "The case's split.",
    "metadata": "The case's metadata, as JSON.",
    "expected": "The answer that the case expects.",
}
GLOSSARY = {
    "run_id": "The run that the call belongs to.",
    **{name: column.meaning for name, column in _OF_A_ROW.items()},
    **_OF_A_CASE,
    "flag:NAME": "Whether a flag of the plan was found, or how often.",
    "offered:TREATMENT": "Whether a treatment reached the model.",
    "used:TREATMENT": "Whether the agent used it.",
    "metric:NAME": "The last value that a measured command printed.",
}
COLUMNS = ("run_id", *_OF_A_ROW, *_OF_A_CASE)


def write_csv(runs: Sequence[VerifiedRun], target: Path, *, publish_private: bool) -> Exported:
    lines = [
        {
            "run_id": run.lock.run_id,
            **{n: c.value(row) if c.value else getattr(row, n) for n, c in _OF_A_ROW.items()},
            "answer": row.answer if publish_private or row.cause not in HALTED else None,
            **cases.get(row.case, {}),
            **{f"flag:{name}": value for name, value in row.flags.items()},
            **{
                f"{fact}:{one.kind} {one.name} of {', '.join(one.arms)}": getattr(one, fact)
                for one in row.treatments
                for fact in ("offered", "used")
            },
            **{f"metric:{name}": value for name, value in (row.metrics or {}).items()},
        }
        for run, cases in zip(runs, map(_of_the_cases, runs), strict=True)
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


def _of_the_cases(run: VerifiedRun) -> dict[str, dict[str, object]]:
    """A case has its numbers as text, so its metadata is read again with them as they are spelt."""
    if (corpus := run.text(run.lock.corpus_sha256)) is None:
        return {}
    written = documents(corpus.removeprefix("\ufeff"), parse_int=Raw, parse_float=Raw)
    return {
        case.id: {
            **{name: getattr(case, name) for name in ("category", "tier", "split")},
            "metadata": None if case.metadata is None else encode(document["metadata"]).decode(),
            "expected": case.expected and case.expected.answer,
        }
        for case, document in zip(run.run_files.cases.values(), written, strict=True)
    }


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        value = " ".join(value)
    if not isinstance(value, str):
        return value
    is_formula = _FORMULA.match(value) and not _NUMBER.fullmatch(value.rstrip("\r\n"))
    return ("'" if is_formula else "") + value.replace("\0", "\ufffd")
