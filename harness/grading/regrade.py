"""`verify --regrade`: running each grader again from its snapshot. Nothing else here launches."""

import math
from contextlib import closing
from pathlib import Path

from harness.base.digests import sha256_file
from harness.base.errors import EvidenceError
from harness.base.words import counted_noun
from harness.grading import swebench
from harness.grading.commands import Graders, graders_for
from harness.grading.submissions import GraderTask
from harness.integrity.folder import RunFolder
from harness.integrity.policy import Policy
from harness.integrity.results import Finding
from harness.records.lock import Lock
from harness.records.rows import Row
from harness.rooms.folders import RoomError
from harness.rooms.making import Recipe
from harness.rooms.set_ups import SetUpChangedError
from harness.rooms.workspace import Workspace
from harness.rules.calls.score import Scores
from harness.rules.patterns import PATIENT_SECONDS, Searches
from harness.rules.run_files import UnavailableError
from harness.verify.sealed_run import run_files_of, withheld_blobs


def regrade(folder: RunFolder, policy: Policy) -> Finding | None:
    """None if the run has no grader's result."""
    lock = folder.lock()
    if not (rows := [row for row in folder.rows(lock) if row.grading]):
        return None
    run_files = run_files_of(folder, lock, withheld_blobs(folder, folder.seal(), policy.signers))
    try:
        cases = [run_files.case(row.case) for row in rows]
        hidden = (policy.plans.parent,)
        found = {
            arm: graders_for(lock, arm, cases, policy.plans, policy.environments, hidden)
            for arm in lock.arms
        }
        with closing(Workspace()) as workspace:
            scores = Scores(lock, run_files)
            reasons = [_run_again(row, found[row.arm], scores, workspace) for row in rows]
    except UnavailableError as error:
        return Finding("not_checked", f"graders cannot run without {error}")
    except (EvidenceError, RoomError, SetUpChangedError) as error:
        return Finding("fail", str(error))
    pinned = {pin.sha256 for pin in lock.pins}
    files = {path for graders in found.values() for path in graders.found.files}
    others = sorted({path.name for path in files if sha256_file(path) not in pinned})
    if (package := lock.pin("grader package")) and package.version != swebench.installed():
        others.append("swebench")
    unpinned = f", with this machine's {', '.join(others)}, not the pinned one" if others else ""
    done = Finding("pass", f"{counted_noun(reasons.count(None), 'grader')} run again{unpinned}")
    if unchecked := list(filter(None, reasons)):
        return done.also(
            Finding("not_checked", f"{len(unchecked):,} not checked, as {unchecked[0]}")
        )
    return done


def _run_again(row: Row, graders: Graders, scores: Scores, workspace: Workspace) -> str | None:
    """Why the row's grade could not be checked here, if it could not."""
    run_files = scores.run_files
    task = GraderTask.of(run_files, row.case)
    if not (task and row.room and row.grading):
        raise EvidenceError(f"call {row.call} has a grader's result, but no grader or no room")
    if scores.lock.is_graded_live(row.case):
        return "a grade that was made in the agent's own container cannot be made again"
    recipe = Recipe.of(run_files, row.case, row.arm, row.room)
    if problem := graders.problem(recipe.environment) or _missing(task, graders, scores.lock):
        return problem
    with (
        workspace.supervisors.borrow() as supervisor,
        graders.staged_again(
            recipe, row.answer, run_files.chunks, workspace, row.patch
        ) as submission,
    ):
        result = graders.run(task, submission, run_files.chunks, workspace, supervisor)
    if failure := result.ended.failure:
        return f"the grader {task.command[0]} cannot start: {failure}"
    role, work = scores.work_of(row.case, row, Searches(PATIENT_SECONDS))
    was, now = scores.rule(str(role)).grade(work), result.grade(scores, row.case, row.patch)
    if was.passed == now.passed and math.isclose(was.score or 0, now.score or 0, abs_tol=1e-6):
        return None
    if (room := submission.tree).left_out and not row.patch:
        return (
            f"call {row.call} is graded otherwise without {room.left_out[0]}, which was not stored"
        )
    before, after = ("passed", "fails") if was.passed else ("failed", "passes")
    if was.passed == now.passed:
        before, after = f"gave {was.score}", f"gives {now.score}"
    raise EvidenceError(f"call {row.call}: its grader {before} in the run, but {after} now")


def _missing(task: GraderTask, graders: Graders, lock: Lock) -> str | None:
    """A script that was pinned as an argument, and without which the grader would only fail."""
    pinned = {pin.name for pin in lock.pins if pin.role == "grader"}
    for word in task.command[1:]:
        is_outside = word.startswith(("/", "../")) and f"argument {Path(word).name}" in pinned
        if is_outside and word not in graders.found.arguments:
            return f"the grader's file {word} is missing"
    return None
