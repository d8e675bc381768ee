"""What a job may do with each part of this machine's files. The deepest entry for a path holds."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Literal

from harness.processes import programs
from harness.rooms.folders import folders_of_calls
from harness.sandbox.base import Session
from harness.sandbox.host import start

Use = Literal["hidden", "read", "write"]
# By real path, with each folder before all that it holds.
View = dict[str, Use]

_SETTINGS = (
    "alternatives",
    "group",
    "hosts",
    "ld.so.cache",
    "localtime",
    "nsswitch.conf",
    "passwd",
)
# Not all of /etc/ssl and /etc/pki, which hold private keys too.
_NETWORK_SETTINGS = (
    *("resolv.conf", "host.conf", "gai.conf", "services", "protocols", "crypto-policies"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates"),
    *("pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf", "pki/ca-trust"),
)


def settings_for(session: Session) -> list[str]:
    """The files of /etc that a job with no other files needs."""
    is_online = session.sandbox.runtime.has_network or session.access.has_tunnel
    return [f"/etc/{name}" for name in _SETTINGS + (_NETWORK_SETTINGS if is_online else ())]


def programs_for(session: Session) -> list[str]:
    """What a job is shown of the user's programs, and the Python that starts it."""
    built = session.around.built
    of_the_set_up = built.readable if built else ()
    return [*session.access.readable, *of_the_set_up, *_files_of_python()]


@cache
def _files_of_python() -> tuple[str, ...]:
    return tuple(map(str, programs.needs(programs.PYTHON)))


def view_of(session: Session, system: View) -> View:
    """For a job that knows its room by its real path. `system` is what any job gets."""
    access, around = session.access, session.around
    sees_machine = session.sandbox.runtime.sees_machine
    view: View = {"/": "write"} if sees_machine else dict(system)
    view |= by_real_path([*session.sandbox.hidden, *folders_of_calls()], "hidden")
    if sees_machine and session.sandbox.project:
        view.setdefault(str(session.sandbox.project), "write")
    readable = [*programs_for(session), start.__file__]
    if around.built:  # a compiled file may name the folder in which it was built
        readable.append(around.built.env)
    writable = list(access.writable)
    if sees_machine:
        writable.append(around.folder)
    elif access.writes_room:
        writable.append(around.room_here)
    view |= by_real_path(writable, "write")
    # A link in a hidden folder is gone with that folder, so it needs an entry of its own.
    for path in (*readable, around.room_here, around.env_folder):
        for place in {os.path.realpath(path), _with_real_folders(path)}:
            if use_of(place, view) == "hidden" and os.path.lexists(place):
                view[place] = "read"
    return dict(sorted(view.items()))


def use_of(path: str, view: View) -> Use:
    while path not in view and path != "/":
        path = os.path.dirname(path)
    return view.get(path, "hidden")


def by_real_path(paths: Iterable[str | Path], use: Use) -> View:
    return dict.fromkeys(map(os.path.realpath, paths), use)


def _with_real_folders(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)
