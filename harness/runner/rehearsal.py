"""`rehearse`: the real pinned runtime against a scripted model, and a free check of the cases.

It runs in a temporary folder under a throwaway key, and leaves nothing that could pass for a run.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from attrs import evolve, frozen

from harness.adapters import ADAPTERS
from harness.errors import BlockedError
from harness.freeze.approving import Proposal
from harness.freeze.cautions import cautions
from harness.freeze.locking import sound_survey
from harness.freeze.plans import load_plan
from harness.freeze.preflight import Clearance, broken_walls
from harness.freeze.survey import Survey
from harness.gateway.scripted import Asked, Said, ScriptedModel
from harness.judge.materials import Materials, files_for
from harness.judge.reads import unmet
from harness.judge.ruling import Judge
from harness.records.codec import pretty
from harness.records.corpus import Case, Grader
from harness.records.lock import Lock
from harness.records.plan import Budget, Provider
from harness.records.rows import Call, Row
from harness.records.statements import Approval
from harness.runner.session import Options, run_cleared
from harness.sandbox import rooms
from harness.sandbox.grader import Examination, examine
from harness.sandbox.processes import Keepers
from harness.scrub import Scrubber
from harness.store.layout import Layout
from harness.trust.envelopes import open_envelope
from harness.trust.keys import Key

_ANSWER = {"answer": "rehearsal", "evidence": [], "refused": False}


@frozen
class Finding:
    subject: str
    ok: bool
    detail: str


@frozen(kw_only=True)
class Rehearsal:
    """It says whether the plumbing works. No real model took part, so it holds no score."""

    findings: tuple[Finding, ...]
    warnings: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return all(finding.ok for finding in self.findings)


def rehearse(layout: Layout, plan: Path) -> Rehearsal:
    survey = sound_survey(layout, load_plan(plan))
    if broken := list(broken_walls(survey.kits)):
        raise BlockedError("\n".join(broken))
    findings, warnings = list(_case_findings(survey)), cautions(survey)
    if (obstacle := _obstacle(survey.lock)) is None:
        findings += _runtime_findings(layout, survey)
    elif findings:
        warnings += (f"only the cases were checked: {obstacle}",)
    else:
        raise survey.file.error("runtime", f"cannot rehearse: {obstacle}")
    return Rehearsal(findings=tuple(findings), warnings=warnings)


def _obstacle(lock: Lock) -> str | None:
    for arm in lock.arms.values():
        adapter = ADAPTERS[arm.runtime.adapter]
        if arm.runtime.room == "in-place":
            return "an in-place call would change the project"
        if not (adapter.executable or adapter.agent or arm.provider):
            return (
                f"with no [provider], {arm.runtime.adapter} cannot be pointed at the scripted model"
            )
    return None


class _Prompter:
    """The script: read every file, use every required tool, answer. It also collects the rows."""

    def __init__(self) -> None:
        self.rows: list[Row] = []

    def began(self, judge: Judge, budget: Budget) -> None:
        self._judge = judge

    def launched(self, call: Call) -> None:
        arm = self._judge.lock.arms[call.arm]
        self._paths = list(self._judge.materials.followed(call.case, call.arm, call.input))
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


def _runtime_findings(layout: Layout, survey: Survey) -> list[Finding]:
    prompter = _Prompter()
    with closing(ScriptedModel(prompter.reply)) as model, tempfile.TemporaryDirectory() as folder:
        stage = Layout(Path(folder), layout.workdir, Path(folder, "receipts"))
        Key.create_if_missing(stage.root / "key")
        key, lock = Key.load(stage.root / "key"), _miniature(survey, model.url)
        data = pretty(lock)
        signed = Proposal(lock=lock, lock_bytes=data, limits=lock.limits.budget).signed(
            key, timedelta(days=1)
        )
        cases = {name: evolve(survey.inputs.cases[name], expected=None) for name in lock.prompts}
        small = evolve(survey, lock=lock, inputs=evolve(survey.inputs, cases=cases))
        approval = open_envelope(Approval, signed, "approval")
        clearance = Clearance(survey=small, lock_bytes=data, approval=approval, resumes=None)
        # An empty environment: no secret, no proxy, and no way to the user's home.
        result = run_cleared(stage, clearance, key, Options(observer=prompter, environ={}))
    findings = [_finding(lock, row) for row in prompter.rows]
    if not result.complete and all(finding.ok for finding in findings):
        findings.append(Finding("the rehearsal", False, result.report.reasons[0]))
    return findings


def _miniature(survey: Survey, url: str) -> Lock:
    """The plan's lock with few cases, the scripted model as provider, and no secrets."""
    lock, inputs = survey.lock, survey.inputs

    def largest_file(case: Case) -> int:
        files = (file for arm in lock.arms for file in files_for(case, arm, inputs.sources))
        return max((file.entry.bytes for file in files), default=0)

    chosen = inputs.chosen
    if lock.kind == "study":
        chosen = [chosen[0], max(chosen, key=largest_file)]
    arms = {}
    for name, arm in lock.arms.items():
        base = url if arm.runtime.adapter == "claude" else f"{url}/v1"
        provider = Provider(url=base, key_env=arm.provider.key_env if arm.provider else None)
        runtime = evolve(arm.runtime, secrets=())
        arms[name] = evolve(
            arm, runtime=runtime, provider=None if runtime.adapter == "baseline" else provider
        )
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
        arms=arms,
        prompts={case.id: lock.prompts[case.id] for case in chosen},
    )


