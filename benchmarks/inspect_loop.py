"""The same trials in Inspect, with its local sandbox and its own defaults."""

import json
import sys
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import match
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.util import sandbox


@solver
def cat() -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        result = await sandbox().exec(["cat", "a.txt"])
        state.output = ModelOutput.from_content("none", result.stdout)
        return state

    return solve


corpus, logs = sys.argv[1:]
samples = [
    Sample(
        case["question"],
        target=case["expected"]["answer"],
        files={"a.txt": case["files"][0]["content"]},
    )
    for case in json.loads(Path(corpus).read_bytes())
]
task = inspect_ai.Task(
    dataset=samples, solver=cat(), scorer=match(location="exact"), sandbox="local"
)
(log,) = inspect_ai.eval(task, model="mockllm/model", display="none", log_dir=logs)
sys.exit(log.results is None or log.results.scores[0].metrics["accuracy"].value != 1)
