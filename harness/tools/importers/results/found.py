"""What every reader of results gives: arms, each with its trials and the files behind them."""

import tempfile
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from attrs import Factory, define, frozen

from harness.agents.steps import StepRecorder
from harness.base import ceilings
from harness.base.digests import sha256
from harness.base.errors import InputError
from harness.base.scrub import Scrubber
from harness.processes.capture import captured
from harness.records.codec import encode
from harness.records.imported import Maker
from harness.records.rows import Kept, Observation
from harness.records.trajectory import TrajectoryStep


@frozen(kw_only=True)
class Found:
    """One trial. Its `seen` has no score yet, since that is chosen from its `parts`."""

    case: str
    # Of the task, where its harness gives one.
    checksum: str | None = None
    # With none, the trials of a case are numbered in their order.
    repeat: int | None = None
    # The blob of its prompt.
    prompt: str
    metadata: dict[str, Any] | None = None
    category: str | None = None
    seen: Observation
    # The file that states it, by its name in `FoundArm.files`, and its number there.
    file: str
    number: int = 1
    started: datetime | None = None


@define(kw_only=True)
class FoundArm:
    maker: Maker
    # What it may be called, the shortest first. It gets the first that no other arm would.
    names: tuple[str, ...]
    agent: str = "unknown"
    versions: set[str] = Factory(set)
    model: str | None = None
    # The digest of whatever else its agent was configured with.
    settings: str | None = None
    trials: list[Found] = Factory(list)
    # The digest of each file that was read, by a name that holds no path of this machine.
    files: dict[str, str] = Factory(dict)
    # The part that its own harness puts first, and by part the mean that it states.
    first_part: str | None = None
    stated_means: dict[str, float] = Factory(dict)
    warnings: list[str] = Factory(list)


class Store:
    """Holds texts and steps, scrubbed, until the run has its own copies."""

    def __init__(self, scrubber: Scrubber) -> None:
        self.scrubber = scrubber
        self.blobs: dict[str, Path] = {}

    def __enter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory()
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def put(self, data: bytes) -> str:
        digest = sha256(data)
        if digest not in self.blobs:
            self.blobs[digest] = Path(self._folder.name, digest)
            self.blobs[digest].write_bytes(data)
        return digest

    def text(self, text: str) -> str:
        return self.put(self.scrubber.text(text).encode())

    def output(self, data: bytes) -> Kept:
        return captured(data, self.scrubber, ceilings.MB).keep(self.put)

    def steps(self, steps: Iterable[TrajectoryStep]) -> dict[str, Any]:
        """The fields of an observation that hold these steps, and the last message among them."""
        recorder = StepRecorder(self.scrubber)
        recorder.add(steps)
        trajectory = recorder.trajectory(from_gateway=False)
        if not trajectory.steps:
            return {}
        said = (step.text for step in reversed(trajectory.steps) if step.kind == "message")
        answer = next(said, None)
        return {
            "trajectory": self.put(encode(trajectory)),
            "answer": answer and answer[: ceilings.ANSWER_CHARACTERS],
            "answer_cut": len(answer or "") > ceilings.ANSWER_CHARACTERS,
        }


def unreadable(where: str, problem: object) -> InputError:
    return InputError(f"{where}: {problem}", code="bad-results")
