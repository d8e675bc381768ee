"""The first program inside a sandbox. It opens the way to the gateway, then becomes the job.

Its one argument is a ticket: a file with the job in it. It unlinks that file and writes over it
whether the job started, so the harness can tell a failed start from a failed job, and the job
cannot forge one. Run as a script, with the standard library alone.
"""

import json
import os
import signal
import socket
import sys
import threading
from contextlib import suppress

STARTED = "started"


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _join(client: socket.socket, path: str) -> None:
    with client, socket.socket(socket.AF_UNIX) as gateway, suppress(OSError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        gateway.connect(path)
        upward = threading.Thread(target=_copy, args=(client, gateway))
        upward.start()
        _copy(gateway, client)
        upward.join()


def forward(listener: socket.socket, path: str) -> None:
    while True:
        threading.Thread(target=_join, args=(listener.accept()[0], path)).start()


def _relay(port: int, path: str) -> None:
    """Serve the gateway's port on the sandbox's own loopback, from a process apart."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        if child := os.fork():
            os.waitpid(child, 0)
            return
        if os.fork():  # twice, so that the job has no child that it did not start
            os._exit(0)
        os.closerange(0, listener.fileno())
        forward(listener, path)


def _enter(ticket_path: str) -> None:
    ticket = os.open(ticket_path, os.O_RDWR)
    job = json.loads(os.read(ticket, os.fstat(ticket).st_size))
    os.unlink(ticket_path)
    os.ftruncate(ticket, 0)
    try:
        for port, path in job["services"]:
            _relay(port, path)
        env = {**os.environ, **job["env"]}
        if "image_path" in job and "PATH" in os.environ:
            env["PATH"] = env["PATH"].replace(job["image_path"], os.environ["PATH"])
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.pwrite(ticket, STARTED.encode(), 0)
        os.execvpe(job["argv"][0], job["argv"], env)
    except OSError as error:
        os.pwrite(ticket, f"{error.strerror} inside the sandbox".encode(), 0)
        sys.exit(127)


if __name__ == "__main__":
    _enter(sys.argv[1])
