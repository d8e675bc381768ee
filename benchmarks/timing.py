"""What the benchmarks share: timing a process, and one line of the table."""

import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

HARNESS = str(Path(sys.executable).with_name("harness"))
PLAN = "plans/p.toml"
ROUNDS = 5
# A child inherits its parent's peak memory, so a small process in between does the measuring.
METER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)
"""


class Line(NamedTuple):
    work: str
    measured: str
    target: str
    holds: bool


def timed(*argv: object) -> tuple[float, float]:
    """Wall seconds of the whole process, and its peak megabytes."""
    said = subprocess.check_output([sys.executable, "-S", "-c", METER, *map(str, argv)])
    seconds, megabytes = map(float, said.split())
    return seconds, megabytes


def medians(*measures: Callable[[], float], rounds: int = ROUNDS) -> list[float]:
    """In turns, so that a slow spell of the machine falls on all of them."""
    taken = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*taken, strict=True)]


def run(root: Path) -> tuple[float, float]:
    return timed(HARNESS, "-C", root, "run", PLAN)
