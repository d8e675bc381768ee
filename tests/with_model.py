"""Runs a command beside a scripted model, for a command in a network namespace of its own.

Usage: with_model.py PLAN WORK COMMAND...

OpenAI's address in the plan becomes the model's. The model runs the shell command WORK, and ends.
"""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

from harness.gateway.scripted import ScriptedModel

plan, work, *command = sys.argv[1:]


async def script(asked):
    return asked.say(calls=[asked.run(work)]) if asked.turn == 1 else asked.say("Done.")


with closing(ScriptedModel(script)) as model:
    Path(plan).write_text(Path(plan).read_text().replace("https://api.openai.com", model.url))
    sys.exit(subprocess.call(command))
