"""The harness's end of the channel to a container: its jobs, its steps and its connections.

A container's root can meddle with any process in it, so nothing that arrives here is trusted.
"""

import io
import os
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from errno import ENOEXEC
from functools import partial
from itertools import count
from signal import SIGKILL
from typing import Any

from attrs import evolve

from harness.base import ceilings
from harness.base.disk import new_socket_folder
from harness.processes import programs
from harness.processes.jobs import Job, Launcher, Process, ProcessExit, Sink
from harness.sandbox.base import SandboxError
from harness.sandbox.containers import stand_in
from harness.sandbox.containers.inside.channel import Channel, ChannelError, Message

_POLL_SECONDS = 0.1
_MOST_CONNECTIONS = 128


class Line:
    """`ports` are those of this machine's loopback that the container may reach."""

    def __init__(self, reading: int, writing: int, ports: Collection[int]) -> None:
        self._channel, self._ports = Channel(reading, writing, self._hear), ports
        # A job takes two. The container takes the odd numbers.
        self._even_numbers = count(0, 4)
        self._jobs: dict[int, _Job] = {}
        self._connections: set[int] = set()
        self._is_ready, self._has_answered = False, threading.Event()
        self._thread = threading.Thread(target=self._carry, daemon=True)
        self._thread.start()

    def await_start(self, must_stop: Callable[[], bool]) -> bool:
        """False if the container ended before its first process was ready."""
        while not self._has_answered.wait(_POLL_SECONDS):
            if must_stop():
                raise SandboxError("it did not start in time")
        return self._is_ready

    def close(self) -> None:
        """The container's first process exits at this."""
        with suppress(ChannelError):
            self._channel.soon(self._channel.stop)
        self._thread.join()

    @contextmanager
    def step(self, must_stop: Callable[[], bool]) -> Iterator[io.BufferedIOBase]:
        ours, theirs = socket.socketpair()
        number = next(self._even_numbers)

        def begin() -> None:
            self._channel.join(number, theirs)
            self._channel.tell({"number": number})

        with ours:
            self._soon(begin, theirs)
            connection = _Patient(ours, must_stop)
            with io.BufferedRWPair(connection, connection, 1 << 16) as stream:
                yield stream

    @contextmanager
    def spawn(self, job: Job, order: Message, launcher: Launcher) -> Iterator[Process]:
        """`job` has the times and the first input, and `order` what the container is to start."""
        address = f"{new_socket_folder()}/job"
        remote = _Job(self._channel, next(self._even_numbers), order, address)
        try:
            listener = socket.create_server(address, family=socket.AF_UNIX)
            self._jobs[remote.number] = remote
            with suppress(SandboxError):  # the job then fails to start
                self._soon(partial(remote.await_stand_in, listener), listener)
            argv = [str(programs.PYTHON), "-I", "-S", stand_in.__file__, address]
            env = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
            with launcher.spawn(evolve(job, argv=argv, env=env, cwd="/")) as process:
                yield Process(process.stdin, partial(self._wait, remote, process))
        finally:
            self._leave(remote)
            remote.remove_address()

    def _wait(self, remote: "_Job", process: Process, stdout: Sink, stderr: Sink) -> ProcessExit:
        ended = process.wait(stdout, stderr)
        was_cut_off = not self._channel.is_open and not remote.was_released
        self._leave(remote)
        if ended.failure:
            return ended
        if remote.failure:
            return evolve(ended, failure=remote.failure, errno=ENOEXEC)
        if was_cut_off and remote.was_ordered:
            return evolve(ended, exit_code=None, survivors=True)
        return evolve(ended, failure="the container has stopped") if was_cut_off else ended

    def _leave(self, remote: "_Job") -> None:
        if self._jobs.pop(remote.number, None):
            with suppress(ChannelError):
                self._channel.soon(remote.leave)

    def _soon(self, callback: Callable[[], None], given: socket.socket) -> None:
        try:
            self._channel.soon(callback)
        except ChannelError as error:
            given.close()
            raise SandboxError(str(error)) from error

    def _carry(self) -> None:
        try:
            with suppress(ChannelError):  # whatever waits on the channel then finds it closed
                self._channel.run()
        finally:
            self._has_answered.set()

    def _hear(self, message: Message) -> None:
        match message:
            case {"ready": True}:
                self._is_ready = True
                self._has_answered.set()
            case {"number": int(number), "port": port} if 0 < number < 1 << 32 and number % 2:
                self._connect(number, port)
            case {"number": int(number)} if remote := self._jobs.get(number):
                remote.hear(message)

    def _connect(self, number: int, port: object) -> None:
        self._connections = set(filter(self._channel.has, self._connections))
        is_allowed = type(port) is int and port in self._ports and number not in self._connections
        if is_allowed and len(self._connections) < _MOST_CONNECTIONS:
            with suppress(OSError), socket.socket() as connection:
                connection.setblocking(False)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connection.connect_ex(("127.0.0.1", port))  # a refusal shows at the first read
                self._channel.join(number, connection)
                self._connections.add(number)
                return
        self._channel.drop(number)


