"""Running a few of a plan's cases through the one runner, against a scripted model.

It runs in a temporary folder under a throwaway key, and leaves nothing that could pass for a run.
"""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from attrs import evolve, frozen

from harness.agents import adapter_named
from harness.approval.approved import ApprovedPlan
from harness.gateway.scripted import Asked, Said, ScriptedModel
from harness.integrity.keys import Key
from harness.integrity.layout import Layout
from harness.pins.pinning import PinnedPlan
from harness.records.corpus import Case, GradingTerms
from harness.records.lock import Lock
from harness.records.plan import Provider, RunLimits
from harness.records.rows import Call, Row
from harness.rules.referee import Referee
from harness.rules.revisions import newest
from harness.runner.session import Options, run_approved

# What a rehearsal finds.


@frozen
class Finding:
    subject: str
    ok: bool
    detail: str
    # The end of what a grader printed, where that explains a fault.
    output: str = ""


@frozen(kw_only=True)
class Rehearsal:
    """It says whether the plumbing works. No real model took part, so it holds no score."""

    findings: tuple[Finding, ...]
    warnings: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return all(finding.ok for finding in self.findings)


ANSWER = {"answer": "rehearsal", "evidence": [], "refused": False}


class Script(ABC):
    """What the model does in each call, and what the call's row then shows."""

    def __init__(self, progress: Callable[[str], None]) -> None:
        self.findings: list[Finding] = []
        self._progress = progress

    def began(self, judge: Referee, limits: RunLimits) -> None:
        self.judge = judge

    def launched(self, call: Call) -> None:
        self.call = call
        self._progress(f"Calling {self.judge.lock.arms[call.arm].runtime.adapter} {self.purpose()}")

    def recorded(self, row: Row) -> None:
        self.findings += self.findings_in(row)

    def purpose(self) -> str:
        return f"on {self.call.case} in {self.call.arm}"

    @abstractmethod
    async def reply(self, asked: Asked) -> Said: ...

    @abstractmethod
    def findings_in(self, row: Row) -> Iterator[Finding]: ...


def run_miniature(
    layout: Layout, pinned_plan: PinnedPlan, cases: Sequence[Case], script: Script
) -> list[Finding]:
    with closing(ScriptedModel(script.reply)) as model, tempfile.TemporaryDirectory() as folder:
        stage = Layout(Path(folder), layout.workdir, Path(folder, "state"))
        Key.create_if_missing(stage.root / "key")
        key, lock = Key.load(stage.root / "key"), _miniature(pinned_plan.lock, cases, model.url)
        ungraded = {case.id: evolve(case, expected=None) for case in cases}
        inputs = evolve(pinned_plan.inputs, cases=ungraded)
        approved = ApprovedPlan.by_its_operator(
            key, lock, inputs, pinned_plan.pin_set, pinned_plan.runtimes
        )
        # An empty environment: no secret, no proxy, and no way to the user's home.
        result = run_approved(stage, approved, key, Options(observer=script, environ={}))
    if not result.complete and all(finding.ok for finding in script.findings):
        return [*script.findings, Finding("the rehearsal", False, result.report.reasons[0])]
    return script.findings


def _miniature(lock: Lock, cases: Sequence[Case], url: str) -> Lock:
    """The plan's lock with few cases, the scripted model as provider, and no secrets."""
    arms, reserves = {}, all(arm.provider for arm in lock.arms.values())
    for name, arm in lock.arms.items():
        adapter = adapter_named(arm.runtime.adapter)
        provider = Provider(
            url=url + adapter.base_path, key_env=arm.provider.key_env if arm.provider else None
        )
        runtime = evolve(arm.runtime, secrets=())
        arms[name] = evolve(
            arm,
            runtime=runtime,
            provider=provider if adapter.uses_model else None,
            # A server's tool could do anything, and the script cannot know its arguments.
            must_use=tuple(tool for tool in arm.must_use if tool not in arm.mcp),
            limits=arm.limits
            and (arm.limits if reserves else evolve(arm.limits, tokens_per_call=None)),
        )
    limits = lock.limits
    if not reserves:
        limits = evolve(limits, tokens="unmetered", usd="unpriced", tokens_per_call=None)
    turns = max(len(arm.runtime.every_model) for arm in lock.arms.values())
    return evolve(
        lock,
        run_id="rehearsal",
        kind="study",
        # What a runtime does with a member's prompt and folder shows in one call.
        mode="sample" if lock.team else lock.mode,
        team=None,
        teams=(),
        rules=lock.rules | {"trials": newest("trials")},
        repeats=1,
        steps=min(lock.steps, max(turns, 2)),
        concurrency=1,
        retries=0,
        limits=limits,
        context="recorded",
        goldens=(),
        flags={},
        comparison=None,
        grading=GradingTerms(),
        judge=None,
        timestamp=None,
        arms=arms,
        prompts={case.id: lock.prompts[case.id] for case in cases},
        starts={case.id: lock.starts[case.id] for case in cases if case.id in lock.starts},
    )
