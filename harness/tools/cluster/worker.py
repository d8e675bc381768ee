"""A Dask worker's side of a run. It checks the pins for itself, and makes each call locally."""

import asyncio
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from attrs import evolve

from harness.approval.preflight import broken_sandboxes, unset
from harness.base.digests import sha256
from harness.base.errors import InputError
from harness.calls.context import RunContext
from harness.calls.spec import CallControl, CallSpec
from harness.gateway.errors import OutputLeft
from harness.integrity.layout import Layout
from harness.pins.arms.environments import agent_environment
from harness.pins.arms.launches import task_of
from harness.pins.arms.runtimes import RuntimePinner
from harness.pins.collecting import PinSet
from harness.pins.graders import pin_swebench
from harness.pins.installs.installer import Installer
from harness.plans.plan_file import PlanFile
from harness.plans.written import described
from harness.records.differences import pin_differences
from harness.records.lock import Lock
from harness.records.rows import Ending, Observation, Request, Tokens
from harness.rooms.environments import Environments
from harness.runner.sources import ThisMachine

_POLL_SECONDS = 0.25
_ORPHANED_SECONDS = 20.0
_ORPHANED = Ending("crash", "the coordinator was lost")

# The run's marker, and the number of a call.
Key = tuple[str, int]
# Its number, a method of the coordinator, and that method's arguments.
Question = tuple[int, str, tuple[Any, ...]]
# What was observed of a call, and the blobs that it made.
Result = tuple[Observation, list[bytes]]


class WorkerSetup(NamedTuple):
    file: PlanFile
    lock: Lock
    graders: Sequence[Sequence[str]]
    answers: Sequence[Path]
    layout: Layout
    marker: str
    watched: Mapping[str, str]
    approved_at: datetime | None


class _RemoteCoordinator:
    """A worker's view of the run's budget and blobs. It asks the coordinator at the next poll."""

    def __init__(self, spec: CallSpec, files: dict[str, bytes]) -> None:
        self.spec: CallSpec | None = spec
        self.control = CallControl(self._save_work)
        self.has_drifted: Callable[[], object] = bool
        self.result: Future[Result] = Future()
        self.questions: list[Question] = []
        self.answers: dict[int, Future[Any]] = {}
        self.polled = time.monotonic()
        self.made: dict[str, bytes] = {}
        self.news = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._files = files
        self._numbers = count()

    def reserve(self, wanted: Request) -> int | Ending | OutputLeft:
        granted: int | Ending | OutputLeft | None = self._ask("reserve", wanted)
        return granted or _ORPHANED

    def settle(self, line: Request) -> None:
        self._ask("settle", line)

    def observe(self, call: int, tokens: int, whole: Tokens | None) -> Ending | None:
        breach: Ending | None = self._ask("observe", call, tokens, whole)
        return breach

    def chunks(self, digest: str) -> Iterable[bytes]:
        data = self._files.get(digest, self.made.get(digest))
        data = self._ask("read", digest) if data is None else data
        if data is None or sha256(data) != digest:
            raise OSError(f"the coordinator did not send the file {digest}")
        return (data,)

    def put(self, data: bytes | Iterable[bytes]) -> str:
        data = data if isinstance(data, bytes) else b"".join(data)
        self.made[digest := sha256(data)] = data
        return digest

    def _save_work(self, work: Observation) -> None:
        """The coordinator keeps it, so that it outlasts this worker."""
        if not self.has_drifted():
            self._ask("save_work", work, list(self.made.values()))
            self._files |= self.made
            self.made = {}

    def wake(self) -> None:
        self._loop.call_soon_threadsafe(self.news.set)

    @property
    def orphaned(self) -> bool:
        return time.monotonic() - self.polled > _ORPHANED_SECONDS

    def _ask(self, method: str, *arguments: object) -> Any:
        """None if the coordinator has gone."""
        number = next(self._numbers)
        answer = self.answers[number] = Future()
        self.questions.append((number, method, arguments))
        self.wake()
        while not self.orphaned:
            with suppress(TimeoutError):
                return answer.result(1)
        return None


_enrolled: dict[str, tuple[ThisMachine, PinSet]] = {}
_remotes: dict[Key, _RemoteCoordinator] = {}


