"""Checking a run of the Go `okf` benchmark: its rows graded again, its report computed again.

Such a run is unsigned, so this shows only that its files agree with each other and the corpus.
"""

from collections import Counter
from collections.abc import Mapping
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any, Literal

import msgspec
from attrs import Factory, evolve, frozen

from harness.base.digests import sha256
from harness.base.errors import EvidenceError
from harness.legacy.format1.corpus import Case, parse_corpus
from harness.legacy.format1.fields import Amount, Count, Positive, decode, field_names
from harness.legacy.format1.findings import Findings, changes
from harness.legacy.format1.folder import RunFolder
from harness.legacy.format1.grading import Reply, grade

Json = dict[str, Any]
_ARMS = ("control", "treatment")
_VERDICTS = ("correct", "stale", "wrong", "refusal", "ungradable", "operational_failure")
_FROM_THE_PLAN = (
    *("model_runtime_path", "model_runtime_version", "model_runtime_sha256"),
    *("prompt_hash_scope", "tool_call_accounting"),
)


@frozen(kw_only=True)
class _Plan:
    metadata: dict[str, str]
    toolkit_mode: Literal["none", "treatment", "both", "direct"]
    exploratory: bool
    repeats: Positive
    case_count: Positive
    max_trials: Positive
    max_seconds: Positive
    max_tokens: Positive
    max_cost_usd: Amount
    unpriced: bool
    diagnostic_read: bool = False


@frozen(kw_only=True)
class _Observation:
    answer: str = ""
    adapter_error: str = ""
    evidence: tuple[str, ...] = ()
    refused: bool = False
    tool_calls: Count
    toolkit_calls: Count
    tool_trace: Any = None
    event_trace: Any = None
    event_trace_truncated: bool = False
    read_artifacts: tuple[str, ...] = ()
    input_tokens: Count
    output_tokens: Count
    cache_tokens: Count
    elapsed_ms: Count
    cost_usd: Amount | None = None


@frozen(kw_only=True)
class _Row:
    metadata: dict[str, str]
    case_id: str
    arm: Literal["control", "treatment"]
    repeat: Positive
    observation: _Observation
    toolkit_evidence: list[Json] = Factory(list)
    runner_toolkit_calls: Count = 0
    trial_elapsed_ms: Count
    failure: str = ""
    retries: Count
    verdict: str


def verify_okf(path: Path, corpus: bytes, corpus_name: str) -> tuple[Findings, Json | None]:
    found, report = Findings(), None
    found.note("seal", "not_checked", "the run is unsigned: anyone could have written these files")
    found.note("approval", "not_checked", "this format has no approval")
    found.note("chain", "not_checked", "this format has no chain")
    with found.checking("schemas"):
        report = _check(RunFolder(path), corpus, corpus_name, found)
    return found, report


def _check(folder: RunFolder, raw: bytes, corpus_name: str, found: Findings) -> Json | None:
    plan_bytes = folder.read("plan.json")
    plan, stated = decode(_Plan, plan_bytes, "plan.json"), decode(Json, plan_bytes, "plan.json")
    if sha256(raw) != (pinned := plan.metadata.get("corpus_sha256")):
        found.fail(
            "files", f"{corpus_name} has the digest {sha256(raw)}, but the plan pins {pinned}"
        )
        return None
    found.note("files", "pass", "the corpus has the plan's digest")
    cases = parse_corpus(raw)
    lines = folder.read("rows.jsonl").splitlines()
    rows = {number: row for number, line in enumerate(lines, 1) if (row := _parsed(line))}
    found.note("schemas", "pass", f"{len(rows)} of {len(lines)} lines are rows")
    if plan.case_count != len(cases) or plan.max_trials < 2 * len(cases) * plan.repeats:
        found.fail("trials", "plan.json: its count of cases or trials does not fit the corpus")
    if plan.unpriced == (plan.max_cost_usd > 0):
        found.fail("limits", "plan.json: needs exactly one of a cost cap and `unpriced`")
    _check_rows(rows, plan, cases, found)
    report = _report(list(rows.values()), len(lines) - len(rows), plan, stated)
    found.note("limits", "pass", "budgets added up again; the report gives any that was passed")
    if not (folder.path / "report.json").exists():
        found.note("report", "not_checked", "there is no saved report to compare with")
        return report
    saved = decode(Json, folder.read("report.json"), "report.json")
    for name, said, due in changes(saved, report):
        found.fail("report", f"report.json: saved -> computed, {name}: {said} -> {due}")
    found.note(
        "report",
        "pass",
        f"computed again: the run is {'valid' if report['valid'] else 'not valid'}",
    )
    return report


def _parsed(line: bytes) -> _Row | None:
    """That harness skips and counts a line that is no row, and so one with an unknown field."""
    try:
        row, keys = decode(_Row, line, ""), msgspec.json.decode(line)
    except EvidenceError:
        return None
    known = set(keys) <= set(field_names(_Row)) and set(keys["observation"]) <= set(
        field_names(_Observation)
    )
    return row if known else None


