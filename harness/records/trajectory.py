"""A call's steps, in one shape for every agent. They are stored as a blob with the transcripts."""

from typing import Any, Literal

from attrs import Factory, frozen

from harness.records.fields import FORMAT, Total, Version
from harness.records.rows import Tokens

StepStatus = Literal["completed", "failed", "declined"]


@frozen(kw_only=True)
class TrajectoryStep:
    """A `request` comes before all that the model did in answer to it.

    A `notice` is what the runtime itself said, and a `gap` stands for steps that were dropped.
    """

    kind: Literal["request", "message", "reasoning", "tool", "edit", "notice", "gap"]
    # The runtime's name for a tool call or a request, by which its result finds it.
    id: str | None = None
    text: str | None = None
    tool: str | None = None
    command: str | None = None
    # The tool's other arguments.
    arguments: dict[str, Any] = Factory(dict)
    # All three are null for a tool call that never ended.
    status: StepStatus | None = None
    exit_code: int | None = None
    output: str | None = None
    model: str | None = None
    tokens: Tokens | None = None
    by_subagent: bool = False
    # One of its texts lacks its middle.
    cut: bool = False
    dropped: Total | None = None


@frozen(kw_only=True)
class Trajectory:
    version: Version = FORMAT
    source: Literal["adapter", "gateway"]
    steps: tuple[TrajectoryStep, ...]
