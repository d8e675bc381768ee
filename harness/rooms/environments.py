"""The environment that a case's agent and grader both get, and what its set-up has built."""

import hashlib
import os
import re
import shlex
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import ClassVar

from attrs import Factory, evolve, frozen

from harness.base.digests import file_chunks, sha256, sha256_file
from harness.base.errors import EvidenceError
from harness.processes import programs
from harness.processes.programs import SYSTEM_PATH
from harness.records.codec import decode
from harness.records.lock import AGENT, CALL_FOLDER, Entry, Environment, Tree
from harness.rooms.builds import MANIFEST, Note, builds_of, keep_link
from harness.rooms.folders import RoomError, listing
from harness.rules.trees import only, overlaid


class SetUpChangedError(Exception):
    """What was built is missing, or is no longer what was pinned."""


@frozen(kw_only=True)
class Manifest:
    # The folder `env`, which is `$HARNESS_ENV`.
    env: Tree
    # What set-up added to the folder `room`, changed in it or removed from it.
    left: Tree
    # The files of the case that it changed or removed, as they were before.
    replaced: dict[str, Entry] = Factory(dict)

    @property
    def links_outside(self) -> dict[str, Path]:
        """By the path of each link that leads out of the build: where it leads."""
        links = {path: Path(to) for path, to in (self.left.links | self.env.links).items()}
        absolute = {path: to for path, to in links.items() if to.is_absolute()}
        return {path: to for path, to in absolute.items() if not to.is_relative_to(CALL_FOLDER)}

    @property
    def linked_programs(self) -> list[Path]:
        links = self.links_outside.items()
        return sorted(
            {to for path, to in links if Path(path).parent.name == to.parent.name == "bin"}
        )


def stamp(folder: str) -> str | None:
    """A digest that changes once anything in the folder is touched. It reads no file."""
    hasher = hashlib.sha256()
    with suppress(RoomError):
        for path, status, _, _ in listing(folder):
            hasher.update(b"%a %d %d\n" % (path, status.st_ino, status.st_ctime_ns))
        return hasher.hexdigest()
    return None


class Built:
    """Raises `SetUpChangedError` wherever a file is not as its manifest says."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.env = folder, f"{folder}/env"
        self.note = Note.of(folder)
        self._stamp: str | None = None
        try:
            data = (folder / MANIFEST).read_bytes()
            self.sha256, self.manifest = sha256(data), decode(Manifest, data, MANIFEST)
        except (OSError, EvidenceError) as error:
            raise SetUpChangedError("it has not been built on this machine") from error

    def verify(self) -> None:
        """Its files are as they were built, and what it links to is still there."""
        self.verify_files()
        for target in self.note.links_to:
            if not os.path.exists(target):
                raise SetUpChangedError(f"it links to {target}, which this machine lacks")

    def verify_files(self) -> None:
        self.verify_env()
        for path, entry in self.manifest.left.files.items():
            self._require(f"room/{path}", entry)

    @property
    def is_intact(self) -> bool:
        try:
            self.verify_files()
        except SetUpChangedError:
            return False
        return True

    def verify_env(self) -> None:
        if (now := stamp(self.env)) is None:
            raise SetUpChangedError("its folder cannot be read")
        if now == self._stamp:
            return
        tree, found = self.manifest.env, 0
        for path, status, _, _ in listing(self.env):
            if stat.S_ISDIR(status.st_mode):
                continue
            found += 1
            link = os.readlink(f"{self.env}/{path}") if stat.S_ISLNK(status.st_mode) else None
            if stat.S_ISREG(status.st_mode) and path in tree.files:
                self._require(f"env/{path}", tree.files[path])
            elif link is None or link != tree.links.get(path):
                raise SetUpChangedError(f"env/{path} was added or changed")
        if found != len(tree.files) + len(tree.links):
            raise SetUpChangedError("a file was removed from it")
        self._stamp = now

    def has(self, digest: str) -> bool:
        return digest in self.paths

    def chunks(self, digest: str) -> Iterator[bytes]:
        hasher, path = hashlib.sha256(), self.paths[digest]
        with suppress(FileNotFoundError):
            for chunk in file_chunks(f"{self.folder}/{path}"):
                hasher.update(chunk)
                yield chunk
        if hasher.hexdigest() != digest:
            raise SetUpChangedError(f"{path} was changed")

    def added_to(self, start: Tree) -> Tree:
        """The room with what set-up left. A file that this case has otherwise stays the case's."""
        left, replaced = self.manifest.left, self.manifest.replaced

        def applies(path: str) -> bool:
            return start.files.get(path) == replaced.get(path) and path not in start.links

        fitting = evolve(only(left, applies), removed=tuple(filter(applies, left.removed)))
        return overlaid(start, fitting)

    @cached_property
    def programs_outside(self) -> list[Path]:
        """The programs that it links to, as a virtual environment does to its Python."""
        return [path for path in self.manifest.linked_programs if path.is_file()]

    @cached_property
    def readable(self) -> list[str]:
        needed = {path for program in self.programs_outside for path in programs.needs(program)}
        return sorted(map(str, needed))

    @cached_property
    def paths(self) -> dict[str, str]:
        """Where in the folder the file with each digest lies."""
        paths = {entry.sha256: f"env/{path}" for path, entry in self.manifest.env.files.items()}
        left = self.manifest.left.files
        return paths | {entry.sha256: f"room/{path}" for path, entry in left.items()}

    def _require(self, path: str, entry: Entry) -> None:
        with suppress(OSError):
            if sha256_file(f"{self.folder}/{path}") == entry.sha256:
                return
        raise SetUpChangedError(f"{path} was changed")


