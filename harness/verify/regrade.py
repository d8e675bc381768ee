"""`verify --regrade`: running each grader again from its snapshot. Nothing else here launches."""

from contextlib import closing

from harness.digests import sha256_file
from harness.errors import EvidenceError
from harness.judge.run_files import RunFiles, UnavailableError
from harness.records.rows import Row
from harness.rooms.grading import Graders, GraderTask, graders_for
from harness.rooms.workspace import Workspace
from harness.store.folder import RunFolder
from harness.verify.policy import Policy
from harness.verify.results import Finding
from harness.verify.sealed_run import run_files_of, withheld_blobs
from harness.words import counted_noun


def regrade(folder: RunFolder, policy: Policy) -> Finding | None:
    """None if the run has no grader's result."""
    lock = folder.lock()
    if not (rows := [row for row in folder.rows(lock) if row.grading]):
        return None
    run_files = run_files_of(folder, lock, withheld_blobs(folder, folder.seal(), policy.signers))
    try:
        cases = [run_files.case(row.case) for row in rows]
        found = {arm: graders_for(lock, arm, cases) for arm in {row.arm for row in rows}}
        with closing(Workspace()) as workspace:
            for row in rows:
                _run_again(row, found[row.arm], run_files, workspace)
    except UnavailableError as error:
        return Finding("not_checked", f"graders cannot run without {error}")
    except EvidenceError as error:
        return Finding("fail", str(error))
    pinned = {pin.sha256 for pin in lock.pins}
    files = {path for graders in found.values() for path in graders.files}
    others = sorted({path.name for path in files if sha256_file(path) not in pinned})
    unpinned = f", with this machine's {', '.join(others)}, not the pinned one" if others else ""
    return Finding("pass", f"{counted_noun(len(rows), 'grader')} run again{unpinned}")


def _run_again(row: Row, graders: Graders, run_files: RunFiles, workspace: Workspace) -> None:
    task = GraderTask.of(run_files, row.case)
    if not (task and row.room and row.grading):
        raise EvidenceError(f"call {row.call} has a grader's result, but no grader or no room")
    if problem := graders.isolation.problem:
        raise EvidenceError(f"cannot regrade here: {problem}")
    with workspace.supervisors.borrow() as supervisor:
        result = graders.run(
            task, run_files.tree(row.room), run_files.chunks, workspace, supervisor
        )
    if result.ended.failure:
        raise EvidenceError(f"call {row.call}: the grader cannot start: {result.ended.failure}")
    if result.passed != (row.grading.exit_code == 0):
        was, now = ("failed", "passes") if result.passed else ("passed", "fails")
        raise EvidenceError(f"call {row.call}: its grader {was} in the run, but {now} now")
