"""The environment that a case's agent and its grader both get."""

import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import ClassVar

from attrs import Factory, frozen

from harness.processes.programs import SYSTEM_PATH
from harness.records.lock import CALL_FOLDER, Environment
from harness.rooms.set_ups import Built, SetUpChangedError

_VARIABLE = re.compile(
    r"\$(?:(HARNESS_ENV|HARNESS_ROOM|PATH)\b|\{(HARNESS_ENV|HARNESS_ROOM|PATH)\})"
)
_WANTED = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}", re.DOTALL)
_NONE = Environment(name="")


def expanded(variables: Mapping[str, str], known: Mapping[str, str]) -> dict[str, str]:
    """Only these three names are filled in, so a plan cannot take a key from the user."""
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
    mounts_room: ClassVar[bool] = False
    # Whether the agent is given each of the runtime's secrets under its own name.
    passes_secrets_on: ClassVar[bool] = True

    terms: Environment
    built: Built | None
    # The call's folder and its room, on this machine.
    folder: str
    room_here: str
    # The room, as a job knows it.
    room: str
    is_isolated: bool = False

    @classmethod
    def of(
        cls, folder: str, terms: Environment = _NONE, built: Built | None = None
    ) -> "Surroundings":
        """As they are with no isolation."""
        room = f"{folder}/room"
        return cls(terms=terms, built=built, folder=folder, room_here=room, room=room)

    @property
    def real_folder(self) -> str | None:
        """The call's folder, if jobs know it by its path on this machine."""
        return None if self.is_isolated else self.folder

    @property
    def env_folder(self) -> str:
        """What set-up built, as a job knows it. With no isolation, each call has a copy."""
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
    cache: Path | None = None

    @property
    def images(self) -> list[str]:
        return [terms.image for terms in self.terms.values() if terms.image]

    def around(self, key: str | None, folder: str) -> Surroundings:
        return Surroundings.of(folder, self.terms[key] if key else _NONE, self.built(key))

    def built(self, key: str | None) -> Built | None:
        """None if the environment has no set-up."""
        if key is None or not (terms := self.terms[key]).setup:
            return None
        if self.cache is None or not key.isalnum():
            raise SetUpChangedError("it has not been built on this machine")
        return load_built(self.cache / key, terms.sha256)

    def brings(self, key: str | None, program: str) -> bool:
        """Whether set-up installed it, or left it in the room."""
        with suppress(SetUpChangedError):
            if (built := self.built(key)) and "/" not in program:
                return built.manifest.env.has(f"bin/{program}")
            if built:
                in_env = _VARIABLE.match(program)
                return bool(in_env) or built.manifest.left.has(os.path.normpath(program))
        return False

    def problem(self, key: str | None) -> str | None:
        try:
            if built := self.built(key):
                built.verify()
        except SetUpChangedError as error:
            return f"the environment {self.terms[str(key)].name} cannot be used: {error}"
        return None


@lru_cache(maxsize=4)
def load_built(folder: Path, digest: str | None) -> Built:
    if (built := Built(folder)).sha256 != digest:
        raise SetUpChangedError("it has been built again since it was pinned")
    return built