async def enrol(setup: WorkerSetup) -> str | None:
    """Make this worker ready. If it may take no call, say why."""
    return await asyncio.to_thread(_enrol, setup)  # hashing must not stop the worker's heartbeat


def _enrol(setup: WorkerSetup) -> str | None:
    _dismiss(setup.marker)
    file, lock, pin_set = setup.file, setup.lock, PinSet(setup.lock)
    pin_set.bytecode.approved_at = setup.approved_at
    environments = Environments(lock.environments, setup.layout.environments)
    installer = Installer(setup.layout, pin_set.hasher)
    runtimes = {}
    for name, arm in lock.arms.items():
        try:
            own = agent_environment(setup.layout, file, name, None, arm)
        except InputError as error:
            return str(error)
        runtimes[name] = RuntimePinner(file, name, pin_set, installer, arm).pin(
            task_of(lock, name), setup.graders, environments, setup.answers, own, resuming=True
        )
    pin_swebench(lock.rules, pin_set)
    pin_set.own_code()
    pinned = [pin for pin in lock.pins if pin.label in pin_set.pins]
    differences = pin_differences(pinned, pin_set.pins.values(), pin_set.paths)
    graders = next(iter(runtimes.values())).graders
    objections = [
        *map(str, differences),
        *map(described, pin_set.problems),
        *unset(lock, os.environ),
        *filter(None, map(graders.problem, lock.environments)),
    ]
    if objections:
        return objections[0]
    if broken := next(broken_sandboxes(lock, runtimes), None):
        return broken
    # Workers may share a machine, so each has a marker of its own under the run's.
    marker = f"{setup.marker}-{os.getpid()}"
    context = RunContext(lock, runtimes, setup.layout, dict(os.environ), marker, setup.watched)
    _enrolled[setup.marker] = ThisMachine(context), pin_set
    return None


async def dismiss(marker: str) -> None:
    await asyncio.to_thread(_dismiss, marker)


def _dismiss(marker: str) -> None:
    """This also ends what a coordinator that died left running here."""
    for key in [key for key in _remotes if key[0] == marker]:
        remote = _remotes.pop(key)
        remote.control.now(_ORPHANED)
        remote.polled = -math.inf  # so that it waits for no answer
        if remote.spec is None:  # the call has begun, so wait for its end
            remote.result.exception()
    if enrolled := _enrolled.pop(marker, None):
        enrolled[0].close()


async def post(key: Key, spec: CallSpec, files: dict[str, bytes]) -> None:
    _remotes[key] = _RemoteCoordinator(spec, files)


async def poll(key: Key, stop: Ending | None) -> tuple[list[Question], Result | None]:
    remote = _remotes[key]
    remote.polled = time.monotonic()
    if stop:
        remote.control.now(stop)
    with suppress(TimeoutError):
        await asyncio.wait_for(remote.news.wait(), _POLL_SECONDS)
    remote.news.clear()
    if remote.result.done():
        return [], _remotes.pop(key).result.result()
    return [remote.questions.pop(0) for _ in range(len(remote.questions))], None


async def answer(key: Key, number: int, value: object) -> None:
    if remote := _remotes.get(key):
        remote.answers.pop(number).set_result(value)


def work(key: Key) -> None:
    """The Dask task. A spec is taken once, so running this again launches nothing."""
    remote = _remotes.get(key)
    if remote is None or (spec := remote.spec) is None:
        return
    remote.spec = None
    threading.Thread(target=_stop_if_orphaned, args=[remote], daemon=True).start()
    try:
        machine, pin_set = _enrolled[key[0]]
        remote.has_drifted = pin_set.drift
        seen = Observation(ending=Ending("drift"), reported=Tokens())
        if not pin_set.drift():
            remote.control.release(journalled=True)  # or the spec would not have been sent
            with machine.observe(spec, remote, remote.control) as observed:
                seen = observed
        if drift := pin_set.drift():
            seen = evolve(seen, ending=Ending("drift", f"a pin changed on the worker: {drift[0]}"))
        remote.result.set_result((seen, list(remote.made.values())))
    except Exception as error:
        remote.result.set_exception(error)
    remote.wake()


def _stop_if_orphaned(remote: _RemoteCoordinator) -> None:
    while not wait([remote.result], timeout=1).done:
        if remote.orphaned:
            remote.control.now(_ORPHANED)
