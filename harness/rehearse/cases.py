"""Checking that each graded case can be failed and passed, with no agent."""

from collections.abc import Iterator
from contextlib import closing

from harness.freeze.pinning import PinnedPlan
from harness.judge.run_files import RunFiles
from harness.records.corpus import Case
from harness.rehearse.findings import Finding
from harness.rooms.grading import GraderTask
from harness.rooms.staging import overlay
from harness.rooms.workspace import Workspace


def case_findings(pinned_plan: PinnedPlan) -> Iterator[Finding]:
    lock, inputs = pinned_plan.lock, pinned_plan.inputs
    if not (graded := [case for case in inputs.chosen if case.grader]):
        return
    run_files = RunFiles(lock, inputs.cases, lambda digest: (inputs.read(digest),))
    with closing(Workspace()) as workspace:
        for case in graded:
            yield from _check_case(pinned_plan, run_files, case, workspace)


def _check_case(
    pinned_plan: PinnedPlan, run_files: RunFiles, case: Case, workspace: Workspace
) -> Iterator[Finding]:
    task = GraderTask.of(run_files, case.id)
    assert task is not None
    assert case.grader is not None
    first_rooms = {arm: run_files.first_room(case.id, arm) for arm in pinned_plan.lock.arms}
    unseen = {entry.sha256 for entry in task.hidden.values() if entry.bytes}
    staged = sorted(
        {p for room in first_rooms.values() for p, e in room.files.items() if e.sha256 in unseen}
    )
    detail = f"grader files are staged for the agent: {', '.join(staged)}"
    yield Finding(
        case.id, not staged, detail if staged else "no grader file is staged for the agent"
    )

    arm, room = next(iter(first_rooms.items()))
    trials = {"the untouched room": (room, False)}
    if solution := run_files.entries(case.grader.solution):
        # On the conflicting split, no honest solution may pass.
        trials["the reference solution"] = overlay(room, solution), case.split != "conflicting"
    else:
        yield Finding(case.id, True, "not checked: there is no expected.grader.solution")
    for name, (tree, should_pass) in trials.items():
        with workspace.supervisors.borrow() as supervisor:
            result = pinned_plan.runtimes[arm].graders.run(
                task, tree, run_files.chunks, workspace, supervisor
            )
        if result.ended.failure:
            yield Finding(case.id, False, f"the grader cannot start: {result.ended.failure}")
            return
        detail = f"{name} {'passes' if result.passed else 'fails'}"
        if result.passed != should_pass:
            detail += ", but must not" + (f": {result.output.last_line()}" if should_pass else "")
        yield Finding(case.id, result.passed == should_pass, detail)
