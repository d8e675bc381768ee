"""The dependencies that `setup.cfg` and `setup.py` state, read without running anything."""

import ast
import configparser
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from harness.tools.importers.toolchains.base import Folder, Table

_KEYS = ("install_requires", "tests_require", "extras_require")


def as_a_project(folder: Folder) -> Table | None:
    """They are given in the shape of pyproject.toml. None if a program works them out."""
    with suppress(configparser.Error, SyntaxError, ValueError, TypeError, RecursionError):
        settings = configparser.ConfigParser(interpolation=None)
        settings.read_string(folder.text("setup.cfg"))
        stated: dict[str, Any] = {key: settings.get("options", key, fallback="") for key in _KEYS}
        stated["extras_require"] = dict(settings).get("options.extras_require", {})
        for node in ast.walk(ast.parse(folder.text("setup.py"))):
            if isinstance(node, ast.keyword) and (node.arg is None or node.arg in _KEYS):
                stated[node.arg or ""] = ast.literal_eval(node.value)
        extras = {str(name): _lines(one) for name, one in dict(stated["extras_require"]).items()}
        needed = [*_lines(stated["install_requires"]), *_lines(stated["tests_require"])]
        return Table({"project": {"dependencies": needed, "optional-dependencies": extras}})
    return None


def _lines(stated: str | Iterable[object]) -> list[str]:
    text = stated if isinstance(stated, str) else "\n".join(map(str, stated))
    if text.lstrip().startswith("file:"):
        raise ValueError("they lie in another file")
    return [line.strip() for line in text.splitlines() if line.strip()]
