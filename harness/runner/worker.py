"""A Dask worker's side of a run. It checks the pins for itself, and makes calls as at home."""

import asyncio
import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

from attrs import evolve

from harness.digests import sha256
from harness.freeze.differences import pin_differences
from harness.freeze.kits import Outfitter
from harness.freeze.launches import task_of
from harness.freeze.pinboard import Pinboard
from harness.freeze.plans import PlanFile
from harness.freeze.preflight import broken_walls, unset
from harness.records.lock import Lock
from harness.records.rows import Ending, Observation, Request, Tokens
from harness.runner.bench import Bench
from harness.runner.call import LocalExecutor
from harness.runner.orders import Halt, Order
from harness.store.layout import Layout
from harness.trust.keys import key_path

_POLL_SECONDS = 0.25
_ORPHANED_SECONDS = 20.0
_ORPHANED = Ending("crash", "the coordinator was lost")

Key = tuple[str, int]
Question = tuple[int, str, tuple[Any, ...]]


class Brief(NamedTuple):
    file: PlanFile
    lock: Lock
    graders: Sequence[str]
    layout: Layout
    marker: str


class Result(NamedTuple):
    seen: Observation
    blobs: list[bytes]


class _Mailbox:
    """One call's `Desk`. What it cannot decide, it asks at the coordinator's next poll."""

    def __init__(self, order: Order, files: dict[str, bytes]) -> None:
        self.order: Order | None = order
        self.halt = Halt()
        self.result: Future[Result] = Future()
        self.questions: list[Question] = []
        self.answers: dict[int, Future[Any]] = {}
        self.polled = time.monotonic()
        self.made: dict[str, bytes] = {}
        self.news = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._files = files
        self._numbers = count()

    def reserve(self, call: int, model: str | None, bound: Tokens, sha256: str) -> int | Ending:
        granted: int | Ending | None = self._ask("reserve", call, model, bound, sha256)
        return granted or _ORPHANED

    def settle(self, line: Request) -> None:
        self._ask("settle", line)

    def observe(self, call: int, tokens: int, whole: Tokens | None) -> Ending | None:
        breach: Ending | None = self._ask("observe", call, tokens, whole)
        return breach

    def read(self, digest: str) -> bytes:
        data = self._files.get(digest, self.made.get(digest))
        data = self._ask("read", digest) if data is None else data
        if data is None or sha256(data) != digest:
            raise OSError(f"the coordinator did not send the file {digest}")
        return data

    def put(self, data: bytes) -> str:
        self.made[digest := sha256(data)] = data
        return digest

    def wake(self) -> None:
        self._loop.call_soon_threadsafe(self.news.set)

    def abandon(self) -> None:
        self.halt.now(_ORPHANED)
        self.polled = -_ORPHANED_SECONDS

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
            try:
                return answer.result(1)
            except TimeoutError:
                continue
        return None


_posts: dict[str, tuple[LocalExecutor, Pinboard]] = {}
_mailboxes: dict[Key, _Mailbox] = {}


async def enrol(brief: Brief) -> str | None:
    """Why this worker may take no call, if there is a reason."""
    return await asyncio.to_thread(_enrol, brief)  # hashing must not stop the worker's heartbeat


def _enrol(brief: Brief) -> str | None:
    _dismiss(brief.marker)
    file, lock, board = brief.file, brief.lock, Pinboard(brief.lock)
    hidden = (brief.layout.root, key_path(None))
    kits = {
        arm: Outfitter(file, arm, board, brief.layout.workdir).kit(
            task_of(lock, arm), brief.graders, hidden, resuming=True
        )
        for arm in lock.arms
    }
    board.own_code()
    pinned = [pin for pin in lock.pins if pin.label in board.pins]
    differences = pin_differences(pinned, board.pins.values(), board.paths)
    if objections := [*map(str, differences), *board.complaints, *unset(lock, os.environ)]:
        return objections[0]
    if broken := next(broken_walls(kits), None):
        return broken
    # Workers may share a machine, so each has a marker of its own under the run's.
    bench = Bench(lock, kits, brief.layout, dict(os.environ), f"{brief.marker}-{os.getpid()}")
    _posts[brief.marker] = LocalExecutor(bench), board
    return None


async def dismiss(marker: str) -> None:
    await asyncio.to_thread(_dismiss, marker)


def _dismiss(marker: str) -> None:
    """Also ends what a coordinator that died left running here."""
    for key in [key for key in _mailboxes if key[0] == marker]:
        mailbox = _mailboxes.pop(key)
        mailbox.abandon()
        if mailbox.order is None:
            mailbox.result.exception()
    if post := _posts.pop(marker, None):
        post[0].close()


async def post(key: Key, order: Order, files: dict[str, bytes]) -> None:
    _mailboxes[key] = _Mailbox(order, files)


async def poll(key: Key, halt: Ending | None) -> tuple[list[Question], tuple[Any, ...] | None]:
    mailbox = _mailboxes[key]
    mailbox.polled = time.monotonic()
    if halt:
        mailbox.halt.now(halt)
    with suppress(TimeoutError):
        await asyncio.wait_for(mailbox.news.wait(), _POLL_SECONDS)
    mailbox.news.clear()
    if mailbox.result.done():
        return [], tuple(_mailboxes.pop(key).result.result())
    return [mailbox.questions.pop(0) for _ in range(len(mailbox.questions))], None


async def answer(key: Key, number: int, value: object) -> None:
    if mailbox := _mailboxes.get(key):
        mailbox.answers.pop(number).set_result(value)


def work(key: Key) -> None:
    """The Dask task. An order is taken once, so running this again launches nothing."""
    mailbox = _mailboxes.get(key)
    if mailbox is None or (order := mailbox.order) is None:
        return
    mailbox.order = None
    threading.Thread(target=_halt_if_orphaned, args=[mailbox], daemon=True).start()
    try:
        executor, board = _posts[key[0]]
        seen = Observation(ending=Ending("drift"), reported=Tokens())
        if not board.drift():
            mailbox.halt.release(journalled=True)  # or the order would not have been sent
            with executor.perform(order, mailbox, mailbox.halt) as observed:
                seen = observed
        if drift := board.drift():
            seen = evolve(seen, ending=Ending("drift", f"a pin changed on the worker: {drift[0]}"))
        mailbox.result.set_result(Result(seen, list(mailbox.made.values())))
    except Exception as error:
        mailbox.result.set_exception(error)
    mailbox.wake()


def _halt_if_orphaned(mailbox: _Mailbox) -> None:
    while not wait([mailbox.result], timeout=1).done:
        if mailbox.orphaned:
            mailbox.halt.now(_ORPHANED)
