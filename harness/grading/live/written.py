"""The files that a verifier writes beside its reward, and the tests that they report."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from harness.base import ceilings
from harness.grading.suites.ctrf import CTRF, ctrf_outcomes
from harness.records.rows import TestOutcomes
from harness.rooms.folders import listing
from harness.rooms.workspace import Workspace
from harness.sandbox.containers.live.session import REWARDS, LiveSession

# A row holds these as the grader's output and its scores.
_HELD_ALREADY = {"test-stdout.txt", "reward.txt"}


class Written(NamedTuple):
    files: Mapping[str, bytes]
    left_out: tuple[str, ...]

    @property
    def tests(self) -> TestOutcomes | None:
        return ctrf_outcomes(self.files.get(CTRF, b""))


def written_by_verifier(session: LiveSession, workspace: Workspace) -> Written:
    """Only what has changed since the tests arrived, so nothing that the agent left there."""
    scrubber, most = workspace.scrubber, (ceilings.VERIFIER_FILES, ceilings.VERIFIER_BYTES)
    with workspace.temporary_folder() as folder:
        left_out = list(session.copy_changes(REWARDS, folder, *most).left_out)
        files = {}
        for path, status, _, _ in listing(folder, unlisted=left_out.append):
            if stat.S_ISREG(status.st_mode) and path not in _HELD_ALREADY:
                os.chmod(f"{folder}/{path}", 0o600)
                files[scrubber.text(path)] = scrubber.scrub(Path(folder, path).read_bytes())
    return Written(files, tuple(scrubber.text(one) for one in left_out if one not in _HELD_ALREADY))
