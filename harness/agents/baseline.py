"""The built-in agent with no model."""

import json

from attrs import evolve, frozen

from harness.agents.base import AgentFacts, Launch, Places, Task
from harness.agents.external import External


@frozen(kw_only=True)
class BaselineSettings:
    """The baseline has no settings, so a plan that gives one is refused."""


class Baseline(External):
    facts = AgentFacts(
        script="baseline.py",
        settings=BaselineSettings,
        uses_model=False,
        destination="nowhere",
    )

    def launch(self, task: Task, places: Places) -> Launch:
        options = {"as_json": task.as_json, "must_use": task.must_use}
        return super().launch(task, evolve(places, args=[json.dumps(options)]))
