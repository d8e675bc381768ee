"""A run's progress on stderr: a status line on a terminal, and JSON logs anywhere else."""

import io
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import structlog

from harness.base.words import printable
from harness.records.rows import Call, Row
from harness.records.statements import RunLimits
from harness.rules.referee import Referee
from harness.runner.loop import Observer

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer
    from rich.status import Status


class _JsonLog:
    def __init__(self) -> None:
        self._log = structlog.get_logger().bind()

    def began(self, referee: Referee, limits: RunLimits) -> None:
        self._referee = referee
        self._write(
            "run_began",
            run_id=referee.lock.run_id,
            trials=referee.lock.trials,
            done=referee.trials.settled,
        )

    def launched(self, call: Call) -> None:
        """calls.jsonl has each launch, so the log has only its end."""

    def recorded(self, row: Row) -> None:
        referee = self._referee
        spent = referee.totals.spent()
        self._write(
            "call_ended",
            call=row.call,
            case=row.case,
            arm=row.arm,
            outcome=row.outcome,
            verdict=row.verdict,
            reason=row.reason,
            done=referee.trials.settled,
            trials=referee.lock.trials,
            seconds=row.seconds,
            tokens=row.usage.tokens if row.usage else None,
            usd=row.usage.usd if row.usage else None,
            run_seconds=spent.seconds,
            run_tokens=spent.tokens,
            run_usd=spent.usd,
        )

    def _write(self, event: str, **fields: object) -> None:
        with suppress(OSError):  # a log that cannot be written must not cost a row
            self._log.info(event, **fields)


class _Terminal(io.FileIO):
    """Drops what it cannot write, since a terminal may close while the run goes on."""

    def write(self, data: "ReadableBuffer") -> int:
        with suppress(OSError):
            return super().write(data)
        return len(memoryview(data))


class _StatusLine:
    def __init__(self, status: "Status") -> None:
        self._status = status

    def began(self, referee: Referee, limits: RunLimits) -> None:
        self._referee, self._limits = referee, limits
        self._status.start()  # only now, so that a question before the run has the terminal
        self._since, self._done_before = time.monotonic(), referee.trials.settled

    def launched(self, call: Call) -> None:
        self._show()

    def recorded(self, row: Row) -> None:
        if row.outcome != "completed":
            line = printable(
                f"call {row.call} ({row.case} in {row.arm}): {row.outcome}: {row.reason}"
            )
            self._status.console.print(line, markup=False, emoji=False, highlight=False)
        self._show()

    def _show(self) -> None:
        limits, totals = self._limits, self._referee.totals
        done, trials = self._referee.trials.settled, self._referee.lock.trials
        parts = [
            f"{done}/{trials} trials",
            f"{totals.calls}/{limits.calls} calls",
            f"{totals.seconds:.0f}/{limits.seconds:.0f} s",
        ]
        if limits.token_cap:
            parts.append(f"{totals.held.tokens:,}/{limits.token_cap:,} tokens")
        if limits.usd_cap:
            parts.append(f"${totals.held.usd:.2f}/${limits.usd_cap:.2f}")
        if done > self._done_before:
            seconds_per_trial = (time.monotonic() - self._since) / (done - self._done_before)
            parts.append(_time_left(seconds_per_trial * (trials - done)))
        self._status.update(" · ".join(parts))


def _time_left(seconds: float) -> str:
    if seconds > 90:
        return f"about {seconds / 60:.0f} min left"
    return f"about {seconds:.0f} s left"


@contextmanager
def run_observer() -> Iterator[Observer]:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    if not sys.stderr.isatty():
        yield _JsonLog()
        return
    from rich.console import Console

    raw = _Terminal(sys.stderr.fileno(), "w", closefd=False)
    with io.TextIOWrapper(raw, sys.stderr.encoding, "backslashreplace") as terminal:
        status = Console(file=terminal).status("starting")
        try:
            yield _StatusLine(status)
        finally:
            status.stop()
