"""The files that a launch needs beside its room: the adapter's own, tools and MCP servers.

Tools are scripts and not links, since a runtime's own sandbox may not follow a link on PATH.
"""

import os
import shlex
from collections.abc import Collection, Mapping
from contextlib import suppress

from harness.agents import adapter_named
from harness.agents.base import Launch, Places, Task
from harness.pins.launches import call_variables
from harness.pins.runtimes import PinnedRuntime, PinnedServer
from harness.rooms.environments import Surroundings
from harness.rooms.live import LiveRoom
from harness.rooms.staging import write_new
from harness.sandbox.capture import last_line
from harness.sandbox.steps import ContainerError

_LOG_BYTES = 2_000


def tools_folder(call_folder: str) -> str:
    return f"{call_folder}/bin"


def write_launch_files(
    pinned: PinnedRuntime, launch: Launch, task: Task, places: Places, around: Surroundings
) -> None:
    files = dict(launch.files)
    for name, argv in pinned.tools.items():
        files[f"{tools_folder(around.folder)}/{name}"] = (
            f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n'
        )
    if pinned.servers:
        adapter, in_place = adapter_named(task.runtime.adapter), task.runtime.room == "in-place"
        given = task.runtime.env if in_place else call_variables(task, places, {}, around, {})
        hidden = {*adapter.launch(task, places).env, *adapter.implied_secrets(task)}
        for name, server in pinned.servers.items():
            script = _server_script(server, given, hidden, _log_of(name, places))
            files[f"{places.servers}/{name}"] = script
    for folder in (*launch.folders, *map(os.path.dirname, files)):
        os.makedirs(folder, exist_ok=True)
    for path, text in files.items():
        write_new(path, [os.fsencode(text)], executable=text.startswith("#!"))


def last_words_of(server: str, places: Places) -> str:
    """The last line that it wrote on stderr. Its log lies where an agent could swap it."""
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    with suppress(OSError), open(os.open(_log_of(server, places), flags), "rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
        return last_line(file.read(_LOG_BYTES))
    return ""


def fetch_server_logs(live: LiveRoom, servers: Collection[str], places: Places) -> None:
    with suppress(ContainerError):
        logs = live.container.read([_log_of(name, places) for name in servers]) if servers else {}
        for path, text in logs.items():
            write_new(path, [text.encode(errors="replace")])


def _log_of(server: str, places: Places) -> str:
    return f"{places.home}/.{server}.log"


def _server_script(
    server: PinnedServer, variables: Mapping[str, str], hidden: Collection[str], log: str
) -> str:
    """Some runtimes pass a server all their variables, the key among them, and some hardly any.

    All pass PATH, which in a container only they know.
    """
    given = {name: value for name, value in variables.items() if name != "PATH"} | server.env
    lines = [
        "#!/bin/sh",
        *(f"unset {name}" for name in sorted(set(hidden) - {"HOME"})),
        *(f"export {name}={shlex.quote(value)}" for name, value in given.items()),
        f"exec {shlex.join(server.argv)} 2>>{shlex.quote(log)}",
    ]
    return "".join(f"{line}\n" for line in lines)
