"""Where a call's observation comes from: this machine, a cluster or an earlier run."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import NamedTuple

from harness.calls.call import make_call
from harness.calls.context import RunContext
from harness.calls.spec import CallControl, CallSpec, Coordinator
from harness.records.rows import Observation, Origin


class Assignment(NamedTuple):
    """What a call's line says of its source."""

    # The worker's name, if the call is made on another machine.
    worker: str | None = None
    # The call that this one takes its evidence from, if no agent is launched for it.
    origin: Origin | None = None


class Source(ABC):
    def has_vacancy(self) -> bool:
        """Whether a call could start now."""
        return True

    def assign(self, call: int) -> Assignment:
        """Take the vacancy for the call with this number."""
        return Assignment()

    @abstractmethod
    def observe(
        self, spec: CallSpec, coordinator: Coordinator, control: CallControl
    ) -> AbstractContextManager[Observation]:
        """Make the call, in a thread of its own. Leaving the block cleans up after it."""

    @abstractmethod
    def close(self) -> None: ...


class ThisMachine(Source):
    def __init__(self, context: RunContext) -> None:
        self._context = context

    def observe(
        self, spec: CallSpec, coordinator: Coordinator, control: CallControl
    ) -> AbstractContextManager[Observation]:
        return make_call(self._context, spec, coordinator, control)

    def close(self) -> None:
        self._context.close()
