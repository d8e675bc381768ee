"""Collecting pins, and checking them again around each call."""

import threading
from collections.abc import Callable, Iterable
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from attrs import evolve

from harness.base.digests import sha256, sha256_json
from harness.base.paths import shown
from harness.base.version import VERSION
from harness.pins.hashing import Bytecode, GrownError, Hasher, KeptLink, Stamp, stamp_of
from harness.records.differences import Difference, pin_differences
from harness.records.lock import Lock, Pin

PACKAGE = Path(__file__).parents[1]
# The roles of the pins that are run where they lie. A room gets a copy of the others.
_RUN_IN_PLACE = frozenset(
    ("runtime", "argument", "tool", "server", "server file", "configuration", "file")
) | {"grader", "grader package"}


class Problem(NamedTuple):
    """`place` is where in the plan it lies, if the text does not say."""

    place: str | None
    text: str

    def __str__(self) -> str:
        return f"{self.place}: {self.text}" if self.place else self.text


class PinSet:
    """Nothing here raises over a missing input, since preflight must list every difference.

    It notes a problem instead, which freeze turns into an error.
    """

    def __init__(self, expected: Lock | None = None, left_out: Iterable[Path] = ()) -> None:
        self.pins: dict[str, Pin] = {}
        self.paths: dict[str, Path] = {}
        self.problems: list[Problem] = []
        self.expected = {pin.label: pin for pin in expected.pins} if expected else None
        self.bytecode = Bytecode()
        self._hasher = Hasher(left_out)
        self._watched: dict[str, tuple[Callable[[], Pin], dict[str, Stamp]]] = {}
        self._guard = threading.Lock()
        self._inputs: dict[str, object] = {}

    def add(self, pin: Pin) -> Pin:
        return self.replace(self._named_apart(pin, pin))

    def replace(self, pin: Pin) -> Pin:
        self.pins[pin.label] = pin
        return pin

    def note(self, place: str | None, text: str) -> None:
        self.problems.append(Problem(place, text))

    def data(self, role: str, name: str, data: bytes) -> Pin:
        return self.add(Pin(role=role, name=name, sha256=sha256(data)))

    def path(
        self,
        role: str,
        name: str,
        path: Path | None,
        where: str | None,
        kept_link: KeptLink | None = None,
        *,
        with_parts: bool = True,
    ) -> Pin:
        """Pin a file or a folder. With `where`, a missing one is a problem at that place."""
        absent = self._named_apart(Pin(role=role, name=name, sha256=None), path)
        if path is None:
            return self.replace(absent)

        def measure() -> Pin:
            try:
                parts = self._hasher.digests(path, kept_link)
            except OSError as error:
                if where:
                    problem = f"{shown(Path(error.filename or path))}: {error.strerror}"
                    self.note(where, f"{problem}; check the path")
                return absent
            if role in _RUN_IN_PLACE:
                self.bytecode.watch_source(str(path))
                for cache in self._hasher.caches:
                    self.bytecode.watch_folder(cache)
            if "" in parts:
                return evolve(absent, sha256=parts[""])
            return evolve(absent, sha256=sha256_json(parts), parts=parts if with_parts else None)

        self.paths[absent.label] = path
        return self.watch(measure)

    def parts_of(self, pin: Pin) -> dict[str, str]:
        """The digests behind a pin of a path, where "" is a lone file."""
        return pin.parts or self._hasher.digests(self.paths[pin.label])

    def watch(self, measure: Callable[[], Pin], paths: Iterable[Path] = ()) -> Pin:
        """Take a pin now, and again whenever a file that it looked at or one of `paths` changes."""
        stamps = self._hasher.stamps = {}
        for path in paths:
            self._hasher.look(str(path))
        pin = self.replace(measure())
        self._watched[pin.label], self._hasher.stamps = (measure, stamps), {}
        return pin

    def own_code(self) -> None:
        """Not watched: it is already loaded, and the built-in agents are watched as runtimes."""
        parts = {
            name: digest
            for name, digest in self._hasher.digests(PACKAGE).items()
            if name.endswith((".py", ".schema.json", ".cjs", ".sh"))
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
        """What has changed since the pins were taken. It costs one `stat` a file if nothing has.

        Bytecode that could stand in for a pinned source is removed on the way.
        """
        found: list[Difference] = []
        with self._guard:
            for label, (measure, stamps) in self._watched.items():
                if all(stamp_of(path) == stamp for path, stamp in stamps.items()):
                    continue
                fresh = self._hasher.stamps = {}
                for path in stamps:
                    self._hasher.look(path)
                before = self.pins[label]
                try:
                    with self._hasher.refusing_growth():
                        after = measure()
                except GrownError as grown:
                    found.append(
                        Difference(f"{label} ({shown(grown.path)})", before.sha256, str(grown))
                    )
                    continue
                if after.sha256 == before.sha256:
                    self._watched[label] = measure, fresh
                else:
                    found += pin_differences([before], [after], self.paths)
            found += (
                Difference(f"bytecode ({shown(Path(path))})", None, "a file that cannot be removed")
                for path in self.bytecode.sweep()
            )
        return found

    def _named_apart(self, pin: Pin, source: object) -> Pin:
        """No two inputs share a pin: a later one of the same name is numbered."""
        names = chain([pin.name], (f"{pin.name} ({number})" for number in count(2)))
        candidates = (evolve(pin, name=name) for name in names)
        return next(c for c in candidates if self._inputs.setdefault(c.label, source) == source)


def is_this_harness(lock: Lock) -> bool:
    (own := PinSet()).own_code()
    pinned = lock.pin("harness")
    return pinned is not None and pinned.sha256 == own.pins[pinned.label].sha256
