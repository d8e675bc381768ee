"""A call that is under way."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from attrs import frozen

from harness.records.rows import Ending
from harness.rooms.workspace import Workspace
from harness.runner.endings import OUT_OF_TIME, EndingError
from harness.runner.executor import CallControl, CallSpec, Coordinator
from harness.sandbox.processes import Supervisor

# How long a call may go on storing its files after it was stopped, or the run's time ran out.
_GRACE_SECONDS = 2.0


@frozen
class CallInProgress:
    """What each step of one call needs."""

    spec: CallSpec
    coordinator: Coordinator
    control: CallControl
    workspace: Workspace
    supervisor: Supervisor
    began: float

    @property
    def deadline(self) -> float:
        """The end of the run's time."""
        return self.began + self.spec.seconds_left

    @classmethod
    @contextmanager
    def begin(
        cls, spec: CallSpec, coordinator: Coordinator, control: CallControl, workspace: Workspace
    ) -> Iterator["CallInProgress"]:
        began = time.monotonic()
        with workspace.supervisors.borrow() as supervisor:
            control.stops(supervisor.stop)
            try:
                yield cls(spec, coordinator, control, workspace, supervisor, began)
            finally:
                control.stops(None)

    @property
    def interruption(self) -> Ending | None:
        """Why a step of the harness's own may have been cut short."""
        is_late = time.monotonic() > self.deadline
        return self.control.interruption or (OUT_OF_TIME if is_late else None)

    def require_time(self) -> None:
        if time.monotonic() > min(self.control.stopped_at, self.deadline) + _GRACE_SECONDS:
            late = Ending("budget", f"{OUT_OF_TIME.detail} in storing the room")
            raise EndingError(self.control.interruption or late)
