"""Finding and ending the processes that no supervisor has hold of."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

# Every job carries this variable, so that it can be found even if its supervisor was killed.
MARKER = "HARNESS_CALL"


def end_marked(prefix: str) -> None:
    """Kill every process whose marker starts with `prefix`."""
    _end(["environ"], lambda facts: (facts["environ"] or {}).get(MARKER, "").startswith(prefix))


def end_working_in(folder: str) -> None:
    """Kill what works in a folder of the harness's, since macOS may hide a process's variables.

    A process with a terminal is spared: it is the user's own shell, looking at a room.
    """
    real = os.path.realpath(folder)

    def is_left(facts: dict[str, Any]) -> bool:
        return not facts["terminal"] and Path(facts["cwd"] or "/").is_relative_to(real)

    _end(["cwd", "terminal"], is_left)


def _end(asked: list[str], is_one: Callable[[dict[str, Any]], bool]) -> None:
    import psutil  # a healthy run on Linux never needs it

    for _ in range(20):
        found = [process for process in psutil.process_iter(asked) if is_one(process.info)]
        if not found:
            return
        for process in found:
            with suppress(psutil.Error):
                for member in (*process.children(recursive=True), process):
                    member.kill()
        psutil.wait_procs(found, timeout=0.1)
