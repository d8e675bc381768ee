"""How much of the package each claim of `verify` loads, and so how much an auditor has to read."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from subprocess import check_output

from small_cases import study
from timing import Line, run

_LIST_MODULES = """
import atexit, json, sys
ours = lambda: {n: m.__file__ for n, m in sys.modules.items() if n.partition(".")[0] == "harness"}
atexit.register(lambda: print(json.dumps(ours())))
"""
_INTEGRITY = "from harness.integrity import archives, checks, tokens"
_COMMAND = "from harness.cli import main; main()"
_FOLDERS = ("integrity", "verify", "rules", "records")
# The command may load none of these.
_NOT_FOR_READING = {"agents", "gateway", "grading", "pins", "plans", "rooms", "runner", "sandbox"}


def audited_lines() -> Iterator[Line]:
    lines = _loaded_by(_INTEGRITY)
    name = "lines that the integrity checks load"
    yield Line(name, _by_folder(lines), "under 2,000", lines.total() < 2000)
    run(root := study(1))
    lines = _loaded_by(_COMMAND, "-C", str(root), "verify", "runs/r")
    holds = _NOT_FOR_READING.isdisjoint(lines)
    yield Line("lines that verify loads", _by_folder(lines), "no agent, sandbox or plan", holds)


def _loaded_by(code: str, *arguments: str) -> Counter[str]:
    """The lines that the code loads from each folder of the package."""
    said = check_output([sys.executable, "-c", _LIST_MODULES + code, *arguments])
    lines: Counter[str] = Counter()
    for name, path in json.loads(said.splitlines()[-1]).items():
        lines[f"{name}.".split(".")[1]] += len(Path(path).read_bytes().splitlines())
    return lines


def _by_folder(lines: Counter[str]) -> str:
    named = {folder: lines[folder] for folder in _FOLDERS if folder in lines}
    named["the rest"] = lines.total() - sum(named.values())
    return f"{lines.total():,}: " + "; ".join(f"{name} {count:,}" for name, count in named.items())
