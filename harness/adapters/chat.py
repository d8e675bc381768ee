"""The built-in agent for any Chat Completions model."""

import json
from typing import Any, Literal

from attrs import Factory, evolve, frozen
from msgspec import convert

from harness.adapters.base import Launch, Places, Task
from harness.adapters.external import External
from harness.records.fields import Positive


@frozen(kw_only=True)
class ChatSettings:
    steps: Literal["tools", "json"] = "tools"
    max_steps: Positive = 30
    # Sent with every request as they are: temperature, seed, stop and the like.
    parameters: dict[str, Any] = Factory(dict)


class Chat(External):
    agent = "chat.py"
    settings = ChatSettings
    needs_model = True
    needs_gateway = True
    volatile_keys = ("response_format",)  # in JSON steps it lists the case's files

    def launch(self, task: Task, places: Places) -> Launch:
        settings = convert(task.runtime.settings, ChatSettings)
        options = {
            "as_json": task.as_json,
            "tools": task.tools,
            "write": task.runtime.access == "write",
            "shell": task.runtime.isolation != "process",
            "steps": settings.steps,
            "max_steps": settings.max_steps,
        }
        return super().launch(task, evolve(places, args=[json.dumps(options)]))


ADAPTER = Chat()
