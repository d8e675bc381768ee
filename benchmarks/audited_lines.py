"""How much of the package `verify` loads, and so how much an auditor has to read."""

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
from harness.cli import main
ours = lambda: {n: m.__file__ for n, m in sys.modules.items() if n.partition(".")[0] == "harness"}
atexit.register(lambda: print(json.dumps(ours())))
main()
"""
_PARTS = {
    **dict.fromkeys(("verify", "trust", "store"), "checks, keys and files"),
    **dict.fromkeys(("judge", "graders"), "rules"),
    "records": "records",
}


def audited_lines() -> Iterator[Line]:
    run(root := study(1))
    said = check_output([sys.executable, "-c", _LIST_MODULES, "-C", root, "verify", "runs/r"])
    lines: Counter[str] = Counter()
    for name, path in json.loads(said.splitlines()[-1]).items():
        part = _PARTS.get(f"{name}.".split(".")[1], "the rest")
        lines[part] += len(Path(path).read_bytes().splitlines())
    parts = "; ".join(f"{part} {count:,}" for part, count in lines.most_common())
    total = lines.total()
    yield Line("lines that verify loads", f"{total:,}: {parts}", "under 2,500", total < 2500)
