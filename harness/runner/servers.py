"""Starting an arm's MCP servers in the same way under every runtime."""

import os
import shlex
from collections.abc import Collection, Mapping
from contextlib import suppress

from harness.freeze.runtimes import PinnedServer

_LOG_BYTES = 2_000


def server_script(
    server: PinnedServer, variables: Mapping[str, str], hidden: Collection[str], log: str
) -> str:
    """Some runtimes pass a server all their variables, the key among them, and some hardly any.

    All pass PATH, which in a container only they know.
    """
    given = {name: value for name, value in variables.items() if name != "PATH"} | server.env
    assigned = (f"{name}={value}" for name, value in given.items())
    lines = [
        "#!/bin/sh",
        shlex.join(["unset", *sorted(set(hidden) - {"PATH"})]) if hidden else "",
        shlex.join(["export", *assigned]) if given else "",
        f"exec {shlex.join(server.argv)} 2>>{shlex.quote(log)}",
    ]
    return "".join(f"{line}\n" for line in lines if line)


def last_words(log: str) -> str:
    """The last line that a server wrote on stderr. The log lies where an agent could swap it."""
    with suppress(OSError), open(os.open(log, os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
        return file.read(_LOG_BYTES).decode(errors="replace").strip().rpartition("\n")[2]
    return ""
