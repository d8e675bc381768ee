"""The variables that an image's `.bashrc` sets, with which many images put a tool on PATH.

They are read in a job of their own, so that nothing in that file can change how the agent starts.
"""

import os
from collections.abc import Callable, Mapping

from harness.base import ceilings
from harness.processes.capture import Head
from harness.processes.jobs import Job, ProcessExit, Sink
from harness.processes.programs import SYSTEM_PATH

_SECONDS = 30
_MARK = "harness-variables"
_PRINT = 'for n in $(compgen -e); do printf "%s=%s\\0" "$n" "${!n}"; done'
# Most such files end early in a shell that is not interactive.
_SCRIPT = f"""
[ -s "$HOME/.bashrc" ] && command -v bash >/dev/null || exit 0
exec bash -ic 'printf "{_MARK}\\0"; {_PRINT}; printf "{_MARK}\\0"'
"""
_THE_SHELLS_OWN = ("_", "PWD", "OLDPWD", "SHLVL", "PS1")


def variables(run: Callable[[Job, Sink], ProcessExit]) -> dict[str, str]:
    said = Head(ceilings.MB)
    run(Job(argv=["sh", "-c", _SCRIPT], env={"PATH": SYSTEM_PATH}, seconds=_SECONDS), said.feed)
    parts = os.fsdecode(bytes(said.data)).split(f"{_MARK}\0")
    pairs = (line.partition("=") for line in parts[1].split("\0")) if len(parts) == 3 else ()
    return {name: value for name, _, value in pairs if name and name not in _THE_SHELLS_OWN}


def laid_under(env: Mapping[str, str], of_bashrc: Mapping[str, str]) -> dict[str, str]:
    """In a job's PATH, `SYSTEM_PATH` stands for the image's own."""
    whole = {**of_bashrc, **env}
    if "PATH" in of_bashrc and "PATH" in env:
        whole["PATH"] = env["PATH"].replace(SYSTEM_PATH, of_bashrc["PATH"])
    return whole
