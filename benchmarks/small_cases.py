"""A study of trivial cases, for the benchmarks to run."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import tomlkit

from harness import Project
from timing import PLAN

CAT = {"adapter": "command", "executable": "/bin/cat", "args": ["a.txt"]}


def study(cases: int, runtime: dict[str, Any] = CAT, **changes: Any) -> Path:
    """An approved plan whose cases each have a prompt and a 1 KB file of their own.

    Like its baselines it has no isolation and keeps no steps or files, unless it is told to.
    """
    root = Path(tempfile.mkdtemp(dir="."))
    project = Project(root)
    project.init()
    texts = (f"{number:08} " * 114 for number in range(cases))
    corpus = [
        {
            "id": f"case-{number}",
            "question": f"What is in file {number}?",
            "files": [{"path": "a.txt", "content": text}],
            "expected": {"answer": text.strip()},
        }
        for number, text in enumerate(texts)
    ]
    (root / "corpus/c.json").write_text(json.dumps(corpus))
    limits = {"calls": 10**6, "seconds": 10**5, "seconds_per_call": 600}
    plan = {
        "run_id": "r",
        "kind": "study",
        "corpus": "../corpus/c.json",
        "runtime": {"isolation": "process"} | runtime,
        "keep": {"transcripts": False, "room": False},
        "limits": limits | {"tokens": "unmetered", "usd": "unpriced"},
    }
    (root / PLAN).write_text(tomlkit.dumps(plan | changes))
    project.freeze(PLAN)
    project.approve(PLAN)
    os.sync()
    return root
