"""What launches on this machine share: supervisors, a scratch folder, a mark and a watch."""

import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from harness.base.scrub import Scrubber
from harness.processes.jobs import Launcher, Supervisors
from harness.processes.machine import MachineWatch
from harness.processes.orphans import end_marked, end_working_in
from harness.rooms.folders import folders_of_calls, new_scratch, remove, remove_scratch
from harness.rooms.making import Rooms


class Workspace:
    """`marker` tells one run's processes, containers and folders from any other's."""

    def __init__(
        self,
        marker: str | None = None,
        scrubber: Scrubber | None = None,
        instruction_files: Iterable[str] = (),
    ) -> None:
        self.marker = marker or os.urandom(8).hex()
        self.scrubber = scrubber or Scrubber()
        with ExitStack() as held:
            self._supervisors = held.enter_context(closing(Supervisors()))
            self.scratch = new_scratch(self.marker, instruction_files)
            held.callback(remove_scratch, self.scratch)
            self.machine = held.enter_context(closing(MachineWatch(self.scratch)))
            self._held = held.pop_all()
        self.rooms = Rooms(self.scratch)

    @contextmanager
    def launcher(
        self, stopped: Callable[[], object] = bool, deadline: float = math.inf
    ) -> Iterator[Launcher]:
        marker = f"{self.marker}-{os.urandom(6).hex()}-"
        with self._supervisors.borrow() as supervisor:
            yield Launcher(
                supervisor=supervisor,
                marker=marker,
                scratch=self.scratch,
                stopped=stopped,
                deadline=deadline,
            )

    @contextmanager
    def temporary_folder(self) -> Iterator[str]:
        folder = tempfile.mkdtemp(dir=self.scratch)
        try:
            yield folder
        finally:
            remove(folder)

    def close(self) -> None:
        self._held.close()


def clean_up_after(marker: str) -> None:
    """End whatever a dead run left alive on this machine, and remove its rooms."""
    end_marked(f"{marker}-")
    for holder in folders_of_calls():
        for scratch in (*holder.glob(f"{marker}-*"), *holder.parent.glob(f"harness-{marker}-*")):
            if not scratch.is_symlink():
                end_working_in(str(scratch))
                remove(str(scratch))
        with suppress(OSError):
            holder.rmdir()
