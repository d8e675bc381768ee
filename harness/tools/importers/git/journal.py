"""What an import has found so far, so that after a Ctrl-C the same command goes on from there."""

from contextlib import suppress

import msgspec
from attrs import frozen

from harness.base.digests import sha256
from harness.base.disk import write_whole
from harness.base.version import VERSION
from harness.records.codec import encode
from harness.records.corpus import Case
from harness.records.plan import EnvironmentPlan
from harness.rooms.folders import remove
from harness.tools.importers.git.request import Request
from harness.tools.importers.git.trying import Tried
from harness.tools.importers.study import NewStudy


@frozen(kw_only=True)
class Kept:
    commit: str
    case: Case
    tried: Tried
    environment: EnvironmentPlan
    # The digest of the build in which it was tried.
    build: str | None


# A sound case, or why the commit gives none.
Verdict = Kept | str


class Journal:
    """It lies in the user's state folder. Where that cannot be written, nothing is remembered."""

    def __init__(self, study: NewStudy, request: Request) -> None:
        asked = [VERSION, str(study.corpus), str(request.repository), request.commands]
        state = study.layout.state
        self._folder = state / "imports" / sha256(encode(asked)) if state else None

    def verdict_on(self, commit: str) -> Verdict | None:
        with suppress(OSError, msgspec.DecodeError):
            if self._folder:
                verdict: Verdict = msgspec.json.decode(
                    (self._folder / commit).read_bytes(), type=Verdict
                )
                return verdict
        return None

    def note(self, commit: str, verdict: Verdict) -> None:
        with suppress(OSError):
            if self._folder:
                self._folder.mkdir(parents=True, exist_ok=True)
                write_whole(self._folder / commit, msgspec.json.encode(verdict))

    def clear(self) -> None:
        if self._folder:
            remove(str(self._folder))