class _Job:
    """A job in the container, joined to its stand-in. Its methods run in the channel's thread."""

    def __init__(self, channel: Channel, number: int, order: Message, address: str) -> None:
        self.number, self.was_ordered, self.was_released = number, False, False
        self.exit_code: int | None = None
        self.failure: str | None = None
        self._channel, self._order, self._address = channel, order, address
        # The listener, and then the stand-in's connection.
        self._socket: socket.socket | None = None
        self._open_outputs, self._was_signalled = 2, False

    def remove_address(self) -> None:
        """Any thread may call this."""
        with suppress(FileNotFoundError):
            os.unlink(self._address)
        with suppress(FileNotFoundError):
            os.rmdir(os.path.dirname(self._address))

    def await_stand_in(self, listener: socket.socket) -> None:
        self._watch(listener, partial(self._accept, listener))

    def hear(self, message: Message) -> None:
        match message:
            case {"failure": str(why)}:
                self.failure, self.exit_code = why[: ceilings.REASON_CHARACTERS], 127
            case {"exit": int(code)}:
                self.exit_code = code % 256
        self._release_stand_in()

    def leave(self) -> None:
        """End a job that did not end by itself. What a finished one has left running stays."""
        if self._was_signalled or self.exit_code is None:
            self._channel.tell({"number": self.number, "signal": int(SIGKILL)})
        self._watch(None)
        self._channel.drop(self.number)
        self._channel.drop(self.number + 2)

    def _watch(self, watched: socket.socket | None, callback: Callable[[], object] = bool) -> None:
        if self._socket:
            self._channel.unwatch(self._socket)
        self._socket = watched
        if watched:
            self._channel.watch(watched, callback)

    def _accept(self, listener: socket.socket) -> None:
        connection = listener.accept()[0]
        self._watch(connection, partial(self._hear_stand_in, connection))
        self.remove_address()

    def _hear_stand_in(self, connection: socket.socket) -> None:
        try:
            said, streams, _, _ = socket.recv_fds(connection, 1, 3)
        except ConnectionError:
            said, streams = b"", []
        if streams:
            self._start(*streams)
        elif said:
            self._was_signalled = True
            self._channel.tell({"number": self.number, "signal": said[0]})
        else:
            self._watch(None)

    def _start(self, stdin: int, stdout: int, stderr: int) -> None:
        self.was_ordered = True
        self._channel.tell({"number": self.number, "job": self._order})
        self._channel.send_from(self.number, stdin)
        self._channel.receive_into(self.number, stdout, self._note_end_of_output)
        self._channel.receive_into(self.number + 2, stderr, self._note_end_of_output)

    def _note_end_of_output(self) -> None:
        self._open_outputs -= 1
        self._release_stand_in()

    def _release_stand_in(self) -> None:
        """It exits only once all that the job wrote is in its pipes."""
        has_ended = self.exit_code is not None and not self._open_outputs
        if self._socket and has_ended and self._channel.is_open:
            self.was_released = True
            with suppress(OSError):
                self._socket.send(bytes([self.exit_code or 0]), socket.MSG_DONTWAIT)


class _Patient(io.RawIOBase):
    """A step's connection. It gives up when it must stop, or when nothing has moved for long."""

    def __init__(self, connection: socket.socket, must_stop: Callable[[], bool]) -> None:
        connection.settimeout(_POLL_SECONDS)
        self._connection, self._must_stop = connection, must_stop

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._patiently(self._connection.recv_into, buffer) or 0

    def write(self, data: Any) -> int:
        """A step that has failed reads no more, and its answer says why."""
        written = self._patiently(self._connection.send, data)
        return len(data) if written is None else written

    def _patiently(self, move: Callable[[Any], int], data: Any) -> int | None:
        deadline = time.monotonic() + ceilings.CONTAINER_STEP_SECONDS
        while not self._must_stop() and time.monotonic() < deadline:
            try:
                return move(data)
            except TimeoutError:
                continue
            except ConnectionError:
                return None
        raise SandboxError("it did not answer in time")
