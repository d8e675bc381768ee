"""`rehearse`: the real pinned runtime against a scripted model, and a free check of the cases.

It runs in a temporary folder under a throwaway key, and leaves nothing that could pass for a run.
"""

import json
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from attrs import evolve

from harness.adapters import adapter_named
from harness.errors import BlockedError
from harness.freeze.approved import ApprovedPlan
from harness.freeze.locking import pin_valid_plan
from harness.freeze.pinning import PinnedPlan
from harness.freeze.preflight import broken_sandboxes
from harness.freeze.warnings import plan_warnings
from harness.gateway.scripted import Asked, Said, ScriptedModel
from harness.judge.reads import unmet
from harness.judge.ruling import Judge
from harness.judge.run_files import files_for
from harness.plans.plan_file import load_plan
from harness.records.corpus import Case, GradingTerms
from harness.records.lock import Lock
from harness.records.plan import Provider, RunLimits
from harness.records.rows import Call, Row
from harness.rehearse.cases import case_findings
from harness.rehearse.findings import Finding, Rehearsal
from harness.runner.session import Options, run_approved
from harness.store.layout import Layout
from harness.trust.keys import Key

_ANSWER = {"answer": "rehearsal", "evidence": [], "refused": False}


def rehearse(layout: Layout, plan: Path, progress: Callable[[str], None]) -> Rehearsal:
    pinned_plan = pin_valid_plan(layout, load_plan(plan))
    if broken := list(broken_sandboxes(pinned_plan.lock, pinned_plan.runtimes)):
        raise BlockedError("\n".join(broken))
    findings, warnings = list(case_findings(pinned_plan, progress)), plan_warnings(pinned_plan)
    if (obstacle := _obstacle(pinned_plan.lock)) is None:
        findings += _runtime_findings(layout, pinned_plan)
    elif findings:
        warnings += (f"only the cases were checked: {obstacle}",)
    else:
        raise pinned_plan.file.error("runtime", f"cannot rehearse: {obstacle}")
    if pinned_plan.lock.judge:
        warnings += ("the judge was not asked, since that is paid for",)
    return Rehearsal(findings=tuple(findings), warnings=warnings)


def _obstacle(lock: Lock) -> str | None:
    for arm in lock.arms.values():
        adapter = adapter_named(arm.runtime.adapter)
        if arm.runtime.room == "in-place":
            return "an in-place call would change the project"
        if not (adapter.executable or adapter.agent or arm.provider):
            return (
                f"with no [provider], {arm.runtime.adapter} cannot be pointed at the scripted model"
            )
    return None


class _Script:
    """The script: read every file, use every required tool, answer. It also collects the rows."""

    def __init__(self) -> None:
        self.rows: list[Row] = []

    def began(self, judge: Judge, limits: RunLimits) -> None:
        self._judge = judge

    def launched(self, call: Call) -> None:
        arm = self._judge.lock.arms[call.arm]
        self._paths = list(self._judge.run_files.followed(call.case, call.arm, call.input))
        self._tools = arm.must_use

    def recorded(self, row: Row) -> None:
        self.rows.append(row)

    async def reply(self, asked: Asked) -> Said:
        if asked.turn == 1 and "response_format" in asked.body:
            runs = [{"name": tool, "args": []} for tool in self._tools]
            return asked.say(json.dumps({"read": self._paths, "run": runs, **_ANSWER}))
        calls = [*map(asked.read, self._paths), *map(asked.run, self._tools)]
        if asked.turn == 1 and calls and asked.tools:
            return asked.say(calls=calls)
        return asked.say(json.dumps(_ANSWER))


def _runtime_findings(layout: Layout, pinned_plan: PinnedPlan) -> list[Finding]:
    script = _Script()
    with closing(ScriptedModel(script.reply)) as model, tempfile.TemporaryDirectory() as folder:
        stage = Layout(Path(folder), layout.workdir, Path(folder, "state"))
        Key.create_if_missing(stage.root / "key")
        key, lock = Key.load(stage.root / "key"), _miniature(pinned_plan, model.url)
        inputs = pinned_plan.inputs
        cases = {name: evolve(inputs.cases[name], expected=None) for name in lock.prompts}
        approved = ApprovedPlan.by_its_operator(
            key, lock, evolve(inputs, cases=cases), pinned_plan.pin_set, pinned_plan.runtimes
        )
        # An empty environment: no secret, no proxy, and no way to the user's home.
        result = run_approved(stage, approved, key, Options(observer=script, environ={}))
    findings = [_finding(lock, row) for row in script.rows]
    if not result.complete and all(finding.ok for finding in findings):
        findings.append(Finding("the rehearsal", False, result.report.reasons[0]))
    return findings


def _miniature(pinned_plan: PinnedPlan, url: str) -> Lock:
    """The plan's lock with few cases, the scripted model as provider, and no secrets."""
    lock, inputs = pinned_plan.lock, pinned_plan.inputs

    def largest_file(case: Case) -> int:
        files = (file for arm in lock.arms for file in files_for(case, arm, inputs.sources))
        return max((file.entry.bytes for file in files), default=0)

    chosen = inputs.chosen
    if lock.kind == "study":
        chosen = [chosen[0], max(chosen, key=largest_file)]
    arms = {}
    for name, arm in lock.arms.items():
        adapter = adapter_named(arm.runtime.adapter)
        provider = Provider(
            url=url + adapter.base_path, key_env=arm.provider.key_env if arm.provider else None
        )
        runtime = evolve(arm.runtime, secrets=())
        arms[name] = evolve(arm, runtime=runtime, provider=provider if adapter.uses_model else None)
    limits = lock.limits
    if not all(arm.provider for arm in lock.arms.values()):  # the real run will reserve nothing
        limits = evolve(limits, tokens="unmetered", usd="unpriced", tokens_per_call=None)
    turns = max(len(arm.runtime.every_model) for arm in lock.arms.values())
    return evolve(
        lock,
        run_id="rehearsal",
        kind="study",
        repeats=1,
        steps=min(lock.steps, max(turns, 2)),
        concurrency=1,
        retries=0,
        limits=limits,
        context="recorded",
        goldens=(),
        flags={},
        grading=GradingTerms(),
        judge=None,
        arms=arms,
        prompts={case.id: lock.prompts[case.id] for case in chosen},
    )


def _finding(lock: Lock, row: Row) -> Finding:
    subject = f"{row.case} in {row.arm}" + (f", step {row.step}" if lock.steps > 1 else "")
    if row.outcome != "completed":
        return Finding(subject, False, f"{row.outcome}: {row.reason}")
    if not adapter_named(lock.arms[row.arm].runtime.adapter).settings:
        return Finding(subject, True, "completed")  # the script does not know this agent's tools
    if missing := unmet(row.reads):
        return Finding(subject, False, f"a file did not reach the model: {', '.join(missing)}")
    tools = f", ran {', '.join(row.tools_used)}" if row.tools_used else ""
    return Finding(
        subject, True, f"completed, {len(row.reads)} of {len(row.reads)} files read{tools}"
    )