_VARIABLE = re.compile(
    r"\$(?:(HARNESS_ENV|HARNESS_ROOM|PATH)\b|\{(HARNESS_ENV|HARNESS_ROOM|PATH)\})"
)
_WANTED = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}", re.DOTALL)
_NONE = Environment(name="")


def expanded(variables: Mapping[str, str], known: Mapping[str, str]) -> dict[str, str]:
    """Fill in $HARNESS_ENV, $HARNESS_ROOM and $PATH alone, so a plan cannot take a user's key."""
    return {
        name: _VARIABLE.sub(lambda found: known.get(found[1] or found[2], found[0]), value)
        for name, value in variables.items()
    }


def for_a_shell(text: str) -> str:
    """Quote a text for a shell in the room, which fills in the same three names itself."""
    parts, end = [], 0
    for found in _VARIABLE.finditer(text):
        if before := text[end : found.start()]:
            parts.append(shlex.quote(before))
        name = found[1] or found[2]
        parts.append('"$PWD"' if name == "HARNESS_ROOM" else f'"${name}"')
        end = found.end()
    if text[end:] or not parts:
        parts.append(shlex.quote(text[end:]))
    return "".join(parts)


def wanted_secret(value: str) -> tuple[str, str | None] | None:
    """The name and the default, if the whole value is `${NAME}` or `${NAME:-default}`."""
    found = None if _VARIABLE.fullmatch(value) else _WANTED.fullmatch(value)
    return (found[1], found[2]) if found else None


