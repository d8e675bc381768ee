"""Preparing a launch: its paths, what its sandbox shows, and the files that it needs.

Tools are scripts and not links, since a runtime's own sandbox may not follow a link on PATH.
"""

import os
import shlex
import uuid
from typing import TYPE_CHECKING

from attrs import evolve

from harness.agents.base import Launch, Places
from harness.base import ceilings
from harness.calls.context import CallContext
from harness.pins.arms.launches import call_variables, whole_launch, write_launch_files
from harness.processes.capture import last_line
from harness.rooms.folders import write_new
from harness.sandbox.base import Access, Service, Session

if TYPE_CHECKING:
    from harness.gateway.call import GatewayCall

_LOG_BYTES = 2_000


def places_of(context: CallContext, requests: "GatewayCall | None") -> Places:
    pinned, gateway, environ = context.pinned, context.run.gateway, context.run.environ
    has_own_config = "HOME" in environ and pinned.user_config
    return Places(
        program=pinned.program,
        args=pinned.args,
        room=context.around.room,
        home=context.home,
        tmp=context.tmp,
        servers=context.servers_folder,
        readable=(*_readable(context), *context.around.readable),
        user_home=environ.get("HOME", context.home),
        user_config=str(pinned.user_config) if has_own_config else context.home,
        session=str(uuid.uuid4()),
        gateway=gateway.base_url(requests) if gateway and requests else "",
        token=requests.token if requests else "",
        companions=pinned.companions,
    )


def access_of(context: CallContext) -> Access:
    gateway, runtime, way_out = context.run.gateway, context.arm.runtime, context.way_out
    services = list(way_out.services)
    if gateway and context.arm.provider and not runtime.has_network:
        services.insert(0, Service(*gateway.for_sandbox()))
    shared = () if context.site.sandbox.has_image else context.logins.values()
    return evolve(
        context.pinned.access,
        readable=[*_readable(context), *way_out.readable],
        writable=(context.tmp, context.home, *(str(login.copy.parent) for login in shared)),
        writes_room=runtime.access == "write",
        services=services,
        has_tunnel=bool(way_out.services),
    )


def prepare_launch(context: CallContext, places: Places) -> Launch:
    """Write the files that the launch needs, and give the launch."""
    launch = whole_launch(
        context.task, places, context.tools_folder, context.run.environ, context.around
    )
    files = dict(launch.files)
    for name, argv in context.pinned.tools.items():
        files[f"{context.tools_folder}/{name}"] = f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n'
    for name in context.pinned.servers:
        files[f"{places.servers}/{name}"] = _server_script(context, places, name)
    write_launch_files(launch.folders, files)
    _show_logins(context)
    return evolve(launch, env={**launch.env, **context.way_out.env})


def keep_renewed_logins(context: CallContext, session: Session) -> None:
    if context.site.sandbox.has_image:
        for path, login in context.logins.items():
            login.offer(session.read(path, ceilings.TOKEN_BYTES) or "")


def last_words_of(server: str, context: CallContext, session: Session) -> str:
    """The last line that an MCP server wrote on stderr."""
    log = session.read(_log_of(server, context), _LOG_BYTES) or ""
    return last_line(log.encode(errors="replace"))


def _show_logins(context: CallContext) -> None:
    for path, login in context.logins.items():
        if context.site.sandbox.has_image:  # a container shares no folder with this machine
            write_new(path, [login.text().encode()])
        else:
            os.symlink(login.copy, path)


def _readable(context: CallContext) -> list[str]:
    readable = list(context.pinned.readable)
    if context.pinned.tools:
        readable.append(context.tools_folder)
    if context.pinned.servers:
        readable.append(context.servers_folder)
    return readable


def _log_of(server: str, context: CallContext) -> str:
    return f"{context.home}/.{server}.log"


def _server_script(context: CallContext, places: Places, name: str) -> str:
    """A script that starts an MCP server with the same variables under any runtime.

    Some runtimes pass a server all their variables, the key among them, and some hardly any. All
    pass PATH, which in a container only they know.
    """
    task, server = context.task, context.pinned.servers[name]
    variables = task.runtime.env
    if not context.is_in_place:
        variables = call_variables(task, places, {}, context.around, {})
    given = {key: value for key, value in variables.items() if key != "PATH"}
    given |= {**context.way_out.env, **server.env}
    hidden = {*context.agent.launch(task, places).env, *context.agent.implied_secrets(task)}
    lines = [
        "#!/bin/sh",
        *(f"unset {key}" for key in sorted(hidden - {"HOME"})),
        *(f"export {key}={shlex.quote(value)}" for key, value in given.items()),
        f"exec {shlex.join(server.argv)} 2>>{shlex.quote(_log_of(name, context))}",
    ]
    return "".join(f"{line}\n" for line in lines)
