"""Any program as a runtime: the prompt is its stdin, and its stdout is the answer."""

from harness.agents.base import Agent, Launch, Places, Stream, Task


class Command(Agent):
    def launch(self, task: Task, places: Places) -> Launch:
        env = {}
        if task.provider:
            keys = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", task.provider.key_env)
            env = dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"), places.gateway)
            env |= dict.fromkeys(filter(None, keys), places.token)
        return Launch(argv=[*places.program, *places.args], env=env, stdin=task.prompt)

    def stream(self) -> Stream | None:
        return None
