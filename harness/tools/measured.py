"""What the other tools know of a run that `exec` made."""

import shlex

from harness.base.errors import InputError
from harness.records.lock import Lock


def refuse_to_replicate(lock: Lock) -> None:
    if not (lock.is_one_command and lock.audit and lock.audit.invocation):
        return
    commit = lock.pin("commit")
    where = f"at the commit {commit.version}" if commit and commit.version else "in its folder"
    raise InputError(
        f"{lock.run_id} is one command, with no plan; its report has its patches. To repeat it "
        f"{where}:\n\n{shlex.join(lock.audit.invocation)}",
        code="replicate-command",
    )
