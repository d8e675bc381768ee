"""Collecting pins, and checking them again around each call."""

import threading
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from attrs import evolve

from harness.base.digests import sha256, sha256_json
from harness.base.errors import Problem
from harness.base.paths import shown
from harness.base.version import VERSION
from harness.pins.hashing import Bytecode, GrownError, Hasher, KeptLink, Stamp, stamp_of
from harness.records.differences import Difference, pin_differences
from harness.records.lock import Lock
from harness.records.statements import Pin

PACKAGE = Path(__file__).parents[1]
# The roles of the pins that are run where they lie. A room gets a copy of the others.
_RUN_IN_PLACE = {
    *("runtime", "argument", "tool", "server", "server file", "configuration", "file"),
    *("grader", "grader package"),
}

# An agent may start these at any time, and finds them only at the paths where they were pinned.
_NEEDED_IN_PLACE = ("tool", "server", "server file")


class PinSet:
    """The pins of one plan, and the files behind them.

    Nothing here raises over a missing input, since preflight must list every difference. It notes
    a problem instead, which freeze turns into an error.
    """

    def __init__(self, expected: Lock | None = None, left_out: Iterable[Path] = ()) -> None:
        self.pins: dict[str, Pin] = {}
        self.paths: dict[str, Path] = {}
        self.problems: list[Problem] = []
        self.expected = {pin.label: pin for pin in expected.pins} if expected else None
        self.expected_images = expected.images if expected else []
        self.bytecode = Bytecode()
        self.hasher = Hasher(left_out)
        # By label: how to take the pin again, and how its files stood when it was taken.
        self._watched: dict[str, tuple[Callable[[], Pin], dict[str, Stamp]]] = {}
        self._guard = threading.Lock()
        # By label: the path or the value that has that pin.
        self._owners: dict[str, object] = {}

    def add(self, pin: Pin) -> Pin:
        return self.replace(self._named_apart(pin, pin))

    def replace(self, pin: Pin) -> Pin:
        self.pins[pin.label] = pin
        return pin

    def note(self, place: str, message: str, code: str) -> None:
        """Notes a problem. `place` starts with the name of the file, or is empty."""
        self.problems.append(Problem(code, place, message))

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
        without: Collection[str] = (),
    ) -> Pin:
        """Pins a file or a folder. With `where`, a missing one is a problem at that place."""
        absent = self._named_apart(Pin(role=role, name=name, sha256=None), path)
        if path is None:
            return self.replace(absent)

        def measure() -> Pin:
            try:
                parts = self.hasher.digests(path, kept_link)
            except OSError as error:
                if where:
                    fault = f"{shown(Path(error.filename or path))}: {error.strerror}"
                    self.note(where, f"{fault}; check the path", "unreadable-path")
                return absent
            for inner in without:
                parts.pop(inner, None)
            if role in _RUN_IN_PLACE:
                self.bytecode.watch_source(str(path))
                for cache in self.hasher.caches:
                    self.bytecode.watch_folder(cache)
            if "" in parts:
                return evolve(absent, sha256=parts[""])
            return evolve(absent, sha256=sha256_json(parts), parts=parts if with_parts else None)

        self.paths[absent.label] = path
        return self.watch(measure)

    def parts_of(self, pin: Pin) -> dict[str, str]:
        """The digests behind a pin of a path, where "" is a lone file."""
        return pin.parts or self.hasher.digests(self.paths[pin.label])

    def watch(self, measure: Callable[[], Pin], paths: Iterable[Path] = ()) -> Pin:
        """Takes a pin now, and again whenever a file that it read, or one of `paths`, changes."""
        with self.hasher.recording(map(str, paths)) as stamps:
            pin = self.replace(measure())
        self._watched[pin.label] = measure, stamps
        return pin

    def own_code(self) -> None:
        """Pins the harness itself.

        It is not watched, since it is already loaded. The built-in agents are watched as runtimes.
        """
        parts = {
            name: digest
            for name, digest in self.hasher.digests(PACKAGE).items()
            if name.endswith((".py", ".schema.json", ".cjs", ".sh"))
        }
        digest = sha256_json(parts)
        self.add(Pin(role="harness", name="", sha256=digest, version=VERSION, parts=parts))

    def as_expected(self, *pins: Pin) -> bool:
        """Whether these files may be run: they match the saved lock, or exist if there is none."""
        if self.expected is None:
            return all(pin.sha256 for pin in pins)
        return all(
            pin.label in self.expected and self.expected[pin.label].sha256 == pin.sha256
            for pin in pins
        )

    def drift(self, *, place_of: Callable[[str], str] = str) -> list[Difference]:
        """What has changed since the pins were taken. It costs one `stat` a file if nothing has.

        Bytecode that could stand in for a pinned source is removed on the way. `place_of`
        says where a path lies now, if the project has moved.
        """
        found: list[Difference] = []
        with self._guard:
            for label, (measure, stamps) in self._watched.items():
                now = str if self.pins[label].role in _NEEDED_IN_PLACE else place_of
                if any(stamp_of(now(path)) != stamp for path, stamp in stamps.items()):
                    found += self._measured_again(label, measure, stamps)
            for path in self.bytecode.sweep():
                name = f"bytecode ({shown(Path(path))})"
                found.append(Difference(name, None, "a file that cannot be removed"))
        return found

    def _measured_again(
        self, label: str, measure: Callable[[], Pin], paths: Iterable[str]
    ) -> Iterable[Difference]:
        before = self.pins[label]
        try:
            with self.hasher.recording(paths, refuse_growth=True) as stamps:
                after = measure()
        except GrownError as grown:
            return [Difference(f"{label} ({shown(grown.path)})", before.sha256, str(grown))]
        if after.sha256 != before.sha256:
            return pin_differences([before], [after], self.paths)
        self._watched[label] = measure, stamps
        return ()

    def _named_apart(self, pin: Pin, owner: object) -> Pin:
        """No two inputs share a pin, so a later one of the same name is numbered."""
        candidate, number = pin, 1
        while self._owners.setdefault(candidate.label, owner) != owner:
            number += 1
            candidate = evolve(pin, name=f"{pin.name} ({number})")
        return candidate


def is_this_harness(lock: Lock) -> bool:
    own, pinned = PinSet(), lock.pin("harness")
    own.own_code()
    return pinned is not None and pinned.sha256 == own.pins[pinned.label].sha256
