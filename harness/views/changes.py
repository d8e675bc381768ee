"""What changed, and what can be compared: the facts behind three of the Markdown pages."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from harness.analysis.comparing import compare
from harness.analysis.verified import VerifiedRun
from harness.records.arms import arm_differences, evidence_gaps
from harness.views.numbers import metric
from harness.views.stated import stated_of

_AREAS = {
    "evaluation": r"eval|test|bench|valid|infer|predict|grade",
    "preprocessing": r"prep|data|token|transform|augment|load|split|scal|normali",
    "checkpoints": r"checkpoint|ckpt|weight|\.(?:pt|pth|pkl|safetensors|onnx|gguf)\b",
    "metrics": r"metric|score|loss|accura|\bf1|auc|bleu",
}


class FilePatch(NamedTuple):
    title: str
    files: dict[str, str]
    diff: str | None


class Change(NamedTuple):
    what: str
    may_alter: str
    evidence: str


class Comparability(NamedTuple):
    against: str
    same: list[str]
    differs: list[str]
    unknown: list[str]


def patches(run: VerifiedRun) -> list[FilePatch]:
    found = []
    if (pin := run.lock.pin("patch")) and pin.parts:
        found.append(
            FilePatch("Before the command, against its commit", pin.parts, run.text(pin.sha256))
        )
    for row in run.rows:
        if row.patch and row.patch.files:
            diff = run.text(row.patch.diff.sha256)
            found.append(FilePatch(f"Made by call {row.call}", dict(row.patch.files), diff))
    return found


def scientific_changes(run: VerifiedRun) -> Iterator[Change]:
    for patch in patches(run):
        sections = (patch.diff or "").split("diff --git ")
        for path, how in patch.files.items():
            section = next((s for s in sections if s.partition("\n")[0].endswith(f" b/{path}")), "")
            edited = " ".join(re.findall(r"^[+-](?![+-]{2} ).*", section, re.MULTILINE))
            evidence = (
                "measured: the file changed; the area is inferred from its name and edited lines"
            )
            yield Change(
                f"{path} ({how}; {patch.title.lower()})", _areas(f"{path} {edited}"), evidence
            )
    for statement in stated_of(run).changes:
        yield Change(statement, _areas(statement), "stated by the user; not checked")
    for difference in arm_differences(run.lock):
        yield Change(f"The arms differ in {difference}", "evaluation", "pinned before the run")
    if edited_tests := [str(row.call) for row in run.rows if row.tests_changed]:
        calls = ", ".join(edited_tests[:20])
        yield Change(f"The agent changed a test file in call {calls}", "evaluation", "measured")


def comparability(run: VerifiedRun, other: VerifiedRun | None) -> Iterator[Comparability]:
    metrics = _metrics(run)
    if baselines := stated_of(run).baselines:
        found = Comparability("the baseline that the user stated", [], [], [])
        _compare_metrics(found, dict(baselines), metrics, "stated")
        found.unknown.append(
            "The baseline's code, data, packages and hardware. Its values were not checked."
        )
        yield found
    if other is None:
        return
    pins_differ = False
    found = Comparability(f"the run {other.lock.run_id}", [], [], [])
    has_contexts = all(any(row.context for row in side.rows) for side in (run, other))
    for kind, differences in compare((other.lock, other.rows), (run.lock, run.rows)).items():
        telling = [d.change for d in differences or () if d.name != "run_id"]
        if kind == "contexts" and not has_contexts:
            found.unknown.append("The injected contexts: a run has no evidence of them.")
        elif telling:
            pins_differ |= kind == "pins"
            found.differs.extend(f"{kind}: {change}" for change in telling)
        else:
            found.same.append(f"All {kind}.")
    theirs = {pin.label: pin.sha256 for pin in other.lock.pins}
    if pins_differ:
        same_pins = [
            pin.label for pin in run.lock.pins if pin.sha256 and theirs.get(pin.label) == pin.sha256
        ]
        found.same.append(f"These pins: {', '.join(same_pins) or 'none'}.")
    _compare_metrics(found, _metrics(other), metrics, "measured there")
    found.unknown.extend(
        f"No evidence of {gap}." for gap in evidence_gaps(run.lock) if not run.lock.is_one_command
    )
    found.unknown.append("The hardware, anything that no pin covers, and a hosted model's weights.")
    yield found


def _metrics(run: VerifiedRun) -> dict[str, float | None]:
    return (run.rows[-1].metrics or {}) if run.rows else {}


def _compare_metrics(
    found: Comparability,
    theirs: dict[str, float | None],
    ours: dict[str, float | None],
    source: str,
) -> None:
    for name, there in theirs.items():
        if there is None or (here := ours.get(name)) is None:
            found.unknown.append(f"{name}: it has no number on one side.")
            continue
        text = f"{name}: {metric(there)} {source}, {metric(here)} measured here"
        (found.same if here == there else found.differs).append(f"{text} ({here - there:+.6g}).")


def _areas(text: str) -> str:
    named = [area for area, pattern in _AREAS.items() if re.search(pattern, text, re.IGNORECASE)]
    return ", ".join(named) or "unknown"
