"""What the gateway adds to a trajectory: each request's usage and, with no stream, all the rest."""

from itertools import count, takewhile

from harness.adapters.steps import StepRecorder
from harness.gateway.dialects.base import Dialect, Json, Reply, is_the_models
from harness.records.trajectory import TrajectoryStep


class RequestSteps:
    def __init__(self, recorder: StepRecorder, prompt: str, *, tells_all: bool) -> None:
        self._recorder, self._prompt, self._tells_all = recorder, prompt.strip(), tells_all
        self._numbers = count(1)

    def follow(self, reply: Reply) -> None:
        reply.events = [] if self._tells_all else None

    def began(self, dialect: Dialect, body: Json, reply: Reply) -> None:
        """Before the runtime sees any of the reply, and so before it can act on that."""
        if self._tells_all:
            new = takewhile(lambda item: not is_the_models(item), reversed(dialect.history(body)))
            items = [item for item in new if item.get("role") not in ("system", "developer")]
            steps = (step for item in reversed(items) for step in dialect.steps_of_item(item))
            self._recorder.add(s for s in steps if s.text is None or s.text.strip() != self._prompt)
        reply.step = f"request-{next(self._numbers)}"
        self._recorder.add([TrajectoryStep(kind="request", id=reply.step)])
        if reply.complete:
            self.ended(dialect, reply)

    def ended(self, dialect: Dialect, reply: Reply) -> None:
        """It may be called again, once a reply's usage has followed its end."""
        if reply.step is None:
            return
        model = next(iter(reply.models), None)
        usage = TrajectoryStep(kind="request", id=reply.step, model=model, tokens=reply.counted)
        self._recorder.add([usage])
        if self._tells_all and reply.events:
            self._recorder.add(dialect.steps_of_reply(reply.events))
        reply.events = None
