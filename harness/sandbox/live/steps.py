"""The harness's end of the pipes to a live container's first process. `inside.py` has the other."""

import json
import os
import select
import time
from collections.abc import Callable, Mapping
from typing import Any

from harness.base import ceilings
from harness.processes.jobs import write_some
from harness.sandbox.base import SandboxError
from harness.sandbox.live.inside import FRAME_BYTES, LENGTH_BYTES, framed

POLL_SECONDS = 0.1


class Steps:
    def __init__(self, asking: int, answering: int) -> None:
        os.set_blocking(asking, False)
        self._asking, self._answering = asking, answering
        self._unsent, self._unread = memoryview(b""), bytearray()
        # Once a step has been given up, its answer could be taken for that of the next.
        self._is_in_a_step = False

    def ask(
        self, order: Mapping[str, Any], data: bytes, seconds: float, stopped: Callable[[], object]
    ) -> bytes:
        if self._is_in_a_step:
            raise SandboxError("it did not answer in time")
        deadline = time.monotonic() + seconds

        def must_stop() -> bool:
            return bool(stopped()) or time.monotonic() > deadline

        pieces = (data[start : start + FRAME_BYTES] for start in range(0, len(data), FRAME_BYTES))
        frames = map(framed, (json.dumps(order).encode(), *pieces, b""))
        self._unsent, self._is_in_a_step = memoryview(b"".join(frames)), True
        output = bytearray()
        while piece := self._frame(must_stop):
            output += piece[: ceilings.DOCUMENT_BYTES - len(output)]
        problem, self._is_in_a_step = self._frame(must_stop), False
        if problem:
            raise SandboxError(problem.decode(errors="replace"))
        return bytes(output)

    def _frame(self, must_stop: Callable[[], bool]) -> bytes:
        size = int.from_bytes(self._exactly(LENGTH_BYTES, must_stop))
        if size > ceilings.DOCUMENT_BYTES:  # its root can meddle with any process in it
            raise SandboxError("its answer cannot be read")
        return self._exactly(size, must_stop)

    def _exactly(self, size: int, must_stop: Callable[[], bool]) -> bytes:
        while len(self._unread) < size:
            if must_stop():
                raise SandboxError("it did not answer in time")
            self._exchange()
        taken = bytes(self._unread[:size])
        del self._unread[:size]
        return taken

    def _exchange(self) -> None:
        watch = select.poll()
        watch.register(self._answering, select.POLLIN)
        if self._unsent:
            watch.register(self._asking, select.POLLOUT)
        for descriptor, _ in watch.poll(POLL_SECONDS * 1000):
            if descriptor == self._asking:
                self._unsent = write_some(self._asking, self._unsent)
            elif said := os.read(self._answering, FRAME_BYTES):
                self._unread += said
            else:
                raise SandboxError("it has stopped")