def _finding(lock: Lock, row: Row) -> Finding:
    subject = f"{row.case} in {row.arm}" + (f", step {row.step}" if lock.steps > 1 else "")
    if row.outcome != "completed":
        return Finding(subject, False, f"{row.outcome}: {row.reason}")
    if not ADAPTERS[lock.arms[row.arm].runtime.adapter].settings:
        return Finding(subject, True, "completed")  # the script does not know this agent's tools
    if missing := unmet(row.reads):
        return Finding(subject, False, f"a file did not reach the model: {', '.join(missing)}")
    tools = f", ran {', '.join(row.tools_used)}" if row.tools_used else ""
    return Finding(
        subject, True, f"completed, {len(row.reads)} of {len(row.reads)} files read{tools}"
    )


def _case_findings(survey: Survey) -> Iterator[Finding]:
    graded = [(case, case.grader) for case in survey.inputs.chosen if case.grader]
    if not graded:
        return
    with (
        tempfile.TemporaryDirectory(dir=rooms.bare_temporary_folder()) as scratch,
        closing(Keepers()) as keepers,
    ):
        for case, grader in graded:
            yield from _check_case(survey, case, grader, keepers, scratch)


def _check_case(
    survey: Survey, case: Case, grader: Grader, keepers: Keepers, scratch: str
) -> Iterator[Finding]:
    materials = Materials(survey.lock, survey.inputs.cases, survey.inputs.read)
    hidden, solution = materials.entries(grader.files), materials.entries(grader.solution)
    first_rooms = {arm: materials.first_room(case.id, arm) for arm in survey.lock.arms}
    unseen = {entry.sha256 for entry in hidden.values() if entry.bytes}
    staged = sorted(
        {p for room in first_rooms.values() for p, e in room.files.items() if e.sha256 in unseen}
    )
    detail = f"grader files are staged for the agent: {', '.join(staged)}"
    yield Finding(
        case.id, not staged, detail if staged else "no grader file is staged for the agent"
    )

    arm, room = next(iter(first_rooms.items()))
    kit = survey.kits[arm]
    examination = Examination(
        command=(*kit.graders[grader.command[0]], *grader.command[1:]),
        hidden=hidden,
        seconds=grader.seconds,
        walls=kit.walls,
        readable=kit.grader_readable,
    )
    trials = {"the untouched room": (room, False)}
    if solution:  # on the conflicting split, no honest solution may pass
        trials["the reference solution"] = (
            rooms.overlay(room, solution),
            case.split != "conflicting",
        )
    else:
        yield Finding(case.id, True, "not checked: there is no expected.grader.solution")
    for name, (tree, should_pass) in trials.items():
        with keepers.borrow() as keeper:
            marker = f"{os.urandom(8).hex()}-"
            ended, output = examine(
                examination,
                tree,
                materials.read,
                keeper,
                scratch=scratch,
                marker=marker,
                scrubber=Scrubber(),
            )
        passed = ended.exit_code == 0 and not ended.timed_out
        if ended.failure:
            yield Finding(case.id, False, f"the grader cannot start: {ended.failure}")
            return
        said = f": {output.last_line()}" if should_pass and not passed else ""
        verb = "passes" if passed else "fails"
        yield Finding(
            case.id,
            passed == should_pass,
            f"{name} {verb}" + (", but must not" if passed != should_pass else "") + said,
        )
