"""The environment that a case's agent and its grader both get."""

import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from attrs import Factory, evolve, frozen

from harness.records.lock import CALL_FOLDER, Environment
from harness.rooms.set_ups import Built, SetUpChangedError
from harness.sandbox.isolation import Isolation, View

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
    """As one word for a shell in the room, which fills in the same three names itself."""
    word, end = "", 0
    for found in _VARIABLE.finditer(text):
        name, before = found[1] or found[2], text[end : found.start()]
        word += (before and shlex.quote(before)) + f'"${"PWD" if name == "HARNESS_ROOM" else name}"'
        end = found.end()
    return word + shlex.quote(text[end:]) if text[end:] or not word else word


def wanted_secret(value: str) -> tuple[str, str | None] | None:
    """The name and the default, if the whole value is `${NAME}` or `${NAME:-default}`."""
    found = None if _VARIABLE.fullmatch(value) else _WANTED.fullmatch(value)
    return (found[1], found[2]) if found else None


@frozen
class Surroundings:
    """One call's environment, under its arm's isolation."""

    terms: Environment
    built: Built | None
    isolation: Isolation
    # The call's folder on this machine, which holds `room`.
    folder: str
    # The values of the runtime's secrets, for a live container.
    secrets: Mapping[str, str] = Factory(dict)

    @property
    def room(self) -> str:
        """As the agent knows it."""
        return self.isolation.room_path(f"{self.folder}/room")

    @property
    def real_folder(self) -> str | None:
        """The call's folder, where the agent knows that by its path on this machine."""
        return None if self.isolation.program else self.folder

    @property
    def env_folder(self) -> str:
        """As the agent knows it. With no isolation, each call has a copy."""
        return f"{CALL_FOLDER if self.isolation.program else self.folder}/env"

    @property
    def readable(self) -> list[str]:
        """For a runtime's own sandbox."""
        return [self.env_folder, *self.built.readable] if self.built else []

    def variables(
        self, base: Mapping[str, str], own: Mapping[str, str] | None = None
    ) -> dict[str, str]:
        """`base`, then the environment's, and then those of the grader."""
        known = {"HARNESS_ROOM": self.room, "PATH": base.get("PATH", os.defpath)}
        known |= {"HARNESS_ENV": self.env_folder} if self.built else {}
        found = {**base, **expanded(self.terms.env, known)}
        if self.built:
            found |= {
                "HARNESS_ENV": self.env_folder,
                "PATH": f"{self.env_folder}/bin:{found['PATH']}",
            }
        found |= expanded(own or {}, known | {"PATH": found.get("PATH", os.defpath)})
        return self.with_secrets(found)

    def with_secrets(self, variables: dict[str, str]) -> dict[str, str]:
        """In a live container a secret goes only to a variable that asks for it by name."""
        if self.terms.live is None:
            return variables
        filled = {
            name: self.secrets.get(*wanted) if (wanted := wanted_secret(value)) else value
            for name, value in variables.items()
        }
        return {name: value for name, value in filled.items() if value is not None}

    def program(self, name: str) -> str | None:
        """The path of a program that set-up installed."""
        if self.built and _VARIABLE.match(name):
            return self.variables({"PATH": ""}, {"program": name})["program"]
        is_there = self.built and self.built.manifest.env.has(f"bin/{name}")
        return f"{self.env_folder}/bin/{name}" if is_there else None

    def shown_in(self, view: View) -> View:
        if self.built is None:
            return view
        # A compiled file may name the folder in which it was built, so it is shown there too.
        outside = [] if self.terms.image else [self.built.env, *self.built.readable]
        return evolve(
            view, readable=[*view.readable, *outside], moved={self.built.env: self.env_folder}
        )


@frozen
class Environments:
    """A lock's environments by their keys, with what this machine has built of them."""

    terms: Mapping[str, Environment] = Factory(dict)
    cache: Path | None = None

    @property
    def images(self) -> list[str]:
        return [terms.image for terms in self.terms.values() if terms.image]

    def around(
        self,
        key: str | None,
        isolation: Isolation,
        folder: str,
        environ: Mapping[str, str] | None = None,
    ) -> Surroundings:
        terms = self.terms[key] if key else _NONE
        own = evolve(isolation, image=terms.image or isolation.image, workdir=terms.workdir)
        secrets = {n: environ[n] for n in isolation.runtime.secrets if environ and n in environ}
        return Surroundings(terms, self.built(key), own, folder, secrets)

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
