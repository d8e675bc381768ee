"""A live container's work as a git patch: one commit to start from, the patch, and applying it."""

import re
from collections.abc import Iterable

from harness.base import ceilings
from harness.base.scrub import Scrubber
from harness.processes.capture import Capture, Head
from harness.processes.jobs import Job
from harness.processes.programs import SYSTEM_PATH
from harness.rooms.git import changes_in
from harness.sandbox.base import Diff, SandboxError, Session

# A copy of the new repository lies outside the room, so that nothing which the agent does with git
# changes what its patch is made against. A file that the old one tracked stays tracked.
_ONE_COMMIT = """
git --git-dir=.git ls-files -z > "$1.tracked"
find . -name .git -prune -exec rm -rf {} +
git init -q
git config user.name agent
git config user.email agent@localhost
git add -A
git update-index --add --remove -z --stdin < "$1.tracked" || :
git -c gc.auto=0 commit -q --allow-empty -m Start
cp -R .git "$1"
"""
# git would take a folder that has a .git of its own for a submodule, and leave its files out.
_DIFFERENCE = """
export GIT_DIR="$1" GIT_WORK_TREE="$PWD"
mkdir -p "$1/info"
echo "$2" > "$1/info/attributes"
shift 2
find . -mindepth 2 -name .git -prune -exec rm -rf {} + 2>/dev/null || :
{ git add -A --ignore-errors || :; } 2>/dev/null
git diff --cached --no-renames --name-status -z HEAD -- . "$@"
printf '\\0'
git diff --cached --no-renames --no-ext-diff --no-textconv --binary HEAD -- . "$@"
"""
# The ways of the official SWE-bench evaluator, in its order.
_APPLY = """
for way in "git apply" "git apply --3way" "git apply --reject" \\
    "patch --batch --forward --fuzz=5 -p1 -i"
do
    [ -z "$tried" ] || { git checkout -- .; git clean -fd; }
    $way "$1" && exit
    tried=yes
done
git apply --check --reverse "$1"
"""
START_FOLDER = "/var/lib/harness"
_START = f"{START_FOLDER}/start.git"
_GIT_ENV = {"PATH": SYSTEM_PATH, "HOME": "/nonexistent", "GIT_CONFIG_NOSYSTEM": "1"}


class PatchTooLargeError(SandboxError):
    cause = "output"  # it is the agent's doing


def apply_command(patch: str) -> list[str]:
    return ["sh", "-c", _APPLY, "sh", patch]


def keep_one_commit(session: Session) -> None:
    """Take away the image's history, in which the fix may lie."""
    _git(session, _ONE_COMMIT)


def difference(session: Session, left_out: Iterable[str]) -> Diff:
    excluded = [f":(exclude,literal){path}" for path in left_out]
    said = _git(session, _DIFFERENCE, "", *excluded)
    if said.decode(errors="ignore").encode() != said:  # a prediction can hold only text
        said = _git(session, _DIFFERENCE, "* -diff", *excluded)
    # An empty name ends the list of changed files, which may itself be empty.
    listed, _, diff = (b"\0" + said).partition(b"\0\0")
    return Diff(diff, changes_in(listed.decode(errors="replace").split("\0")[1:]))


def _git(session: Session, script: str, *arguments: str) -> bytes:
    output, errors = Head(ceilings.KEPT_BYTES), Capture(Scrubber(), ceilings.MB)
    argv = ["sh", "-ec", script, "sh", _START, *arguments]
    job = Job(argv=argv, env=_GIT_ENV, seconds=session.launcher.step_seconds)
    ended = session.run(job, output.feed, errors.feed)
    if len(output.data) == ceilings.KEPT_BYTES:
        raise PatchTooLargeError(
            f"the patch is over {ceilings.KEPT_BYTES // ceilings.MB} MB, so it was not graded"
        )
    if ended.exit_code != 0:
        fatal = re.findall(r"(?m)^(?:fatal|error): .*", errors.data().decode(errors="replace"))
        why = ended.failure or next(iter(fatal), errors.last_line())
        raise SandboxError(f"git failed in {session.around.room}: {why}")
    return bytes(output.data)