def _check_rows(
    rows: Mapping[int, _Row], plan: _Plan, cases: Mapping[str, Case], found: Findings
) -> None:
    seen = set()
    for number, row in rows.items():
        where, trial = f"rows.jsonl: line {number}", (row.case_id, row.arm, row.repeat)
        case, observed = cases.get(row.case_id), row.observation
        if (
            not case
            or not case.expected
            or row.repeat > plan.repeats
            or trial in seen
            or row.metadata != plan.metadata
        ):
            found.fail("trials", f"{where} is repeated, or is not a trial of this plan")
            continue
        seen.add(trial)
        reply = Reply(observed.answer, observed.evidence, observed.refused)
        verdict = grade(reply, evolve(case.expected, pattern=None), 0)  # it has no patterns
        if row.verdict != (due := "operational_failure" if row.failure else verdict):
            found.fail(
                "verdicts", f"{where}: verdict is {row.verdict!r}, but the evidence gives {due!r}"
            )
        if not row.failure and (problem := _unearned(row, plan, case)):
            found.fail("reads", f"{where} has no failure, but {problem}")
    found.note("trials", "pass", f"{len(rows)} rows, each of a planned trial")
    found.note("reads", "not_checked", "reads are listed with no digest behind them")
    found.note("verdicts", "pass", f"{len(rows)} rows graded again")


def _unearned(row: _Row, plan: _Plan, case: Case) -> str | None:
    read = set(row.observation.read_artifacts)
    if plan.diagnostic_read and any(
        read.isdisjoint((f.id, f.path)) for f in case.files_by_arm.get(row.arm, ())
    ):
        return "an artifact was not read"
    if (
        plan.toolkit_mode == "direct"
        and row.arm == "treatment"
        and not row.observation.toolkit_calls
    ):
        return "the toolkit was not called"
    if (plan.toolkit_mode in ("both", row.arm)) != bool(row.toolkit_evidence):
        return "its toolkit evidence does not fit the plan's mode"
    return None


def _report(rows: list[_Row], malformed: int, plan: _Plan, stated: Json) -> Json:
    arms = {
        arm: _arm([r for r in rows if r.arm == arm], plan.case_count * plan.repeats)
        for arm in _ARMS
    }
    costs = [row.observation.cost_usd for row in rows]
    conditions = {
        "no rows": not rows,
        f"{malformed} malformed raw rows": malformed,
        "token budget exceeded": sum(a["input_tokens"] + a["output_tokens"] for a in arms.values())
        > plan.max_tokens,
        "wall-clock budget exceeded": sum(r.trial_elapsed_ms for r in rows)
        > 1000 * plan.max_seconds,
        "cost data missing or budget exceeded": plan.max_cost_usd > 0
        and (None in costs or sum(cost or 0 for cost in costs) > plan.max_cost_usd),
        "exploratory dirty-tree run cannot satisfy acceptance": plan.exploratory,
    }
    for name, arm in arms.items():
        conditions[f"{name}: {arm['missing']} missing trials"] = arm["missing"]
        conditions[f"{name}: {arm['operational_failure']} operational failures"] = arm[
            "operational_failure"
        ]
    reasons = sorted(reason for reason, holds in conditions.items() if holds)
    return {
        **{key: rows[0].metadata.get(key) if rows else "" for key in ("corpus_sha256", "run_id")},
        **{key: stated[key] for key in _FROM_THE_PLAN if stated.get(key)},
        "repeat_count": plan.repeats,
        "invalid_raw_rows": malformed,
        "valid": not reasons,
        **({"reasons": reasons} if reasons else {}),
        "arms": arms,
    }


def _arm(rows: list[_Row], expected: int) -> Json:
    verdicts = Counter(row.verdict for row in rows)
    attempts = verdicts["correct"] + verdicts["stale"] + verdicts["wrong"]
    costs = [row.observation.cost_usd for row in rows if row.observation.cost_usd is not None]

    def total(name: str) -> int:
        return sum(getattr(row.observation, name) for row in rows)

    optional = {
        "model_toolkit_calls": total("toolkit_calls"),
        "runner_toolkit_calls": sum(row.runner_toolkit_calls for row in rows),
    }
    return {
        "expected": expected,
        "observed": len(rows),
        "missing": expected - len(rows),
        **{verdict: verdicts[verdict] for verdict in _VERDICTS},
        "tool_calls": total("tool_calls"),
        **{name: count for name, count in optional.items() if count},
        **{
            name: total(name)
            for name in ("input_tokens", "output_tokens", "cache_tokens", "elapsed_ms")
        },
        "factual_attempts": attempts,
        "factual_error_rate": _as_go_prints(
            (verdicts["stale"] + verdicts["wrong"]) / (attempts or 1)
        ),
        "stale_rate": _as_go_prints(verdicts["stale"] / (attempts or 1)),
        "completion_rate": _as_go_prints(verdicts["correct"] / expected),
        "cost_known_trials": len(costs),
        "cost_usd": _as_go_prints(reduce(add, costs, 0.0)),  # `sum` rounds otherwise from 3.12 on
    }


def _as_go_prints(number: float) -> float:
    return int(number) if number.is_integer() else number
