"""Running a few of a plan's cases through the one runner, against a scripted model.

It runs in a temporary folder under a throwaway key, and leaves nothing that could pass for a run.
"""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from attrs import evolve

from harness.agents import agent_named
from harness.approval.approving import ApprovedPlan
from harness.gateway.scripted import Asked, Said, ScriptedModel
from harness.integrity.keys import Key
from harness.integrity.layout import Layout
from harness.pins.pinning import PinnedPlan
from harness.records.corpus import Case, GradingTerms
from harness.records.lock import Arm, Lock
from harness.records.plan import Provider
from harness.records.rows import Call, Row
from harness.records.statements import RunLimits
from harness.rules.referee import Referee
from harness.rules.revisions import newest
from harness.runner.session import Options, run_approved
from harness.tools.rehearse.cases import Finding

ANSWER = {"answer": "rehearsal", "evidence": [], "refused": False}


class Script(ABC):
    """What the model does in each call, and what the call's row then shows. It watches the run."""

    def __init__(self, progress: Callable[[str], None]) -> None:
        self.findings: list[Finding] = []
        self._progress = progress

    def began(self, referee: Referee, limits: RunLimits) -> None:
        self.referee = referee

    def launched(self, call: Call) -> None:
        self.call = call
        agent = self.referee.lock.arms[call.arm].runtime.adapter
        self._progress(f"Calling {agent} {self.purpose()}")

    def recorded(self, row: Row) -> None:
        if row.outcome == "completed":
            self.findings += self.findings_in(row)
        else:
            self.findings.append(Finding(self.subject(row), False, f"{row.outcome}: {row.reason}"))

    def subject(self, row: Row) -> str:
        step = f", step {row.step}" if self.referee.lock.steps > 1 else ""
        return f"{row.case} in {row.arm}{step}"

    def purpose(self) -> str:
        return f"on {self.call.case} in {self.call.arm}"

    @abstractmethod
    async def reply(self, asked: Asked) -> Said: ...

    @abstractmethod
    def findings_in(self, row: Row) -> Iterator[Finding]:
        """What the row of a completed call shows."""


def run_miniature(
    layout: Layout, pinned: PinnedPlan, cases: Sequence[Case], script: Script
) -> list[Finding]:
    with closing(ScriptedModel(script.reply)) as model, tempfile.TemporaryDirectory() as folder:
        stage = Layout(Path(folder), layout.workdir, Path(folder, "state"))
        Key.create_if_missing(stage.root / "key")
        key, lock = Key.load(stage.root / "key"), _miniature(pinned.lock, cases, model.url)
        ungraded = {case.id: evolve(case, expected=None) for case in cases}
        inputs = evolve(pinned.inputs, cases=ungraded)
        approved = ApprovedPlan.by_its_operator(key, lock, inputs, pinned.pin_set, pinned.runtimes)
        # An empty environment: no secret, no proxy, and no way to the user's home.
        result = run_approved(stage, approved, key, Options(observer=script, environ={}))
    if not result.complete and all(finding.ok for finding in script.findings):
        return [*script.findings, Finding("the rehearsal", False, result.report.reasons[0])]
    return script.findings


def _miniature(lock: Lock, cases: Sequence[Case], url: str) -> Lock:
    """The plan's lock with few cases, the scripted model as provider, and no secrets."""
    # An arm with no provider gets a gateway only here, so its limits were not set for one.
    has_gateways = all(arm.provider for arm in lock.arms.values())
    limits = lock.limits
    if not has_gateways:
        limits = evolve(limits, tokens="unmetered", usd="unpriced", tokens_per_call=None)
    turns = max(len(arm.runtime.every_model) for arm in lock.arms.values())
    return evolve(
        lock.case_by_case(),
        rules=lock.rules | {"trials": newest("trials")},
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
        comparison=None,
        grading=GradingTerms(),
        judge=None,
        timestamp=None,
        arms={
            name: _scripted(arm, url, has_gateways=has_gateways) for name, arm in lock.arms.items()
        },
        prompts={case.id: lock.prompts[case.id] for case in cases},
        starts={case.id: lock.starts[case.id] for case in cases if case.id in lock.starts},
    )


def _scripted(arm: Arm, url: str, *, has_gateways: bool) -> Arm:
    agent = agent_named(arm.runtime.adapter)
    key_env = arm.provider.key_env if arm.provider else None
    provider = Provider(url=url + agent.facts.base_path, key_env=key_env)
    limits = arm.limits
    if limits and not has_gateways:
        limits = evolve(limits, tokens_per_call=None)
    return evolve(
        arm,
        runtime=evolve(arm.runtime, secrets=()),
        provider=provider if agent.facts.uses_model else None,
        # A server's tool could do anything, and the script cannot know its arguments.
        must_use=tuple(tool for tool in arm.must_use if tool not in arm.mcp),
        limits=limits,
    )