@frozen(kw_only=True)
class Surroundings:
    """One call's environment and folders, and the paths by which its jobs know them."""

    # Whether jobs work in the sandbox's own files, of which the room here is only a copy.
    is_a_copy: ClassVar[bool] = False
    # Whether the agent is given each of the runtime's secrets under its own name.
    passes_secrets_on: ClassVar[bool] = True

    terms: Environment
    built: Built | None
    # The call's folder and its room, on this machine.
    folder: str
    room_here: str
    # The room, as a job knows it.
    room: str
    # Whether jobs know the room and the environment by the same paths in every call.
    has_fixed_paths: bool = False

    @classmethod
    def of(
        cls, folder: str, terms: Environment = _NONE, built: Built | None = None
    ) -> "Surroundings":
        """The surroundings with no isolation. A sandbox's `site` then adapts them."""
        room = f"{folder}/room"
        return cls(terms=terms, built=built, folder=folder, room_here=room, room=room)

    @property
    def real_folder(self) -> str | None:
        """The call's folder, if jobs know it by its path on this machine."""
        return None if self.has_fixed_paths else self.folder

    @property
    def env_folder(self) -> str:
        """What set-up built, as a job knows it. Without fixed paths, each call has a copy."""
        if self.terms.holds_agent:
            return AGENT
        return f"{self.real_folder or CALL_FOLDER}/env"

    @property
    def readable(self) -> list[str]:
        """What a runtime's own sandbox must show of the environment."""
        return [self.env_folder, *self.built.readable] if self.built else []

    def base_variables(self, home: str, tmp: str) -> dict[str, str]:
        return {"PATH": SYSTEM_PATH, "HOME": home, "TMPDIR": tmp, "LANG": "C.UTF-8", "TZ": "UTC"}

    def variables(
        self, base: Mapping[str, str], own: Mapping[str, str] | None = None
    ) -> dict[str, str]:
        """`base`, then the environment's variables, and then the job's `own`."""
        known = {"HARNESS_ROOM": self.room, "PATH": base.get("PATH", os.defpath)}
        if self.built:
            known["HARNESS_ENV"] = self.env_folder
        found = {**base, **expanded(self.terms.env, known)}
        if self.built:
            found["HARNESS_ENV"] = self.env_folder
            found["PATH"] = f"{self.env_folder}/bin:{found['PATH']}"
        known["PATH"] = found.get("PATH", os.defpath)
        return self.with_secrets(found | expanded(own or {}, known))

    def with_secrets(self, variables: dict[str, str]) -> dict[str, str]:
        """Fill in the variables that ask for a secret, where the sandbox lets them ask."""
        return variables

    def program(self, name: str) -> str | None:
        """The path of a program that set-up installed."""
        if self.built and _VARIABLE.match(name):
            return self.variables({"PATH": ""}, {"program": name})["program"]
        is_there = self.built and self.built.manifest.env.has(f"bin/{name}")
        return f"{self.env_folder}/bin/{name}" if is_there else None


@frozen
class Environments:
    """A lock's environments by their keys, with what this machine has built of them."""

    terms: Mapping[str, Environment] = Factory(dict)
    store: Path | None = None

    @property
    def images(self) -> list[str]:
        return [terms.image for terms in self.terms.values() if terms.image]

    def around(self, key: str | None, folder: str) -> Surroundings:
        return Surroundings.of(folder, self.terms[key] if key else _NONE, self.built(key))

    def built(self, key: str | None) -> Built | None:
        """None if the environment has no set-up."""
        if key is None or not (terms := self.terms[key]).setup:
            return None
        if self.store is None or not key.isalnum():
            raise SetUpChangedError("it has not been built on this machine")
        return pinned_build(self.store, key, terms.sha256)

    def brings(self, key: str | None, program: str) -> bool:
        """Whether set-up installed it, or left it in the room."""
        try:
            built = self.built(key)
        except SetUpChangedError:
            return False
        if built is None:
            return False
        if "/" not in program:
            return built.manifest.env.has(f"bin/{program}")
        return bool(_VARIABLE.match(program)) or built.manifest.left.has(os.path.normpath(program))

    def problem(self, key: str | None) -> str | None:
        try:
            if built := self.built(key):
                built.verify()
        except SetUpChangedError as error:
            return f"the environment {self.terms[str(key)].name} cannot be used: {error}"
        return None


@lru_cache(maxsize=4)
def pinned_build(store: Path, key: str, digest: str | None) -> Built:
    folders = builds_of(store, key)
    same = [Built(folder) for folder in folders if sha256_file(folder / MANIFEST) == digest]
    if not same:
        others = "this machine has only other builds of it"
        raise SetUpChangedError(others if folders else "it has not been built on this machine")
    # An archive may have brought a whole copy of one that is damaged.
    built = next((one for one in same[:-1] if one.is_intact), same[-1])
    keep_link(built.folder, built.note)
    return built


def newest_build(
    store: Path, key: str, fits: Callable[[Note], bool], other_image: str | None = None
) -> Built | None:
    """The newest build of this machine's own that `fits`, and is still whole."""
    for folder in builds_of(store, key):
        with suppress(SetUpChangedError):
            note = Note.of(folder)
            if note.serves_new_locks and note.other_image == other_image and fits(note):
                built = Built(folder)
                built.verify()
                keep_link(folder, note)
                return built
    return None
