"""Collecting pins, and checking them again around each call."""

import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from attrs import evolve

from harness.digests import sha256, sha256_json
from harness.freeze.hashing import Hasher, Stamp, stamp_of
from harness.paths import shown
from harness.records.differences import Difference, pin_differences
from harness.records.lock import Lock, Pin, Role
from harness.version import VERSION

_PACKAGE = Path(__file__).parents[1]


class PinSet:
    """Nothing here raises over a missing input, since preflight must list every difference.

    It leaves a complaint instead, which freeze turns into an error.
    """

    def __init__(self, expected: Lock | None = None, left_out: Iterable[Path] = ()) -> None:
        self.pins: dict[str, Pin] = {}
        self.paths: dict[str, Path] = {}
        self.problems: list[str] = []
        self.expected = {pin.label: pin for pin in expected.pins} if expected else None
        self._hasher = Hasher(left_out)
        self._watched: dict[str, tuple[Callable[[], Pin], dict[str, Stamp]]] = {}
        self._guard = threading.Lock()

    def add(self, pin: Pin) -> Pin:
        self.pins[pin.label] = pin
        return pin

    def data(self, role: Role, name: str, data: bytes) -> Pin:
        return self.add(Pin(role=role, name=name, sha256=sha256(data)))

    def path(self, role: Role, name: str, path: Path, where: str | None) -> Pin:
        """Pin a file or a folder. With `where`, a missing one is a complaint about that place."""
        absent = Pin(role=role, name=name, sha256=None)

        def measure() -> Pin:
            try:
                parts = self._hasher.digests(path)
            except OSError as error:
                if where:
                    problem = f"{shown(Path(error.filename or path))}: {error.strerror}"
                    self.problems.append(f"{where}: {problem}; check the path")
                return absent
            if "" in parts:
                return evolve(absent, sha256=parts[""])
            return evolve(absent, sha256=sha256_json(parts), parts=parts)

        self.paths[absent.label] = path
        return self.watch(measure)

    def watch(self, measure: Callable[[], Pin], paths: Iterable[Path] = ()) -> Pin:
        """Take a pin now, and again whenever a file that it looked at or one of `paths` changes."""
        stamps = self._hasher.stamps = {}
        for path in paths:
            self._hasher.look(str(path))
        pin = self.add(measure())
        self._watched[pin.label], self._hasher.stamps = (measure, stamps), {}
        return pin

    def own_code(self) -> None:
        """Not watched: it is already loaded, and the built-in agents are watched as runtimes."""
        parts = {
            name: digest
            for name, digest in self._hasher.digests(_PACKAGE).items()
            if name.endswith((".py", ".schema.json"))
        }
        self.add(
            Pin(role="harness", name="", sha256=sha256_json(parts), version=VERSION, parts=parts)
        )

    def as_expected(self, *pins: Pin) -> bool:
        """Whether it is safe to run what these pins cover."""
        if self.expected is None:
            return all(pin.sha256 for pin in pins)
        return all(
            pin.label in self.expected and self.expected[pin.label].sha256 == pin.sha256
            for pin in pins
        )

    def drift(self) -> list[Difference]:
        """What has changed since the pins were taken. It costs one `stat` a file if nothing has."""
        found: list[Difference] = []
        with self._guard:
            for label, (measure, stamps) in self._watched.items():
                if all(stamp_of(path) == stamp for path, stamp in stamps.items()):
                    continue
                fresh = self._hasher.stamps = {}
                for path in stamps:
                    self._hasher.look(path)
                before, after = self.pins[label], measure()
                if after.sha256 == before.sha256:
                    self._watched[label] = measure, fresh
                else:
                    found += pin_differences([before], [after], self.paths)
        return found
