"""The paths that a plan may name, and where it names them."""

import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.base.paths import as_text
from harness.plans.plan_file import PlanFile

# The way to a value, as in ("runtime", "args", 0).
Key = tuple[str | int, ...]
# The keys under which a string may be a path.
_PATH_KEYS = re.compile(
    r"corpus(?:\.path)?|pins\..*|checks\.context|environments\..*\.dockerfile"
    r"|(?:arms\..*\.)?runtime\.(?:executable|args\.\d+)"
    r"|arms\..*\.(?:(?:files|tools|command)\..*|artifact\.(?:source|run))",
    re.DOTALL,
)


def as_option(word: str) -> tuple[str, str]:
    """Its `--name=`, if it has one, and its value."""
    option = re.match(r"--?[\w-]+=", word)
    return (option[0], word[option.end() :]) if option else ("", word)


def path_values(value: Any, key: Key = ()) -> Iterator[tuple[Key, str]]:
    """Each string of a plan's document that may be a path."""
    if isinstance(value, str) and _PATH_KEYS.fullmatch(".".join(map(str, key))):
        yield key, value
    elif isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from path_values(inner, (*key, step))


def named_paths(file: PlanFile) -> dict[Path, tuple[Key | None, str]]:
    """Each path, with the first key that names it and the way in which it is written there."""
    found: dict[Path, tuple[Key | None, str]] = {}
    for key, word in path_values(tomllib.loads(as_text(file.raw, file.name))):
        written = as_option(word)[1]
        path = Path(os.path.abspath(file.base / os.path.expanduser(written)))
        found.setdefault(path, (key, written))
    return found
