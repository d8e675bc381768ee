"""An agent that holds a conversation: it asks for each thing that it needs, and is answered."""

import json

from harness.agents.base import Agent, Launch, Step, Stream
from harness.records.rows import Ending


class Asking(Agent):
    def launch(self, task, places):
        return Launch(argv=[*places.program, *places.args], stdin=b"")

    def stream(self):
        return _Conversation()


class _Conversation(Stream):
    def begin(self, stdin, task, places):
        self._stdin = stdin

    def read(self, message):
        if "may I" in message:
            self._stdin.write(json.dumps({"allowed": message["may I"]}).encode() + b"\n")
            yield Step("question")
        else:
            self.answer = message["done"]
            self._stdin.close()
            yield Step("answer")

    def steps_in(self, message):
        yield from ()

    def ending(self, exit_code):
        return Ending("finished" if self.answer else "runtime")
