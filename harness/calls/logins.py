"""A login that isolated calls use and renew, while the user's own file stays out of their reach.

A CLI locks its login and replaces it as a whole, so it needs the folder that holds it. The calls of
a run therefore share a copy in a folder of its own. A token can be renewed only once, so each
change is passed between that copy and the user's file at once.
"""

import json
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harness.base.disk import draft_in
from harness.pins.arms.logins import is_renewal, read_login
from harness.rooms.folders import new_scratch, remove_scratch

_LOOK_SECONDS = 0.1


class Login:
    def __init__(self, original: Path, copy: Path) -> None:
        self.original, self.copy = original, copy
        # All that both have held in turn. The last is what they should hold now.
        self._held = [b""]
        self._refused: bytes | None = None
        self._guard = threading.Lock()

    def text(self) -> str:
        self.pass_on()
        return self._held[-1].decode(errors="replace")

    def pass_on(self) -> None:
        """The user's own change goes first. A file that is half written waits for the next time."""
        with self._guard, suppress(OSError):
            agreed = self._held[-1]
            original, copy = read_login(self.original), read_login(self.copy)
            if original != agreed and _is_whole(original):
                _replace(self.copy, original)
                self._held.append(original)
            elif original == agreed and copy != agreed:
                self._take(copy)

    def _take(self, copy: bytes) -> None:
        if is_renewal(self._held[-1], copy):
            _replace(self.original, copy)
            self._held.append(copy)
        elif copy == self._refused:  # it has stayed so, and would leave later calls with no login
            _replace(self.copy, self._held[-1])
        self._refused = copy

    def offer(self, text: str) -> None:
        """Take what a call left in a copy of its own. Only one such call may run at a time."""
        data = text.encode()
        with self._guard:
            if data not in self._held and is_renewal(self._held[-1], data):
                _replace(self.copy, data)
        self.pass_on()


class Logins:
    """Those of one run on this machine, by the path of the user's file."""

    def __init__(self, originals: Iterable[Path], marker: str) -> None:
        self.by_file: dict[Path, Login] = {}
        for original in filter(Path.is_file, set(originals)):
            copy = Path(new_scratch(marker, ()), original.name)
            self.by_file[original] = Login(original.resolve(), copy)
        self._closed = threading.Event()
        self._watch = threading.Thread(target=self._keep_in_step, daemon=True)
        if self.by_file:
            self._pass_on()
            self._watch.start()

    def close(self) -> None:
        self._closed.set()
        if self.by_file:
            self._watch.join()
        self._pass_on()
        for login in self.by_file.values():
            remove_scratch(str(login.copy.parent))

    def _keep_in_step(self) -> None:
        while not self._closed.wait(_LOOK_SECONDS):
            self._pass_on()

    def _pass_on(self) -> None:
        for login in self.by_file.values():
            login.pass_on()


def _is_whole(data: bytes) -> bool:
    with suppress(ValueError):
        return isinstance(json.loads(data), dict)
    return False


def _replace(path: Path, data: bytes) -> None:
    """Only the user may ever read it, even as a draft."""
    draft = draft_in(path.parent)
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
